"""The commands and the Python in the manual run, and print what it shows."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from scripts.environment import ROOT
from scripts.sample_model import make_model
from sharp_gguf import __version__, patch
from sharp_gguf.jinja.chats import chat, user
from tests.support.engines import in_transformers
from tests.support.files import model_folder, ollama_model, stored_template
from tests.support.program import COMMAND
from tests.support.programs import llama_server
from tests.support.servers import NewOllama, serving
from tests.support.stock import stock

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text("utf-8")))
    if block[0] == "python"
    or (block[0] in ("sh", "console") and re.search(r"(?m)^(\$ )?sharp-gguf ", block[1]))
}
SERVER = "http://127.0.0.1:8080"
DESIGN = (ROOT / "docs" / "design.md").read_text("utf-8")
COPY = "model-sharp.gguf"
"""An example may use this file without making it, since the README's first example has."""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    model = make_model(folder / "model.gguf", stock())
    qwen = make_model(folder / "qwen.gguf", stock("qwen3_5_think"), architecture="llama")
    (folder / "models").mkdir()
    shutil.copy(model, folder / "models/lfm-Q4_K_M.gguf")
    shutil.copy(qwen, folder / "models")
    model_folder(folder / "model", {"chat_template.jinja": stock()})
    texts = {
        "fixed.jinja": stock("qwen3"),
        "their-template.jinja": stock(),
        "system.txt": "Be kind.",
    }
    texts |= {"request.json": json.dumps([user()]), "tasks.jsonl": '{"prompt": "Hi"}'}
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    return folder


@pytest.fixture(scope="module")
def server(samples, tmp_path_factory):
    served = patch(samples / "model.gguf", tmp_path_factory.mktemp("served")).output
    with llama_server(served, "--grammar", 'root ::= "Hm, well.</think>Yes."') as running:
        yield running.url


@pytest.fixture
def machine(samples, here, home, hub, monkeypatch):
    """The files, the installed models, the repository and the Ollama that the manual speaks of."""
    shutil.copytree(samples, here, dirs_exist_ok=True)
    ollama_model(home / ".ollama/models", "library/lfm2.5/latest", Path("model.gguf").read_bytes())
    studio = home / ".lmstudio/models/qwen"
    studio.mkdir(parents=True)
    shutil.copy("qwen.gguf", studio)
    shutil.copy("model.gguf", hub.folder / "model-Q4_K_M.gguf")
    cached = home / ".cache/huggingface/hub/models--acme--model"
    (cached / "blobs").mkdir(parents=True)
    (cached / "snapshots/a").mkdir(parents=True)
    shutil.copy("model.gguf", cached / "blobs/01")
    (cached / "snapshots/a/model-Q4_K_M.gguf").symlink_to("../../blobs/01")
    model_folder(hub.folder, {"tokenizer_config.json": {"chat_template": stock("standard")}})

    def render(blob, messages):
        return messages and in_transformers(
            stored_template(blob).decode(), chat(*messages).context()
        )

    with serving(NewOllama(home, render)) as address:
        monkeypatch.setenv("OLLAMA_HOST", address)
        monkeypatch.setenv("PYTHONUTF8", "1")
        yield


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.sampled(every=3)
def test_an_example(name, machine, home, request):
    language, text = BLOCKS[name]
    if language == "python":
        subprocess.run([sys.executable, "-c", text], check=True)
        return
    if SERVER in text:
        text = text.replace(SERVER, request.getfixturevalue("server"))
    if COPY in text and not re.search(rf"sharp-gguf patch \S+ {COPY}", text):
        patch("model.gguf", COPY)
    for file_name, content in re.findall(r"(?ms)^\$ cat (\S+)\n(.*?)^(?=\$ )", text):
        Path(file_name).write_text(content, "utf-8")
    examples = re.findall(r"(?m)^(?:\$ )?sharp-gguf (.*)\n((?:(?!\$ |sharp-gguf ).*\n)*)", text)
    assert examples
    for line, shown in examples:
        printed = output_of(line).replace(str(home), "/home/you")
        if language == "console":
            parts = re.split(r"\.\.\.(?:\n|\Z)", shown.strip())
            assert re.fullmatch("(?s:.*)".join(map(re.escape, parts)), printed.strip()), printed


def output_of(line):
    """Run a command of the manual. Only `check` may exit with 1, and only for its findings."""
    words = shlex.split(line.replace("owner/repo", "acme/model"), comments=True)
    if words[0] == "measure":
        words += ["--limit", "2"]
    done = subprocess.run([*COMMAND, *words], capture_output=True, encoding="utf-8")
    is_verdict = words[0] == "check" and re.search(r"\d+ (passed|failed|warned)", done.stdout)
    assert done.returncode in (0, bool(is_verdict)), (line, done.stderr)
    assert "error:" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8")
        headings = re.findall(r"(?m)^#+ (.*)", text)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
        assert anchor in ("", *anchors), (file, anchor)


def test_every_path_in_the_design_page_exists():
    paths = re.findall(r"`((?:\w+/)+(?:[\w-]+\.\w+)?)`", DESIGN)
    scripts = re.findall(r"python -m (scripts[\w.]*)", DESIGN)
    assert len(paths) > 50
    missing = []
    for path in paths:
        is_at_the_root = path.startswith(("sharp_gguf/", "tests/", "scripts/", "templates/"))
        folder = ROOT if is_at_the_root else ROOT / "sharp_gguf"
        if not (folder / path).exists():
            missing.append(path)
    for module in scripts:
        path = ROOT / module.replace(".", "/")
        if not (path.with_suffix(".py").exists() or (path / "__main__.py").exists()):
            missing.append(module)
    assert missing == []


def test_the_design_page_shows_the_layers_that_are_enforced():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    enforced = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    section = DESIGN.partition("## Layers")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?`) \|", section)
    assert [" | ".join(re.findall(r"\w+", cell)) for cell in cells] == enforced


def test_the_changelog_opens_with_this_release():
    changelog = (ROOT / "docs" / "changelog.md").read_text("utf-8")
    assert re.findall(r"(?m)^## (.*)", changelog)[0] == __version__


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--reasoning", "off"], "<think>\n\n</think>"),
        (["--chat-template-kwargs", '{"reasoning_effort": "low"}'], "effort is set to low"),
    ],
    ids=["reasoning", "kwargs"],
)
def test_the_servers_own_options_set_a_default_that_a_request_overrides(here, options, expected):
    assert shlex.join(options) in (ROOT / "docs" / "cache.md").read_text("utf-8")
    model = make_model(here / "qwen.gguf", stock("qwen3_8_v2"), architecture="llama")
    request = {"messages": [user()]}
    overriding = {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "xhigh"}}
    with llama_server(model, *options) as running:
        assert expected in running.ask("/apply-template", request)["prompt"]
        assert expected not in running.ask("/apply-template", request | overriding)["prompt"]
