"""`fix`, in each place where a model can be, and `restore --installed`."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sharp_gguf import StorageError, TemplateOptions, check, fix, inspect, patch, render, restore
from sharp_gguf.jinja.chats import user
from sharp_gguf.planning import analysis
from tests.support.engines import runnable
from tests.support.files import case, lfm, ollama_model, small_model, snapshot
from tests.support.planted import FAULTS, vendors
from tests.support.program import COMMAND, run
from tests.support.programs import llama_server
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")
NEVER_STOPS = FAULTS["turn-end"](vendors()["qwen3_8"])
TERSE = "answer first"


def test_the_template_and_the_tokens_in_one_write_and_no_prompt(here):
    path = NEVER_STOPS.write(here / "m.gguf")
    original, prompt = snapshot(here), render(path, [user()]).text
    shown = run("fix", path, "--dry-run").out
    assert ("No user query" in shown, "after" in shown, snapshot(here)) == (True, True, original)
    (done,) = fix(path)
    assert {"late-system", "turn-end"} <= set(done.mended)
    assert (len(done.plan.work), done.unmended, render(path, [user()]).text) == (1, {}, prompt)
    assert check(path, strict=True).passed
    assert "Nothing was written" in run("fix", path).out
    restore(path)
    assert snapshot(here) == original


@pytest.mark.parametrize(
    ("name", "architecture", "kind"), [("think", "lfm2", "sharp"), ("qwen3", "qwen3", "overlay")]
)
@pytest.mark.sampled(every=2)
def test_terseness_is_only_added_if_asked_for_and_earlier_choices_stay(
    here, name, architecture, kind
):
    path = small_model(here / "m.gguf", name, architecture)
    assert (fix(path)[0].template.kind, TERSE in render(path, [user()]).text) == (kind, False)
    chosen = TemplateOptions(
        overlay=True, terse=False, terse_prompt="Short.", system="Be Dutch.", pins={"a": 1}
    )
    patch(path, in_place=True, template=chosen)
    assert fix(path)[0].status == "unchanged"
    assert fix(path, terse=True)[0].template.baked.pins == {"a": 1}
    assert fix(path)[0].status == "unchanged"
    assert "Be Dutch.\n\nShort." in render(path, [user()]).text


def test_an_older_releases_overlay_gets_the_newer_mends(here):
    shutil.copy(Path(__file__).parents[1] / "planning/data/overlay-v1/model.bin", here)
    assert check("model.bin").next_step == "sharp-gguf fix model.bin"
    assert "tool-turns" in fix("model.bin")[0].mended
    assert render("model.bin", [user()]).text == "<system>Be kind.<user>Hi<assistant>"


def test_every_model_on_a_machine_and_back(machine, new):
    ollama_model(
        machine / ".ollama/models",
        "library/go/latest",
        lfm("early"),
        template="{{ .Tools }}{{ .Thinking }}{{ .Suffix }}",
    )
    (machine / ".lmstudio/models/cut.gguf").write_bytes(bytes(lfm())[:100])
    original = snapshot(machine)
    assert "--yes" in run("fix", "--installed", code=2).err
    assert snapshot(machine) == original

    found = run("fix", "--installed", "--yes", "--json", code=1).files
    assert [one["status"] for one in found] == [
        "skipped",
        *["patched"] * 2,
        "failed",
        *["patched"] * 3,
    ]
    assert "Go template" in found[0]["reason"]
    assert (found[1]["output"], "ollama rm lfm2.5-sharp:latest" in found[1]["notes"][-1]) == (
        "ollama://lfm2.5-sharp:latest",
        True,
    )
    assert [one["command"][0] for one in found[4:]] == ["vllm", "llama-server", "llama-server"]
    assert found[5]["output"] == str(
        machine / ".local/share/sharp-gguf/templates/acme/lfm/q8.gguf.jinja"
    )
    after = snapshot(machine)
    assert [name for name in original if after[name] != original[name]] == [
        ".lmstudio/models/acme/Qwen GGUF/q4.gguf"
    ]

    again = run("fix", "--installed", code=1).out
    assert ("1 mended already" in again, "Nothing was written" in again, snapshot(machine)) == (
        True,
        True,
        after,
    )
    run("restore", "--installed", code=2)
    assert "ollama rm lfm2.5-sharp:latest" in run("restore", "--installed", "--yes").out
    assert {
        name: data
        for name, data in snapshot(machine).items()
        if name in original or ".ollama" not in name
    } == original


@pytest.mark.parametrize(("answer", "code", "kind"), [("y", 0, "sharp"), ("n", 1, "stock")])
def test_it_shows_its_plan_and_asks(here, answer, code, kind):
    small_model(here / "a.gguf"), small_model(here / "b.gguf")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = subprocess.run([*COMMAND, "fix", "."], stdin=theirs, capture_output=True, text=True)
    os.close(ours), os.close(theirs)
    assert (done.returncode, done.stdout.split()[:3]) == (code, ["model", "to", "write"])
    assert {one.template.kind for one in inspect(".")} == {kind}


def test_the_printed_command_serves_a_cached_model_mended(home):
    (folder := home / ".cache/huggingface/hub/models--acme--q/snapshots/a").mkdir(parents=True)
    path = runnable(NEVER_STOPS, folder / "q.gguf")
    data = path.read_bytes()
    (done,) = fix(path)
    assert (done.command[:3], done.unmended, path.read_bytes()) == (
        ("llama-server", "-hf", "acme/q"),
        {},
        data,
    )
    with llama_server(path, *done.command[5:]) as server:
        bias = {"logit_bias": [[list(NEVER_STOPS.tokens()).index("<|done|>"), 99]], "max_tokens": 5}
        assert (
            server.ask("/v1/chat/completions", case("late-system") | bias)["choices"][0][
                "finish_reason"
            ]
            == "stop"
        )
    fix(path, terse=True)
    assert (fix(path)[0].status, fix(path)[0].template.terse_default) == ("unchanged", True)
    restore(path)
    assert not done.output.exists()


def test_the_hub_and_an_old_ollama_get_a_reason(hub, new, home):
    small_model(hub.folder / "m-Q4_K_M.gguf")
    advice = run("fix", "hf://acme/model:Q4_K_M", code=1).err.partition("mends it: sharp-gguf ")[2]
    run(*advice.split())
    ollama_model(home / ".ollama/models", "library/old/latest", lfm())
    new.version = "0.24.0"
    assert "none before 0.30" in fix(installed=True)[0].error.cause


def test_a_fine_tune_that_has_the_copys_name_is_not_replaced(new, home):
    store = home / ".ollama/models"
    ollama_model(store, "library/m/latest", lfm())
    ollama_model(store, "library/m-sharp/latest", lfm().having(tensors=((0, 8, b"retuned!" * 4),)))
    before = snapshot(store)
    assert "m-sharp:latest is there already" in run("fix", "ollama://m", code=1).err
    assert snapshot(store) == before


def test_too_little_space_is_said_before_anything_is_written(here, monkeypatch):
    small_model(here / "a.gguf")
    lfm("qwen3", "qwen3").having(trailer=bytes(1 << 20)).write(here / "b.gguf")
    before = snapshot(here)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1 << 19}))
    monkeypatch.setattr("sharp_gguf.storage.copying._would_share", lambda *_: False)
    with pytest.raises(StorageError, match="--split"):
        fix(here)
    assert snapshot(here) == before
    assert [one.output.name for one in fix(here, split=True)] == ["a.gguf", "b-00001-of-00002.gguf"]


def test_after_ctrl_c_the_same_command_goes_on_and_chooses_once(here, monkeypatch):
    for name in "abc":
        small_model(here / f"{name}.gguf", "qwen3", "qwen3")
    chosen, real = [], analysis._analyse_anew
    monkeypatch.setattr(
        analysis,
        "_analyse_anew",
        lambda base, *a, **k: chosen.append(base.program.text) or real(base, *a, **k),
    )

    def stop(path, *_):
        if "b.gguf" in path:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fix(here, progress=stop)
    assert [one.template.kind for one in inspect(here)][:2] == ["overlay", "other"]
    assert [one.status for one in fix(here)][:2] == ["unchanged", "patched"]
    assert chosen == [stock("qwen3")] * 2


def test_the_base_gives_its_template_and_tokens(here):
    sound = vendors()["qwen3"]
    path = FAULTS["tokenizer"](FAULTS["history"](sound)).write(here / "m.gguf")
    fix(path, base=sound.write(here / "base.gguf"))
    report = check(path, base="base.gguf")
    left = [(found.id, found.runtimes) for found in report.findings if not found.passed]
    assert left == [("text-parts", ("other hosts",))]  # a fault of Qwen3's that no mend cures


def test_one_installed_model_is_asked_about_too(home):
    small_model(home / ".lmstudio/models/m.gguf")
    for command in ("fix", "restore"):
        before = snapshot(home)
        ran = run(command, "--installed", code=2)
        assert ("m.gguf" in ran.out, snapshot(home)) == (True, before)
        run(command, "--installed", "--yes")
