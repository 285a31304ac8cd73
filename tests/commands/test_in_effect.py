"""Models that real clients have cached are served mended by yesterday's commands."""

import hashlib
import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from scripts.sample_model import make_model
from sharp_gguf import check, check_all, fix, inspect, restore
from sharp_gguf.jinja.chats import user
from tests.support.engines import runnable, sharp
from tests.support.files import case, lfm, ollama_model, small_model
from tests.support.hub_cache import by_name, cache, tree
from tests.support.mlx import mlx_folder, mlx_server
from tests.support.planted import vendors
from tests.support.program import COMMAND, run
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")
QWEN, CHAT = "acme/qwen-GGUF:Q4_K_M", "/v1/chat/completions"
LATE = case("late-system") | {"max_tokens": 1, "temperature": 0}


@pytest.fixture
def qwen(repositories):
    runnable(vendors()["qwen3_8"], repositories.publish("acme/qwen-GGUF/qwen-Q4_K_M.gguf"))
    return repositories


def statuses(name):
    """As `inspect`, `check` and `fix` give it in JSON. They must agree."""
    lines = (["inspect"], ["check"], ["fix", "--dry-run"])
    (found,) = {
        (file["mend_status"], file["in_effect"])
        for line in lines
        for file in run(*line, name, "--json", code=None).files
    }
    return found


def test_the_main_job_for_a_model_that_is_started_by_name(repositories):
    name = "LiquidAI/Sample-GGUF:Q4_K_M"
    make_model(repositories.publish("LiquidAI/Sample-GGUF/Sample-Q4_K_M.gguf"), stock())

    def served():
        with by_name("-hf", name) as server:
            prompt = server.ask("/apply-template", {"messages": [user()]})["prompt"]
        return "answer first" in prompt, "specialized template: LFM2.5" in server.log.read_text(
            errors="replace"
        )

    assert served() == (False, True)
    before = tree(cache())
    said = run("patch", name, "--relink").out
    assert ("hf cache verify" in said, "snapshots" in said) == (True, False)
    assert served() == (True, True)
    assert repositories.downloads == ["Sample-Q4_K_M.gguf"]
    run(*shlex.split(said.partition("sharp-gguf ")[2]))
    assert tree(cache()) == before


def test_one_command_mends_every_cached_model(qwen):
    mlx_folder(qwen.publish("acme/mlx/x").parent, stock("qwen3_8"))

    def answers():
        with by_name("-hf", QWEN) as server:
            codes = [server.send(CHAT, LATE)[0]]
        with by_name() as router:
            codes.append(router.send(CHAT, LATE | {"model": QWEN})[0])
        with mlx_server("acme/mlx") as server:
            return [*codes, server.send(CHAT, LATE)[0]]

    assert answers() == [400, 400, 404]
    before, downloads = tree(cache()), list(qwen.downloads)
    said = run("fix", "--installed", "--yes").out
    assert ("2 needs a flag" in said, tree(cache())) == (True, before)
    assert f"llama-server -hf {QWEN} --jinja" in said
    assert "mlx_lm.server --model acme/mlx " in said
    assert "sharp-gguf fix --installed --relink --yes\n" in said
    assert run("fix", "--installed", "--relink", "--yes").out.endswith("\n2 mended\n")
    assert answers() == [200, 200, 200]
    assert qwen.downloads == downloads
    assert [report.next_step for report in check_all(installed=True)] == [None, None]
    run("restore", "--installed", "--yes")
    assert tree(cache()) == before


def test_each_status_and_a_commit_that_leaves_the_weights_alone(repositories):
    qwen = repositories
    small_model(qwen.publish("acme/qwen-GGUF/qwen-Q4_K_M.gguf"))
    qwen.download("acme/qwen-GGUF")
    assert statuses(QWEN) == ("not mended", False)
    fix(QWEN)
    assert statuses(QWEN) == ("needs a flag", False)
    fix(QWEN, relink=True, terse=True)
    assert statuses(QWEN) == ("in effect", True)
    qwen.download("acme/qwen-GGUF")
    assert inspect(QWEN)[0].mend_status.in_effect

    qwen.publish("acme/qwen-GGUF/README.md").write_text("News.")
    qwen.download("acme/qwen-GGUF")
    assert qwen.downloads == ["qwen-Q4_K_M.gguf", "README.md"]
    assert statuses(QWEN) == ("in effect", True)

    qwen.download("acme/qwen-GGUF", force_download=True)
    assert statuses(QWEN) == ("lost", False)
    (again,) = run(*shlex.split(check(QWEN).next_step)[1:], "--json").files
    assert (again["in_effect"], again["template"]["terse_default"]) == (True, True)
    restore(QWEN)
    assert not [name for name in tree(cache()) if "sharp" in name]


def test_a_download_over_a_file_in_lm_studios_folder_is_noticed(home):
    fix(path := small_model(home / ".lmstudio/models/acme/m.gguf"))
    small_model(path)
    assert statuses("acme/m.gguf") == ("lost", False)
    run(*shlex.split(check("acme/m.gguf").next_step)[1:])
    assert statuses("acme/m.gguf") == ("in effect", True)


