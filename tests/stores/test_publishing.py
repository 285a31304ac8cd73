"""`ollama://`, against the real Ollama 0.24, and a stand-in for what only newer ones do."""

import os
import subprocess
from pathlib import Path

import pytest

from scripts.sample_model import make_model
from sharp_gguf import (
    RefusedError,
    StorageError,
    TemplateOptions,
    check,
    check_all,
    fix,
    inspect,
    patch,
    read_template,
    render,
    set_metadata,
)
from sharp_gguf.jinja.chats import user
from sharp_gguf.stores.ollama.client import address
from sharp_gguf.stores.ollama.layout import parse
from tests.support.engines import sharp
from tests.support.files import GROWN, Gguf, lfm, ollama_model, snapshot, split_set
from tests.support.program import run
from tests.support.programs import free_port, ollama_server
from tests.support.stock import stock, stock_path

MODELFILE = """FROM ./model.gguf
FROM ./projector.gguf
ADAPTER ./adapter.gguf
TEMPLATE {{ .Prompt }}!
SYSTEM Be kind.
PARAMETER temperature 0.25
PARAMETER stop END
LICENSE Made up.
MESSAGE user Hello
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as variables:
        yield variables


@pytest.fixture
def real(running, home, monkeypatch):
    for name, value in running.items():
        monkeypatch.setenv(name, value)
    make_model(Path("model.gguf"), stock())
    return Path(running["OLLAMA_MODELS"])


def create(name, modelfile):
    Path("Modelfile").write_text(modelfile)
    subprocess.run(["ollama", "create", name], check=True, capture_output=True)


def test_an_old_ollama_is_refused_before_the_upload(real):
    before = snapshot(real)
    with pytest.raises(RefusedError, match=r"Ollama 0\.24\.0, and none before 0\.30"):
        patch("model.gguf", "ollama://refused")
    assert snapshot(real) == before


def test_only_a_command_that_has_skip_checks_is_advised_to_give_it(real):
    with pytest.raises(RefusedError) as by_patch:
        patch("model.gguf", "ollama://refused")
    with pytest.raises(RefusedError) as by_set:
        set_metadata("model.gguf", {"general.name": "New"}, output="ollama://refused")
    assert by_patch.value.advice == "Upgrade Ollama. --skip-checks goes on anyway."
    assert by_set.value.advice == "Upgrade Ollama."


def test_the_new_model_keeps_all_but_the_go_template_and_the_old_is_untouched(real, monkeypatch):
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "1")
    for name, architecture in (("projector", b"clip"), ("adapter", b"lfm2")):
        Gguf({"general.architecture": architecture, "general.type": name.encode()}).write(
            Path(f"{name}.gguf")
        )
    create("old", MODELFILE)
    before = snapshot(real)
    assert "has a Go template" in inspect("ollama://OLD")[0].warnings[0]
    ran = run("patch", "ollama://old", "ollama://new:v1", "--skip-checks", code=1)
    assert "warning: " in ran.err
    assert "The model new:v1 was created" in ran.err
    assert snapshot(real).items() >= before.items()

    old, made = parse("ollama://old"), parse("ollama://new:v1")
    for kind in ("projector", "adapter", "system", "params", "license", "messages"):
        assert made.layers(kind) == old.layers(kind) != [], kind
    assert made.layers("template") == []
    assert read_template("ollama://new:v1").decode() == sharp()
    assert made.on_disk().read_bytes() == patch("ollama://old", "out.gguf").output.read_bytes()
    assert (
        "already exists"
        in run("patch", "ollama://old", "ollama://new:v1", "--skip-checks", code=1).err
    )


def test_check_and_patch_ask_what_the_real_one_renders(real):
    said = run("patch", "model.gguf", "ollama://plain", "--skip-checks", code=1).err
    assert "does not render the new template" in said
    row = check("ollama://plain", timeout_seconds=60).findings[-1]
    assert (row.id, row.passed, "0.24.0" in row.advice) == ("ollama-rendering", False, True)


@pytest.mark.parametrize("template", [None, GROWN, TemplateOptions(overlay=True)])
def test_a_new_ollama_gets_the_very_bytes_of_a_patched_copy(new, home, template):
    source = lfm("qwen3", "qwen3") if template and template.overlay else lfm()
    ollama_model(
        home / ".ollama/models", "library/old/q4", source, {"renderer": "x"}, system="Be kind."
    )
    assert (
        patch("ollama://old:q4", "ollama://new", template=template, dry_run=True).status
        == "planned"
    )
    assert new.uploads == 0
    done = patch("ollama://old:q4", "ollama://new", template=template, verify=True)
    assert (done.status, done.published) == ("patched", "ollama://new:latest")
    assert "without the old one's renderer" in done.warnings[0]
    assert "needs up to" in done.notes[0]
    copy = patch("ollama://old:q4", "copy.gguf", template=template, verify=True)
    assert "may not load in llama.cpp" in copy.warnings[0]
    assert list(snapshot(new.folder).values()) == [copy.output.read_bytes()]
    assert done.tensor_sha256 == copy.tensor_sha256
    assert new.models["new:latest"].keys() == {"model", "stream", "files", "system"}
    patch("ollama://old:q4", "ollama://new", template=template, force=True)
    assert new.uploads == 1


def test_what_cannot_go_into_ollama(new, home, here, model):
    ollama_model(home / ".ollama/models", "library/old/latest", lfm())
    gemma = lfm("gemma4", "gemma4").write(here / "gemma.gguf")
    for arguments, cause in [
        (["ollama://old", "ollama://OLD:latest", "--force"], "same model as the input"),
        (["ollama://old", "--in-place"], "sharp-gguf patch ollama://old:latest ollama://old-sharp"),
        ([gemma, "ollama://new", "--overlay"], "code of its own"),
        ([split_set(here / "set")[0], "ollama://new"], "not one GGUF file"),
    ]:
        assert cause in run("patch", *arguments, code=1).err
    new.full = True
    assert "Free some space" in run("patch", model, "ollama://new", code=1).err
    assert (new.uploads, new.models) == (0, {})


def test_reading_needs_no_server_and_writing_says_that_it_is_down(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")
    ollama_model(home / ".ollama/models", "ann/old/8b", lfm())
    assert render("ollama://ann/old:8b", [user()]).text.endswith("<think>")
    assert "cannot be reached" in check("ollama://ann/old:8b").skipped["ollama-rendering"]
    with pytest.raises(StorageError, match="ollama serve"):
        patch("ollama://ann/old:8b", "ollama://new")
    assert "It has: ollama://ann/old:8b" in run("inspect", "ollama://old", code=1).err


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":99", "http://127.0.0.1:99"),
        ("[::1]", "http://[::1]:11434"),
        ("https://localhost/a", "https://localhost:443/a"),
        ("::1", "http://[::1]:11434"),
        ("[::]:7", "http://[::1]:7"),
    ],
)
def test_ollama_host_as_people_write_it(monkeypatch, given, expected):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert address() == expected


def test_a_small_fix_is_padded_away_from_the_go_templates(new, here):
    new.known = [stock("phi3")]
    model = lfm("phi3", "phi3").write(here / "m.gguf")
    Path("t.jinja").write_text(stock("phi3") + "{# mended #}")
    assert patch(model, "ollama://a", template="t.jinja").status == "patched"
    with pytest.raises(StorageError, match="attached a Go template"):
        patch(model, "ollama://b", template="t.jinja", pad=False)


def test_a_draft_is_carried_over_and_an_early_version_gets_a_warning(new, home):
    new.version = "0.30.10"
    ollama_model(home / ".ollama/models", "library/old/latest", lfm("gptoss", "gptoss"), draft="d")
    done = patch(
        "ollama://old", "ollama://new", template=TemplateOptions(source=stock_path("gptoss"))
    )
    assert "no chat format" in done.warnings[-1]
    assert list(new.models["new:latest"]["draft_files"]) == ["draft-0.gguf"]


def test_an_input_that_changes_during_the_upload_makes_no_model(new, model):
    with pytest.raises(RefusedError, match="changed during this run"):
        patch(model, "ollama://new", progress=lambda *_: os.utime(model, (1, 1)))
    assert new.models == {}


def test_each_trouble_has_its_own_cause(new, home, model, monkeypatch):
    new.forbids = "not from this origin"
    said = run("patch", model, "ollama://new", code=1).err
    assert ("not from this origin" in said, "--api-key" in said) == (True, False)
    assert "OLLAMA_HOST" in run("patch", model, "ollama://new", code=1, OLLAMA_HOST="[::1:80").err
    (home / ".ollama/models/manifests").mkdir(parents=True)
    monkeypatch.setattr(os, "listdir", lambda path: os.close(-1))
    assert "store cannot be read" in inspect("ollama://old")[0].error.cause


def test_check_says_the_same_of_an_installed_model_as_of_its_address(new, home):
    ollama_model(home / ".ollama/models", "library/old/latest", lfm(), {"renderer": "x"})
    named, (listed,) = check("ollama://old"), check_all(installed=True)
    assert named.findings == listed.findings
    assert "its own built-in renderer" in named.findings[-1].advice


def test_renewing_a_copy_keeps_what_its_user_has_saved_in_it(new, home):
    store = home / ".ollama/models"
    ollama_model(store, "library/m/latest", lfm(), system="The publisher's.")
    fix("ollama://m")
    digest = new.models["m-sharp:latest"]["files"]["model.gguf"].partition(":")[2]
    mended = (store / "blobs" / f"sha256-{digest}").read_bytes()
    ollama_model(store, "library/m-sharp/latest", mended, system="Mine.", params='{"num_ctx": 9}')

    assert fix("ollama://m", terse=True)[0].status == "patched"
    renewed = new.models["m-sharp:latest"]
    assert (renewed["system"], renewed["parameters"]) == ("Mine.", {"num_ctx": 9})
    assert inspect("ollama://m-sharp")[0].template.terse_default

    ollama_model(store, "library/m-sharp/latest", mended, {"renderer": "mine"})
    (refused,) = fix("ollama://m", terse=True)
    assert "its own renderer" in refused.error.cause
