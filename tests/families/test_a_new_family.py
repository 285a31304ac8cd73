"""A made-up family is one value and one line, and every command then serves it."""

import pytest

from sharp_gguf import RefusedError, TemplateOptions, batch, check, export, inspect, patch, restore
from sharp_gguf.checks.rule import FamilyRules, Fault, Rule
from sharp_gguf.families import known
from sharp_gguf.families.family import Family, ModelTraits, ParserFault
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.text import Text
from tests.support.files import small_model

STOCK = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


def identify(text):
    found = banner.read(text)
    return found and found.title == "Finch" and Identity("sharp", profile="small", edition=1)


def silence(trial):
    if "chirp" not in trial.template.program.text:
        yield Fault("song", None, "chirp", "silence", None)


SONG = Rule("song", "it sings", "it is silent", "error", "it lacks a chirp.", "Add one.", silence)
FINCH = Family(
    name="Finch",
    edition=1,
    profiles=["small"],
    identify=identify,
    traits=lambda target, _: ModelTraits() if target.architecture == "finch" else None,
    choose_profile=lambda *_: Text("small"),
    template=lambda on: f"{banner.Banner('Finch', 1, on.profile, on.terse)}chirp{STOCK}",
    guard=lambda text: [ParserFault("it holds a cat")] * ("cat" in text),
    rules=lambda *_: FamilyRules("small", [SONG], (), {}, {}),
)


def test_every_command_serves_it(here, monkeypatch):
    monkeypatch.setattr(known, "FAMILIES", [*known.FAMILIES, FINCH])
    model = small_model(here / "finch.gguf", STOCK.encode(), "finch")
    small_model(here / "liquid.gguf")
    original = model.read_bytes()

    def songs():
        return [one.passed for one in check(model).findings if one.id == "song"]

    assert "to embed Sharp" in inspect(model)[0].next_step
    assert songs() == [False]
    assert [one.template.profile for one in batch(here, in_place=True)] == ["small", "think"]
    assert (songs(), inspect(model)[0].guard_problems) == ([True], ())
    assert "chirp" in export(template=TemplateOptions(profile="small")).text
    (here / "cat.jinja").write_text("cat" + STOCK)
    with pytest.raises(RefusedError, match="fails the check of Finch's parser: it holds a cat"):
        patch(model, in_place=True, template="cat.jinja")
    restore(model)
    assert model.read_bytes() == original