def test_a_server_names_its_model_and_a_stale_one_is_the_first_thing_said(qwen):
    with by_name("-hf", QWEN) as server:
        name = "acme/qwen-GGUF/qwen-Q4_K_M.gguf"
        assert check(server=server.url).next_step == f"sharp-gguf fix {name} --relink"
        assert run("fix", "--server", server.url, "--relink", "--json").files[0]["in_effect"]
        for words, code in (([], 0), ([QWEN], 1)):
            said = run("check", *words, "--server", server.url, code=code).out
            assert said.splitlines()[0] == "The server's template is the vendor's."
            assert ("Restart the server" in said, "sharp-gguf fix" in said) == (True, False)
    restore(QWEN)
    (done,) = fix(QWEN)
    with by_name(*done.command[1:]) as server:
        assert server.send(CHAT, LATE)[0] == 200
        said = run("check", QWEN, "--server", server.url).out
    assert said.startswith("The server's template is the vendor's with ")
    assert "will stop working" in restore(QWEN)[0].warnings[0]


@pytest.mark.parametrize(("answer", "status"), [("y", "in effect"), ("n", "needs a flag")])
def test_at_a_terminal_fix_offers_to_relink(repositories, answer, status):
    small_model(repositories.publish("acme/m/m.gguf"))
    repositories.download("acme/m")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = subprocess.run(
        [*COMMAND, "fix", "hf://acme/m"], stdin=theirs, capture_output=True, text=True
    )
    os.close(ours), os.close(theirs)
    assert "Relinking writes 5.3 KiB" in done.stderr
    assert inspect("acme/m")[0].mend_status.name == status


@pytest.mark.parametrize(
    ("version", "go_template", "status"),
    [
        ("0.24.0", None, "cannot be mended here"),
        ("0.33.0", None, "not mended"),
        ("0.33.0", "{{ .Prompt }}", "not mended"),
        (
            "0.33.0",
            "{{ .Tools }}{{ .ToolCalls }}<think>{{ .Thinking }}</think>",
            "cannot be mended here",
        ),
    ],
)
def test_ollama_runs_the_embedded_template_unless_its_own_supports_as_much(
    home, new, version, go_template, status
):
    new.version = version
    ollama_model(
        home / ".ollama/models",
        "library/m/latest",
        lfm(),
        **({"template": go_template} if go_template else {}),
    )
    report = check("ollama://m")
    assert (report.mend_status.name, bool(report.next_step)) == (status, status == "not mended")
    assert fix(installed=True)[0].status == ("patched" if report.next_step else "skipped")


def test_a_quant_that_the_name_has_left_behind_is_mended_in_the_next_commit_too(qwen):
    with by_name("-hf", QWEN) as server:
        assert server.send(CHAT, LATE)[0] == 400
    small_model(qwen.publish("acme/qwen-GGUF/qwen-Q8_0.gguf"))
    qwen.download("acme/qwen-GGUF", allow_patterns="*Q8_0*")
    assert fix(QWEN, relink=True)[0].mend_status.in_effect
    with by_name("-hf", QWEN) as server:
        assert server.send(CHAT, LATE)[0] == 200
    assert qwen.downloads == ["qwen-Q4_K_M.gguf", "qwen-Q8_0.gguf"]


def test_a_stopped_ollama_says_nothing_about_a_model(home):
    ollama_model(home / ".ollama/models", "library/m/latest", lfm(sharp().encode()))
    assert inspect("ollama://m")[0].mend_status.name == "in effect"


@pytest.mark.parametrize("is_a_list", [False, True])
def test_todays_ollama_keeps_its_names_elsewhere(home, is_a_list):
    store = home / ".ollama/models"
    data = (old := ollama_model(store, "library/m/latest", lfm("early"))).read_bytes()
    ollama_model(store, "library/m/latest", lfm())
    (
        blob := store / "blobs" / f"sha256-{(digest := hashlib.sha256(data).hexdigest())}"
    ).write_bytes(data)
    (new := store / "manifests-v2/ollama.com/library/m/latest").parent.mkdir(parents=True)
    kinds = [
        {"runner": "mlx", "digest": f"sha256:{'0' * 64}"},
        {"runner": "llamacpp", "digest": f"sha256:{digest}"},
    ]
    new.write_text(json.dumps({"manifests": kinds})) if is_a_list else new.symlink_to(blob)
    for _ in ("with the old name too", "without it"):
        (found,) = inspect(installed=True)
        assert (found.listed_as, found.template.profile) == ("m:latest", "early")
        old.unlink(missing_ok=True)


@pytest.mark.parametrize("layer", [{"adapter": "a"}, {"params": '{"typical_p": 0.9}'}])
def test_what_todays_ollama_refuses_is_never_uploaded(home, new, here, layer):
    new.version = "0.40.0"
    ollama_model(home / ".ollama/models", "library/m/latest", lfm(), **layer)
    assert "creates no model" in fix("ollama://m")[0].error.cause
    assert list((here / "uploads").iterdir()) == []
