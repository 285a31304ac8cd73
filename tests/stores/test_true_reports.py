"""No "in effect", "restored" or "nothing was changed" may be false, in any store."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from sharp_gguf import (
    SharpError,
    StorageError,
    batch,
    check,
    fix,
    inspect,
    patch,
    read_template,
    restore,
)
from tests.support.files import model_folder, small_model, stored_template
from tests.support.hub_cache import cache, tree, unpacked
from tests.support.program import run
from tests.support.servers import serving
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it makes links")
UNCHANGED = "Nothing was changed."


@pytest.fixture
def gguf(repositories):
    small_model(repositories.publish("acme/m/m-Q8_0.gguf"))
    return repositories.download("acme/m") / "m-Q8_0.gguf"


def status(name):
    return inspect(name)[0].mend_status.name


def follow(command):
    run(*shlex.split(command)[1:])


def test_a_choice_that_went_only_into_a_template_file_is_not_in_effect(gguf):
    fix("acme/m", relink=True)
    relinked = gguf.read_bytes()
    (done,) = fix("acme/m", keep_cache=True)
    assert gguf.read_bytes() == relinked
    assert [done.mend_status.name, status("acme/m")] == ["needs a flag"] * 2
    follow(done.mend_status.next_step)
    (found,) = inspect("acme/m")
    assert (found.mend_status.name, found.template.keeps_cache) == ("in effect", True)


def test_a_template_file_follows_a_later_relink(gguf):
    file = fix("acme/m")[0].output
    assert fix("acme/m", relink=True, terse=True)[0].mend_status.name == "in effect"
    assert file.read_bytes() == read_template(gguf)


def test_a_template_file_from_before_a_relink_changes_no_status_and_no_choice(gguf):
    file = fix("acme/m")[0].output
    file.rename(aside := file.with_name("aside"))  # as release 0.5.0 left it behind
    fix("acme/m", relink=True, terse=True)
    aside.rename(file)
    assert status("acme/m") == "in effect"
    assert fix("acme/m", relink=True)[0].template.terse_default


def folder_with_a_wrong_stop(path, **more):
    files = {
        "chat_template.jinja": stock(),
        "tokenizer_config.json": {"eos_token": "<|im_end|>"},
        "generation_config.json": {"eos_token_id": 0, **more},
    }
    return model_folder(path, files)


def stops(folder):
    return json.loads((folder / "generation_config.json").read_bytes())["eos_token_id"]


def test_a_commit_that_takes_a_token_mend_away_is_noticed(repositories):
    published = folder_with_a_wrong_stop(repositories.publish("acme/f/x").parent)
    folder = repositories.download("acme/f")
    fix("acme/f", relink=True)
    assert (status("acme/f"), stops(folder) != 0) == ("in effect", True)
    folder_with_a_wrong_stop(published, temperature=0.5)
    newer = repositories.download("acme/f")
    assert (stops(newer), read_template(newer)) == (0, read_template(folder))
    assert [status("acme/f"), check("acme/f").mend_status.name] == ["lost"] * 2
    assert fix("acme/f")[0].mend_status.name == "lost"
    follow(inspect("acme/f")[0].mend_status.next_step)
    assert (status("acme/f"), stops(newer)) == ("in effect", stops(folder))


def test_a_cached_model_is_not_sent_to_set_which_refuses_it(repositories):
    published = folder_with_a_wrong_stop(repositories.publish("acme/f/x").parent)
    repositories.download("acme/f")
    fix("acme/f", relink=True)
    folder_with_a_wrong_stop(published, temperature=0.5)
    repositories.download("acme/f")
    (result,) = fix("acme/f", relink=True, ignore=["tokenizer", "turn-end", "stop-ids"])
    notes = " ".join(result.notes)
    assert "no longer holds" in notes
    assert "sharp-gguf set" not in notes


def test_a_download_over_one_file_of_ones_own_folder_is_noticed(here):
    fix(folder := folder_with_a_wrong_stop(here / "f"))
    (folder / "generation_config.json").write_text('{"eos_token_id": 0, "top_k": 3}')
    assert status(folder) == "lost"
    follow(inspect(folder)[0].mend_status.next_step)
    assert (status(folder), stops(folder) != 0) == ("in effect", True)


@pytest.mark.parametrize(
    ("section", "key", "is_overridden"),
    [
        ("operation", "llm.prediction.promptTemplate", True),
        ("load", "llm.load.promptTemplate", True),
        ("load", "llm.load.contextLength", False),
    ],
)
def test_a_template_that_lm_studio_has_saved_hides_ours(home, section, key, is_overridden):
    model = small_model(home / ".lmstudio/models/acme/m/m.gguf")
    saved = home / ".lmstudio/.internal/user-concrete-model-default-config/acme/m/m.gguf.json"
    saved.parent.mkdir(parents=True)

    def save(template):
        value = {"type": "jinja", "jinjaPromptTemplate": {"template": template}}
        saved.write_text(json.dumps({section: {"fields": [{"key": key, "value": value}]}}))

    save(stock())
    warnings = patch(model, in_place=True).warnings
    assert any(str(saved) in warning for warning in warnings) == is_overridden
    assert status("acme/m/m.gguf") == ("overridden" if is_overridden else "in effect")
    save(stored_template(model).decode())
    assert status("acme/m/m.gguf") == "in effect"


def test_restoring_an_unchanged_quant_speaks_of_that_quant_alone(gguf, repositories):
    small_model(repositories.publish("acme/m/m-Q4_0.gguf"), "standard")
    repositories.download("acme/m")
    patch("acme/m:Q8_0", relink=True)
    said = run("restore", "acme/m:Q4_0").out
    assert ("m-Q4_0.gguf has no undo record" in said, "no installed model" in said) == (True, False)
    assert status("acme/m:Q8_0") == "in effect"


def test_a_changed_model_that_has_lost_its_record_is_reported(gguf, home, repositories):
    original = gguf.read_bytes()
    patch(gguf, relink=True)
    shutil.rmtree(gguf.parents[2] / ".sharp")
    patch(in_lm_studio := small_model(home / ".lmstudio/models/a.gguf"), in_place=True)
    Path(f"{in_lm_studio}.sharp-undo").unlink()
    assert [done.status for done in restore(installed=True)] == ["skipped"] * 2
    (named,) = restore("acme/m")
    assert named.status == "failed"
    assert named.error.advice.endswith("hf download acme/m m-Q8_0.gguf --force-download")
    repositories.download("acme/m", force_download=True)
    assert gguf.read_bytes() == original


@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_changed_blob_that_has_lost_its_link_is_restored(repositories, form):
    published = repositories.publish("acme/m/m.gguf")
    if form == "gguf":
        small_model(published)
    else:
        model_folder(published.parent, {"chat_template.jinja": stock()})
    snapshot = repositories.download("acme/m")
    patch("acme/m", relink=True)
    shutil.rmtree(snapshot)
    assert [done.status for done in restore(installed=True)] == ["restored"]
    for blob in (snapshot.parents[1] / "blobs").iterdir():
        assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name
    assert restore(installed=True) == []


@pytest.mark.parametrize("has_links", [True, False])
def test_the_note_says_how_far_a_relink_reaches(gguf, repositories, here, has_links):
    repositories.publish("acme/m/README.md").write_text("News.")
    newer = repositories.download("acme/m") / gguf.name
    for link in () if has_links else (gguf, newer):
        data = link.read_bytes()
        link.unlink()
        link.write_bytes(data)
    (note,) = patch(newer, relink=True).notes
    assert ("every snapshot" in note) == (b"Sharp" in stored_template(gguf)) == has_links
    copied = repositories.download("acme/m", local_dir=here / "copy") / gguf.name
    assert ("--local-dir` copies" in note, b"Sharp" in stored_template(copied)) == (True, True)


@pytest.mark.parametrize("name", ["acme/m", "acme/f"])
def test_the_dry_run_of_a_move_from_0_4_0_shows_both_steps_as_they_are_then_taken(home, name):
    unpacked("0.4.0", "relinked", cache())
    before = tree(cache())
    (planned,) = run("patch", name, "--relink", "--dry-run", "--json").files
    assert tree(cache()) == before
    undoing, change = planned["plan"]["files"]
    assert ("/snapshots/" in undoing["path"], "/blobs/" in change["path"]) == (True, True)
    patch(name, relink=True)
    assert os.path.getsize(change["path"]) == change["size_bytes"]
    assert b"Sharp" in Path(change["path"]).read_bytes()


@pytest.mark.parametrize("name", ["acme/m", "acme/f"])
@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(5, "Input/output error")], ids=repr)
def test_a_move_from_0_4_0_that_is_stopped_says_so_and_keeps_the_choices(home, here, name, stop):
    """It is stopped at each rename and each sync in turn."""
    published = unpacked("0.4.0", "published", here / "published")
    states = set()
    for count in range(100):
        shutil.rmtree(cache(), ignore_errors=True)
        unpacked("0.4.0", "relinked", cache())
        before, said = read_template(name), None
        with pytest.MonkeyPatch.context() as patcher:
            calls = iter(range(count))
            for operation in ("replace", "fsync"):
                patcher.setattr(os, operation, failing_after(calls, getattr(os, operation), stop))
            try:
                patch(name, relink=True)
            except SharpError as error:
                said = error.state
            except KeyboardInterrupt as interruption:
                said = " ".join(getattr(interruption, "__notes__", [UNCHANGED]))
        if said is None:
            break
        assert said != UNCHANGED or read_template(name) == before, count
        states.add(status(name))
        again = fix(name, relink=True)[0] if isinstance(stop, OSError) else patch(name, relink=True)
        held = again.template
        assert (held.kind, held.profile, held.terse_default) == ("sharp", "standard", False), count
        assert status(name) == "in effect", count
        restore(installed=True)
        assert tree(cache()) == published, count
    assert {"outdated", "lost"} <= states <= {"outdated", "lost", "in effect"}


def failing_after(calls, real, stop):
    def call(*arguments):
        if next(calls, None) is None:
            raise type(stop)(*stop.args)
        return real(*arguments)

    return call


def test_an_error_in_a_later_step_of_a_restore_does_not_say_that_nothing_was_changed(
    gguf, monkeypatch
):
    original, file = gguf.read_bytes(), fix(gguf)[0].output
    patch(gguf, relink=True)
    real = os.open

    def refusing_that_folder(path, *arguments):
        if Path(path).parent == file.parent:
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments)

    monkeypatch.setattr(os, "open", refusing_that_folder)
    (done,) = restore(gguf)
    assert (done.status, gguf.read_bytes()) == ("failed", original)
    assert "restored already" in done.error.state


def test_a_connection_that_drops_during_create_may_have_made_the_model(new, model, monkeypatch):
    def dropping(request):
        answer = new(request)
        if request.path == "/api/create":
            request.connection.shutdown(2)
        return answer

    with serving(dropping) as url:
        monkeypatch.setenv("OLLAMA_HOST", url)
        with pytest.raises(StorageError) as caught:
            patch(model, "ollama://new")
    assert list(new.models) == ["new:latest"]
    assert "may have created new:latest" in caught.value.state


@pytest.mark.parametrize(
    ("files", "config", "expected"),
    [
        ({}, {}, "in effect"),
        ({"tokenizer_config.json": {"chat_template_type": "custom"}}, {}, "overridden"),
        ({"tekken.json": "{}"}, {}, "overridden"),
        ({"tekken.json": "{}"}, {"quantization": {"bits": 4}}, "in effect"),
    ],
    ids=["plain", "mlx-lm runs code", "vLLM runs code", "vLLM cannot load it"],
)
def test_a_folder_whose_runtime_uses_no_template_is_not_in_effect(here, files, config, expected):
    files = {"chat_template.jinja": stock(), **files}
    folder = model_folder(here / "m", files, {"model_type": "lfm2", **config})
    assert [fix(folder)[0].mend_status.name, status(folder)] == [expected] * 2


@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_model_that_was_published_with_our_template_has_lost_no_record(
    repositories, tmp_path, form
):
    published = repositories.publish("acme/m/m.gguf")
    patch(small_model(tmp_path / "stock.gguf"), tmp_path / "sharp.gguf")
    if form == "gguf":
        shutil.copy(tmp_path / "sharp.gguf", published)
    else:
        ours = stored_template(tmp_path / "sharp.gguf").decode()
        model_folder(published.parent, {"chat_template.jinja": ours})
    repositories.download("acme/m")
    (result,) = restore("acme/m")
    assert result.error.cause == "is as it was published, so there is nothing to restore"
    assert not result.error.advice


@pytest.mark.parametrize("change", [batch, fix])
def test_a_refusal_for_all_tells_of_a_stopped_split_that_was_taken_back(home, change):
    folder = home / ".lmstudio/models"
    stopped = small_model(folder / "a.gguf")
    original = stopped.read_bytes()
    small_model(folder / "b.gguf")
    long_template = home / "long.jinja"
    long_template.write_text(stock() + "{#" + " " * 9000 + "#}")
    run("patch", stopped, "--in-place", "--split", "--force", "--template", long_template)
    (folder / "a-00001-of-00002.gguf").unlink()  # the first shard is the last thing to be written
    with pytest.raises(SharpError, match="did not accept") as refusal:
        change(installed=True, confirm=lambda _: False)
    assert stopped.read_bytes() == original
    assert "--split that was stopped has been taken back" in refusal.value.state
