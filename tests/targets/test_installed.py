"""`--installed`."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from sharp_gguf import check_all, inspect
from tests.support.files import lfm, model_folder, ollama_model, small_model, snapshot
from tests.support.program import run
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")


@pytest.fixture
def machine(home):
    ollama_model(home / ".ollama/models", "library/lfm2.5/latest", lfm())
    small_model(home / ".lmstudio/models/acme/Qwen GGUF/q4.gguf", "qwen3", "qwen3")
    repo = home / ".cache/huggingface/hub/models--acme--lfm"
    (repo / "blobs").mkdir(parents=True)
    (blob := repo / "blobs/01").symlink_to(small_model(repo.parent / "blobs/ab" / ("ab" * 32)))
    for link in (
        repo / "snapshots/new/q8.gguf",
        repo / "snapshots/aged/q8.gguf",
        home / ".cache/llama.cpp/link.gguf",
    ):
        link.parent.mkdir(parents=True)
        link.symlink_to(blob)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("new")
    for revision in "ab":
        model_folder(
            repo.with_name("models--acme--base") / "snapshots" / revision,
            {"chat_template.jinja": stock()},
        )
    small_model(home / ".cache/llama.cpp/acme_x.gguf", "standard")
    return home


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


def test_the_next_commands_can_be_pasted(machine):
    lines = run("inspect", "--installed").out.splitlines()
    steps = [line.partition(": ")[2] for line in lines if line.startswith("  to ")]
    assert steps[0] == "sharp-gguf patch ollama://lfm2.5:latest ollama://lfm2.5-sharp"
    for step in (steps[1], steps[3], steps[4]):
        assert "Patched" in run(*shlex.split(step)[1:]).out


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


@pytest.mark.parametrize("name", ["HF_HUB_CACHE", "HF_HOME", "LLAMA_CACHE"])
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
