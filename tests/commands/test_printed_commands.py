"""Every command that we print runs in a shell, touches only its models, and cures what it says."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from sharp_gguf import TemplateOptions, check, fix, inspect, patch
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.rules import RULES
from sharp_gguf.commands.fix_preview import with_advice
from sharp_gguf.stores.opening import open_template
from tests.support.files import lfm, model_folder, ollama_model, small_model, snapshot
from tests.support.program import COMMAND, run
from tests.support.servers import serving
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")
OUTDATED = Path(__file__).parents[1] / "storage/data/edition-3/model.bin"
PRINTED = re.compile(r"^\s*(?:(?P<aim>.*?): +|\s)(?P<line>(?:cp -RL|sharp-gguf) .*)$")
STATES = {
    "own": ["stock", "patched", "outdated", "edited", "lost"],
    "hard link": ["stock", "outdated", "edited"],
    "folder": ["stock", "patched"],
    "LM Studio": ["stock", "patched", "outdated", "edited", "lost"],
    "cache": ["stock", "patched", "outdated", "edited", "lost"],
    "Ollama": ["stock", "outdated"],
}
STATE_FOR_AIM = {"renew": "outdated", "discard": "edited", "bring": "lost"}
ODD_NAMES = ["a b{}", "-dash{}", "it's{}", "plain{}", "$HOME;{}", "~{}"]


@dataclass
class Planted:
    """A model that the test has made. `names` are the words that a command may use for it."""

    address: str
    names: set
    state: str
    store: str

    def held(self):
        if self.store == "Ollama":
            return None
        path = Path(self.address)
        return snapshot(path) if path.is_dir() else path.read_bytes()

    def is_named_in(self, line):
        words = [word.removeprefix("./") for word in shlex.split(line)]
        if "--installed" in words:
            return self.store in ("LM Studio", "cache", "Ollama")
        folders = map(str, Path(self.address).parents)
        return not {*self.names, self.address, *folders}.isdisjoint(words)


def plant(home, store, state, name, template="think"):
    """Put one model into a store, and bring it into a state."""
    gguf = lfm(template, "lfm2moe" if template == "think" else "qwen3")
    gguf = gguf.having({"general.name": name.encode()}, tensors=((0, 8, name.encode().ljust(32)),))
    data = OUTDATED.read_bytes() if state == "outdated" else bytes(gguf)
    word = re.sub(r"\W", "", name).lower()
    if store == "Ollama":
        ollama_model(home / ".ollama/models", f"library/{word}/latest", data)
        return Planted(f"ollama://{word}:latest", {f"{word}:latest"}, state, store)
    path, listed = Path(f"{name}.gguf"), None
    if store == "folder":
        config = {"model_type": "lfm2" if template == "think" else "qwen3"}
        path = model_folder(Path(name), {"chat_template.jinja": stock(template)}, config)
    elif store == "cache":
        repository = home / f".cache/huggingface/hub/models--acme--{word}"
        listed, path = f"acme/{word}/{path}", repository / "snapshots/abc" / path
        for inner, content in (("blobs/" + "0" * 64, data), ("refs/main", b"abc")):
            (repository / inner).parent.mkdir(parents=True)
            (repository / inner).write_bytes(content)
        path.parent.mkdir(parents=True)
        path.symlink_to("../../blobs/" + "0" * 64)
    else:
        if store == "LM Studio":
            listed = f"{name}/m.gguf"
            path = home / ".lmstudio/models" / listed
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    if state in ("patched", "edited", "lost"):
        patch(path.absolute(), relink=True, template=TemplateOptions(overlay=template != "think"))
    if state == "edited":
        path.write_bytes(path.read_bytes().replace(b"assistant", b"Assistant", 1))
        assert inspect(path.absolute())[0].template.kind == "edited"
    if state == "lost":
        path.write_bytes(data)
    if store == "hard link":
        os.link(path, home / f"twin-{word}")
    return Planted(str(path), {listed}, state, store)


@pytest.fixture
def shell(home, new, here, monkeypatch, tmp_path_factory):
    """Run a line in `sh`, with no terminal, in an empty working folder."""
    programs = tmp_path_factory.mktemp("bin")
    (programs / "sharp-gguf").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (programs / "sharp-gguf").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    home.mkdir()
    (here / "work").mkdir()
    monkeypatch.chdir(here / "work")

    def follow(line):
        done = subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, (line, done.stdout, done.stderr)

    return follow


def printed(*words):
    """Each command that a run prints, with the words that say what it is for."""
    ran, heading, found = run(*words, code=None), "", []
    for text in f"{ran.out}\n{ran.err}".splitlines():
        match = PRINTED.match(text)
        if match:
            found.append((match["aim"] or heading, match["line"]))
        elif text.endswith(":"):
            heading = text
    return list(dict.fromkeys(found))


def everything():
    """What `inspect` finds on this machine, by path."""
    here_too = ["."] if os.listdir() else []
    return {found.path: found for found in inspect(*here_too, installed=True)}


def assert_it_keeps_its_word(shell, aim, line, models):
    """Run one printed command, and compare what it did with what was said of it."""
    before, known = [model.held() for model in models], everything()
    named = [model for model in models if model.is_named_in(line)]
    shell(line)
    changed = [model for model, held in zip(models, before, strict=True) if model.held() != held]
    assert [model for model in changed if model not in named] == [], line
    wanted = next((state for word, state in STATE_FOR_AIM.items() if word in aim.lower()), None)
    if wanted:
        assert {model.state for model in named} == {wanted}, line
    elif "them" in aim:
        assert "patched" not in {model.state for model in changed}, line
    now = everything()
    cured = [now[model.address] for model in changed]
    cured += [found for path, found in now.items() if path not in known]
    if " check " in line or "--dry-run" in line:
        assert not cured
    elif " restore " in line:
        assert [found.template.is_our_work for found in cured] == [False], line
    else:
        assert len(cured) >= len(named) > 0, line
        assert {found.mend_status.name for found in cured} == {"in effect"}, line
        if "Sharp" in aim:
            assert {found.template.kind for found in cured} == {"sharp"}, line
        if "no prompt" in aim:
            assert not any(found.template.terse_default for found in cured), line


def follow_each(shell, steps, models, here):
    """Run each command on the machine as it was when that command was printed."""
    subprocess.run(["cp", "-a", here / "home", here / "work", _made(here / "kept")], check=True)
    for aim, line in steps:
        assert_it_keeps_its_word(shell, aim, line, models)
        for name in ("home", "work"):
            shutil.rmtree(here / name)
        subprocess.run(["cp", "-a", here / "kept/home", here / "kept/work", here], check=True)
        os.chdir(here / "work")
    shutil.rmtree(here / "kept")


def _made(folder):
    folder.mkdir()
    return folder


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.sampled(every=10)
def test_every_command_that_is_printed_for_a_mixed_machine(shell, home, here, seed):
    draw, models = random.Random(seed), []
    for number in range(4):
        store = draw.choice(list(STATES))
        name = draw.choice(ODD_NAMES).format(number)
        template = draw.choice(["think", "think", "think", "qwen3"])
        models.append(plant(home, store, draw.choice(STATES[store]), name, template))
    for model in models[:2]:  # a file in the working folder that has an installed model's name
        for name in filter(None, set(model.names)):
            model.names.remove(name)
            small_model(Path(name))
            models.append(Planted(name, set(), "stock", "own"))
    chosen = draw.choice(models).address
    one = chosen if chosen.startswith(("/", "ollama:")) else f"./{chosen}"
    many = ["--installed", *(["."] if os.listdir() else [])]
    questions = [
        ["inspect", *many],
        ["inspect", one],
        ["check", *many],
        ["check", one],
        ["patch", one, "--in-place", "--no-terse"],
        ["fix", *many, "--yes"],
    ]
    steps = printed(*questions[seed % len(questions)])
    follow_each(shell, steps or printed("inspect", one), models, here)


@pytest.mark.parametrize("store", ["LM Studio", "cache"])
def test_exactly_two_installed_models_get_one_command(shell, home, here, store):
    models = [plant(home, store, "stock", name) for name in ("a b", "-c")]
    steps = printed("inspect", "--installed")
    assert len(steps) == 1
    follow_each(shell, steps, models, here)
    names = [f"./{name}" for model in models for name in model.names]
    assert run("patch", *names, "--relink").out.endswith("2 patched\n")


def test_a_refusal_names_no_copy_that_would_be_refused_too(shell, home, here):
    model = plant(home, "Ollama", "stock", "m", "qwen3")
    steps = printed("patch", model.address, "--in-place")
    assert [line for _, line in steps] == ["sharp-gguf fix ollama://m:latest"]
    follow_each(shell, steps, [model], here)


def test_the_upgrade_names_only_the_outdated_models(shell, home):
    old = [plant(home, store, "outdated", store) for store in ("LM Studio", "cache")]
    never_ours = plant(home, "LM Studio", "stock", "other")
    (line,) = (line for aim, line in printed("inspect", "--installed") if "renew" in aim)
    assert [model.is_named_in(line) for model in (*old, never_ours)] == [True, True, False]
    assert_it_keeps_its_word(shell, "renew", line, [*old, never_ours])


def test_a_folder_is_named_only_if_all_of_its_models_are_meant(shell, home):
    for name in "ab":
        small_model(Path(f"my models/{name}.gguf"))
    assert [line for _, line in printed("inspect", "my models")] == [
        "sharp-gguf batch 'my models' --in-place"
    ]
    small_model(Path("my models/c.gguf"), "qwen3", "qwen3")
    assert [line for _, line in printed("inspect", "my models")] == [
        "sharp-gguf batch 'my models/a.gguf' 'my models/b.gguf' --in-place",
        "sharp-gguf fix 'my models/c.gguf'",
    ]


def test_sharp_replaces_another_template_that_has_our_kwargs(shell):
    path = small_model(Path("m.gguf"), stock().encode() + b"{# the finetuner's #}")
    patch(path, in_place=True, template=TemplateOptions(source=path, pins={"a": 1}))
    (step,) = (step for step in inspect(path)[0].steps if step.aim == "embed Sharp")
    shell(step.command)
    assert inspect(path)[0].template.kind == "sharp"


def test_a_copy_keeps_the_terseness_that_the_model_has_and_takes_a_free_name(shell, home):
    model = plant(home, "hard link", "edited", "m")
    Path("m-sharp.gguf").write_text("not ours")
    shell(inspect(model.address)[0].mend_status.next_step)
    template = inspect("m-sharp-2.gguf")[0].template
    assert (template.kind, template.terse_default) == ("sharp", True)


def test_advice_keeps_the_runtime_and_the_options_that_were_given(shell, home):
    model = plant(home, "hard link", "stock", "m", "qwen3")
    assert "--runtime vllm" in check(model.address, runtime="vllm").next_step
    cached = plant(home, "cache", "stock", "c")
    (planned,) = fix(cached.address, keep_cache=True, dry_run=True)
    shell(planned.mend_status.next_step)
    assert inspect(cached.address)[0].template.keeps_cache


def test_an_ollama_that_would_ignore_the_template_is_advised_a_file(shell, home, new):
    new.version = "0.24.0"
    model = plant(home, "Ollama", "stock", "m")
    ((_, line),) = printed("patch", model.address, "--in-place")
    shell(line)
    assert (inspect(".")[0].template.kind, new.uploads) == ("sharp", 0)


def test_the_advice_to_keep_the_cache_does(shell):
    for template, architecture in (("think", "lfm2moe"), ("qwen3", "qwen3")):
        path = small_model(Path(f"{template}.gguf"), template, architecture)
        (reread,) = check(path).rereads
        shell(reread.command)
        assert check(path).rereads == ()


@pytest.mark.parametrize("names", [("m.gguf", "m-sharp.gguf"), ("m.orig.gguf", "m.gguf")])
def test_a_kept_original_gets_no_advice_to_patch_it(here, names):
    original, copy = names
    patch(small_model(Path(original)), copy)
    assert inspect(original)[0].steps == ()
    report = check(original)
    assert [report.next_step, *(reread.command for reread in report.rereads)] == [None, None]
    lfm().having(tensors=((0, 8, b"another!" * 4),)).write(Path(original))
    assert inspect(original)[0].steps


@pytest.mark.parametrize(
    "text", [stock("think"), "{{ messages[-1].content }}", "{% if %}"], ids=["stock", "mute", "bad"]
)
@pytest.mark.sampled(every=2)
def test_the_author_of_a_lone_template_is_never_advised_another(shell, text):
    Path("-my t.jinja").write_text(text)
    report = check("./-my t.jinja")
    failed = [finding for finding in report.findings if not finding.passed]
    assert failed
    assert not [finding.advice for finding in failed if "--template" in (finding.advice or "")]
    if report.next_step:
        shell(report.next_step)
        mended = check("./-my t-mended.jinja")
        assert inspect("./-my t-mended.jinja")[0].template.kind == "overlay"
        still = {finding.id for finding in mended.findings if not finding.passed}
        assert not still & {finding.id for finding in failed if finding.mendable}


def test_no_rule_advises_the_author_to_embed_a_template(here):
    Path("t.jinja").write_text(stock())
    lone = open_template(Path("t.jinja"))
    findings = [Finding(rule.id, rule.title, advice=rule.advice) for rule in RULES]
    findings.append(Finding("without-advice", "has no advice of its own"))
    model = open_template(small_model(Path("m.gguf")))
    assert any("embed" in with_advice(finding, model).advice.lower() for finding in findings)
    for finding in findings:
        assert "embed" not in with_advice(finding, lone).advice.lower(), finding.id


@pytest.mark.parametrize("is_on_this_machine", [True, False])
def test_the_advice_for_a_running_server_is_about_its_file(shell, is_on_this_machine):
    path = small_model(Path("my model.gguf")).absolute()
    props = {"chat_template": stock(), "bos_token": "<|startoftext|>", "eos_token": "<|im_end|>"}
    props["model_path"] = str(path) if is_on_this_machine else "/elsewhere/m.gguf"

    def answer(request):
        fields = props if request.path == "/props" else {"prompt": "any"}
        return 200, {}, [json.dumps(fields).encode()]

    with serving(answer) as url:
        report = check(server=url)
    steps = [report.next_step, *(reread.command for reread in report.rereads)]
    assert not any(url in step for step in filter(None, steps))
    assert bool(report.next_step) == is_on_this_machine
    if is_on_this_machine:
        shell(report.next_step)
        assert inspect(path)[0].template.terse_default
