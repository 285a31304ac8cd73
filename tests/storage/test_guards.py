"""What is refused so that no file is lost: shared bytes, the same file, no space, other runs."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from sharp_gguf import RefusedError, StorageError, inspect, patch, restore
from tests.support.faults import watching_disk
from tests.support.files import GROWN, lfm, small_model, snapshot
from tests.support.program import run

BLOB = "hub/models--a--b/blobs/0123"
SNAPSHOT = "hub/models--a--b/snapshots/abc/model.gguf"


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        os.symlink(os.path.relpath(target, Path(path).parent), path)
    if not os.path.islink(path):  # Wine reports success, and makes none
        pytest.skip("symbolic links cannot be made here")
    return path


def hard_link(path, target):
    os.link(target, path)
    return path


@pytest.mark.parametrize(
    "output",
    [
        lambda: "model.gguf",
        lambda: os.path.abspath("model.gguf"),
        lambda: ".",
        lambda: link("link.gguf", "model.gguf"),
        lambda: link("dir", ".") + "/model.gguf",
        lambda: hard_link("hard.gguf", "model.gguf"),
    ],
)
def test_the_input_is_never_the_output(model, output):
    with pytest.raises(RefusedError, match=r"(?s)same file.*--in-place"):
        patch("model.gguf", output(), force=True)
    assert model.read_bytes() == bytes(lfm())


def test_an_existing_output_needs_force(model):
    Path("out.gguf").write_text("mine")
    with pytest.raises(RefusedError, match="--force"):
        patch(model, "out.gguf")
    assert Path("out.gguf").read_text() == "mine"
    patch(model, "out.gguf", force=True)
    assert inspect("out.gguf")[0].template.kind == "sharp"


def test_force_replaces_a_link_and_not_what_it_leads_to(model):
    Path("mine").write_text("mine")
    patch(model, link("out.gguf", "mine"), force=True)
    assert Path("mine").read_text() == "mine"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: small_model(Path(BLOB)), "Hugging Face cache"),
        (lambda: small_model(Path("hub/blobs/ab", "ab" * 32)), "Hugging Face cache"),
        (lambda: small_model(Path(SNAPSHOT)), "Hugging Face cache"),
        (lambda: link(SNAPSHOT, small_model(Path(BLOB))), "Hugging Face cache"),
        (lambda: link("a.gguf", link(SNAPSHOT, small_model(Path("b")))), "Hugging Face cache"),
        (lambda: link("dir", small_model(Path(BLOB)).parent) + "/0123", "Hugging Face cache"),
        (lambda: small_model(Path("blobs", "sha256-" + "ab" * 32)), "Ollama"),
        (lambda: hard_link("a.gguf", small_model(Path("b"))), "2 hard links"),
    ],
)
def test_shared_bytes_are_refused_with_a_command_that_works(here, make, reason):
    path, before = make(), snapshot(here)
    with pytest.raises(RefusedError, match=reason) as caught:
        patch(path, in_place=True, force=True)
    assert snapshot(here) == before
    run(*shlex.split(caught.value.advice.rpartition("sharp-gguf ")[2]))
    (written,) = snapshot(here).keys() - before.keys()
    assert inspect(written)[0].template.kind == "sharp"


@pytest.mark.parametrize("template", [None, GROWN])
def test_any_other_link_is_followed_and_stays_a_link(model, template):
    path = link("links/a.gguf", model)
    patch(path, in_place=True, template=template)
    assert os.path.islink(path)
    assert inspect(model)[0].template.kind == "sharp"
    restore(path)
    assert os.path.islink(path)
    assert model.read_bytes() == bytes(lfm())


def test_too_little_space_is_reported_before_copying(model, here, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    for options in ({"output": "out.gguf"}, {"in_place": True}):
        with pytest.raises(StorageError, match=r"not enough free space: .* needed, 100 bytes free"):
            patch(model, pad=False, **options)
    assert list(snapshot(here)) == ["model.gguf"]
    assert patch(model, in_place=True).status == "patched"


def test_an_input_that_changes_fails_the_run(model, here):
    def append(*_):
        with model.open("ab") as file:
            file.write(b"more")

    with pytest.raises(RefusedError, match="input changed"):
        patch(model, "out.gguf", progress=append)
    assert list(snapshot(here)) == ["model.gguf"]


def test_an_output_that_appears_meanwhile_is_kept(model):
    with pytest.raises(RefusedError, match="appeared"):
        patch(model, "out.gguf", progress=lambda *_: Path("out.gguf").write_text("mine"))
    assert Path("out.gguf").read_text() == "mine"


@pytest.mark.parametrize("arguments", [["--in-place"], ["out.gguf"]])
def test_a_second_run_on_one_file_is_turned_away(model, arguments):
    refusals = []

    def second_run(*_):
        if not refusals:
            refusals.append(run("patch", model, *arguments, "--no-terse", code=1).err)

    output = None if arguments == ["--in-place"] else "out.gguf"
    first = patch(model, output, in_place=not output, template=GROWN, progress=second_run)
    assert "another sharp-gguf run" in refusals[0]
    assert inspect(first.output)[0].template == first.template


def test_a_plan_that_another_run_has_overtaken_is_not_run(model, here):
    overtaken = []

    def overtake(name, real, *arguments, **keywords):
        if name == "open" and not overtaken:  # the lock, which is taken after planning
            overtaken.append(True)
            run("patch", model, "--in-place", "--no-terse")
        return real(*arguments, **keywords)

    with pytest.raises(RefusedError, match="changed during"), watching_disk(overtake):
        patch(model, in_place=True)
    restore(model)
    assert snapshot(here) == {"model.gguf": bytes(lfm())}
