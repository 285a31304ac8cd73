"""`--installed`."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sharp_gguf import check_all, inspect
from tests.support.files import lfm, ollama_model, small_model, snapshot
from tests.support.program import COMMAND, run
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")


def test_each_model_once_by_its_programs_name_and_nothing_is_written(machine):
    before = snapshot(machine)
    found = inspect(installed=True)
    assert [(one.program, one.listed_as) for one in found] == [
        ("Ollama", "lfm2.5:latest"),
        ("LM Studio", "acme/Qwen GGUF/q4.gguf"),
        ("Hugging Face", "acme/base"),
        ("Hugging Face", "acme/lfm/q8.gguf"),
        ("llama.cpp", "acme_x.gguf"),
    ]
    assert "snapshots/new" in found[3].path
    assert [inspect(one.path)[0].template for one in found] == [one.template for one in found]
    assert [one.path for one in check_all(installed=True)] == [one.path for one in found]
    assert snapshot(machine) == before


def test_every_suggested_command_runs(machine, new):
    other = machine / ".cache/huggingface/hub/models--other--lfm/snapshots/a"
    cached = small_model(other / "q8.gguf")
    os.link(small_model(Path("linked.gguf"), "qwen3", "qwen3"), "twin.gguf")
    Path("lone.jinja").write_text(stock("gemma3"))
    commands = [step.command for one in inspect(installed=True) for step in one.steps]
    commands += [one.next_step for one in check_all("linked.gguf", "lone.jinja", installed=True)]
    refusal = run("patch", cached, "--in-place", "--no-terse", "--pin", "a=b c", code=1).err
    commands.append(refusal.partition("Change a copy: ")[2].strip() + " --force")
    assert "--no-terse --pin" in commands[-1]
    commands = list(dict.fromkeys(commands))
    assert len(commands) == 15
    for line in commands:
        if line.startswith("sharp-gguf patch ollama"):
            line += " --force"
        done = subprocess.run(
            line.replace("sharp-gguf ", f"{shlex.join(COMMAND)} "), shell=True, capture_output=True
        )
        assert done.returncode == 0, (line, done.stderr)


def test_a_listed_name_means_that_model(machine):
    for listed in inspect(installed=True):
        assert run("inspect", listed.listed_as, "--json").files[0]["path"] == listed.path
    assert inspect("lfm2.5")[0].path == "ollama://lfm2.5:latest"


def test_moved_folders_are_found_and_a_bad_ref_hides_nothing(machine, here):
    (machine / ".cache/huggingface/hub/models--acme--lfm/refs/main").write_bytes(b"\xff")
    (machine / ".lmstudio-home-pointer").write_text(f"{here / 'studio'}\n")
    small_model(here / "studio/models/a.gguf"), small_model(here / "moved/b.gguf")
    (here / "studio/settings.json").write_text(json.dumps({"downloadsFolder": str(here / "moved")}))
    assert {"a.gguf", "b.gguf", "acme/lfm/q8.gguf"} <= {
        one.listed_as for one in inspect(installed=True)
    }


def test_what_is_broken_gets_one_line_and_the_rest_are_listed(machine, monkeypatch):
    store = machine / ".ollama/models"
    ollama_model(store, "library/broken/latest", lfm()).write_text('{"layers": [')
    ollama_model(store, "library/gone/latest", lfm("early"), system="x")
    next(
        path for path in store.glob("blobs/*") if path.read_bytes() == bytes(lfm("early"))
    ).unlink()
    (store / "blobs/sha256-ab-partial").write_bytes(b"GGUF")
    (store / "blobs/sha256-ab-partial-0").write_text("{}")
    (machine / ".cache/huggingface/hub/models--acme--lfm/blobs/02.incomplete").touch()
    (machine / ".cache/llama.cpp/y.gguf.downloadInProgress").write_bytes(b"GGUF")
    (machine / ".lmstudio/models/locked").mkdir()
    real = os.listdir

    def listdir(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    monkeypatch.setattr(Path, "iterdir", lambda path: (path / name for name in os.listdir(path)))
    found = inspect(installed=True)
    causes = sorted(one.error.cause.partition(" (")[0] for one in found if one.error)
    assert causes == [
        "Permission denied",
        "a file that its manifest names is missing",
        *["is a download that has not finished"] * 3,
        "its manifest is damaged",
    ]
    assert len(found) == len(causes) + 5
    for command in ("inspect", "check"):
        ran = run(command, "--installed", code=1)
        assert (ran.out + ran.err).count("manifest is damaged") == 1


@pytest.mark.parametrize(
    "name", ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "LLAMA_CACHE"]
)
def test_each_programs_own_variable(home, here, monkeypatch, name):
    monkeypatch.setenv(name, str(here / "elsewhere"))
    model = small_model(here / "elsewhere/hub/m.gguf")
    assert [one.path for one in inspect(installed=True)] == [str(model)]


@pytest.mark.parametrize("command", ["inspect", "check"])
def test_with_no_models_it_says_where_it_looked(home, command):
    said = run(command, "--installed").out
    assert all(
        f"{home}/{folder}" in said
        for folder in (".ollama/models", ".lmstudio/models", ".cache/llama.cpp")
    )
    assert run(command, "--installed", "--json").files == []


def test_a_variable_inside_hf_home_is_expanded(home, monkeypatch):
    monkeypatch.setenv("HF_HOME", "$HOME/hf")
    model = small_model(home / "hf/hub/m.gguf")
    assert [found.path for found in inspect(installed=True)] == [str(model)]
