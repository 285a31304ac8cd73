"""The first promise. The JSON files stand for users' programs. Never write them again."""

import json
import pydoc
from dataclasses import asdict, fields, replace
from pathlib import Path

import pytest

import sharp_gguf
from scripts import surface
from sharp_gguf import Finding, Inspection, check, inspect
from tests.support.stock import stock_path

RELEASES = {
    path.stem: json.loads(path.read_bytes()) for path in Path(__file__).parent.glob("*.json")
}
DISPUTED = {("Finding", "runtimes"): "mends", ("Inspection", "steps"): "next_step"}
"""Two releases gave one position to two fields. The value's type tells which is meant."""


def test_this_release_is_frozen_too():
    assert {"0.1.0", "0.2.0", "0.3.0", sharp_gguf.__version__} <= RELEASES.keys()


@pytest.mark.parametrize("release", sorted(RELEASES))
def test_no_name_field_or_argument_is_lost(release):
    today = surface.python_surface()
    for name, old in RELEASES[release]["python"].items():
        new = today[name]
        disputed = DISPUTED if release == "0.3.0" else {}
        positional = [disputed.get((name, word), word) for word in old["positional"]]
        assert new["positional"][: len(positional)] == positional, name
        for kind in ("keywords", "fields", "attributes", "bases"):
            assert set(old[kind]) <= set(new[kind]), (name, kind)
        for keyword, default in new["keywords"].items():
            before = old["keywords"].get(keyword)
            assert before in ("required", default) or (before is None and default != "required"), (
                keyword
            )


def test_no_command_or_flag_is_lost():
    today = surface.flags()
    for release, frozen in RELEASES.items():
        for command, flags in frozen["flags"].items():
            assert set(flags) <= set(today[command]), (release, command)


def test_no_exit_code_changes_and_no_json_key_is_lost():
    today = surface.runs(surface.LINES)
    for release, frozen in RELEASES.items():
        for line, old in frozen["runs"].items():
            assert today[line]["code"] == old["code"], (release, line)
            assert set(old["keys"]) <= set(today[line]["keys"]), (release, line)


def test_a_position_that_two_releases_gave_to_two_fields_serves_both(model):
    first = ("a", "b", (), "error", None)
    assert Finding(*first, frozenset(["null"])).mends == {"null"}
    later = Finding(*first, ("llama.cpp",), True)
    assert (later.mends, later.runtimes, later.mendable) == (frozenset(), ("llama.cpp",), True)
    (found,) = inspect(model)
    first = [getattr(found, field.name) for field in fields(found)][:17]
    assert Inspection(*first, "do this").next_step == "do this"
    assert Inspection(*first, found.steps).steps == found.steps
    assert asdict(found)["next_step"].startswith("to embed Sharp: sharp-gguf patch")
    assert replace(found, next_step="other").next_step == "other"


def test_a_finding_names_the_mends_that_answer_it():
    found = {finding.id: finding.mends for finding in check(stock_path("qwen3_5_think")).findings}
    assert (found["developer"], found["history"]) == (
        {f"developer {place}" for place in ("first", "second", "late")},
        set(),
    )


def test_help_shows_the_keywords():
    assert "ignore:" in pydoc.render_doc(check, renderer=pydoc.plaintext)
