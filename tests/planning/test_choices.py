"""Choices stay, each can be taken back, none is ignored, and each is shown."""

import random
import shlex
import shutil
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest

from sharp_gguf import (
    RefusedError,
    TemplateOptions,
    batch,
    check,
    export,
    fix,
    inspect,
    patch,
    read_template,
    restore,
)
from sharp_gguf.cli import export as export_command
from sharp_gguf.cli.app import _app
from sharp_gguf.families.identity import describe_change
from sharp_gguf.jinja.chats import assistant, user
from sharp_gguf.phrases import our_command
from tests.support import engines
from tests.support.files import overlaid, small_model, snapshot
from tests.support.planted import FAULTS, vendors
from tests.support.program import run
from tests.support.stock import stock

MODELS = {"think": "lfm2", "qwen3": "qwen3"}
FRESH = {"terse": None, "wording": None, "system": None, "cache": False, "thinking": None}
FRESH |= {"mood": None}
STEPS = [
    # The options, and what they are to change.
    ({}, {}),
    ({"terse": True}, {"terse": True}),
    ({"terse": False}, {"terse": False}),
    ({"terse_prompt": "Be brief."}, {"wording": "Be brief."}),
    ({"drop": ["terse-prompt"]}, {"wording": None}),
    ({"system": "Be Dutch."}, {"system": "Be Dutch."}),
    ({"system": "Be Greek."}, {"system": "Be Greek."}),
    ({"drop": ["system"]}, {"system": None}),
    ({"keep_cache": True}, {"cache": True}),
    ({"keep_cache": False}, {"cache": False}),
    ({"pins": {"mood": 1}}, {"mood": "pinned mood=1"}),
    ({"pins": {"mood": True}}, {"mood": "pinned mood=true"}),
    ({"defaults": {"mood": 1}}, {"mood": "by default mood=1"}),
    ({"drop": ["mood"]}, {"mood": None}),
    ({"thinking": "auto"}, {"thinking": None}),
]
THINKING_STEPS = [({"thinking": level}, {"thinking": level}) for level in ("on", "off")]


def changed(model, **options):
    return patch(model, in_place=True, template=TemplateOptions(**options))


def observed(text):
    """What transformers' prompts show of each choice."""

    def prompt(*messages, **kwargs):
        return engines.as_transformers(text, **kwargs)({"messages": list(messages or [user()])})

    def first_of(words, within):
        return next((word for word in words if word in within), None)

    past = assistant("Yes.", reasoning_content="Pondered.", thinking="Pondered.")
    return {
        "terse": prompt() != prompt(terse=False),
        "wording": first_of(["Be brief."], prompt(terse=True)),
        "system": first_of(["Be Dutch.", "Be Greek."], prompt()),
        "cache": "Pondered." in prompt(user(), past, user("More?")),
        "is_off": prompt(enable_thinking=True).endswith("</think>\n\n"),
    }


def words_for(state):
    """What the description must hold for each choice that is made."""
    return {
        "terse on": state["terse"],
        'terseness prompt "Be brief."': state["wording"],
        "system prompt": state["system"],
        "cache kept": state["cache"],
        "thinking o": state["thinking"],
        "mood=": state["mood"],
    }


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(every=3, each="name")
def test_any_sequence_of_commands(here, name, seed):
    draw = random.Random(seed)
    model = small_model(here / "m.gguf", name, MODELS[name])
    original, state = snapshot(here), dict(FRESH)
    steps = STEPS + (THINKING_STEPS if name == "qwen3" else [])
    for options, change in draw.sample(steps, len(steps)):
        verb, before = draw.choice(["patch", "batch", "fix"]), dict(state)
        needs_the_flag = name == "qwen3" and (verb == "batch" or state["terse"] is None)
        template = TemplateOptions(overlay=needs_the_flag, **options)
        if verb == "fix":
            (result,) = fix(model, template=template)
        elif verb == "batch":
            (result,) = batch(model, in_place=True, template=template)
        else:
            result = patch(model, in_place=True, template=template)
        state |= change
        if state["terse"] is None:
            state["terse"] = verb != "fix"
        story = (verb, options, before)
        assert result.status == ("unchanged" if state == before else "patched"), story
        expected = {key: state[key] for key in ("terse", "wording", "system", "cache")}
        expected["is_off"] = state["thinking"] == "off"
        assert observed(read_template(model).decode()) == expected, story
        said = str(inspect(model)[0].template)
        for words, is_chosen in words_for(state).items():
            assert (words in said) == bool(is_chosen), story
        assert all(state[key] in said for key in ("system", "mood") if state[key]), story
        shown = describe_change(result.previous, result.template)
        assert shown.endswith(f" -> {said}") == (state != before), story
    exported = export(template=TemplateOptions(source=model, overlay=True)).text
    assert observed(exported) == expected
    restore(model)
    assert snapshot(here) == original


def test_every_option_is_spelt_as_the_command_line_reads_it(here, monkeypatch):
    for name in ("wording", "system"):
        Path(name).write_text(f"The {name}.\n")
    everything = TemplateOptions(
        terse=False,
        terse_prompt="The wording.",
        system="The system.",
        files={"--terse-prompt": "wording", "--system": "system"},
        source="a b.jinja",
        defaults={"a": "it's"},
        pins={"b": [1, None]},
        portable=True,
        skip_checks=True,
        overlay=True,
        keep_cache=False,
        thinking="auto",
        runtime="vllm",
        ignore=["developer"],
        drop=["c"],
        readable=True,
    )
    the_rest = TemplateOptions(profile="early", terse=True, keep_cache=True)
    for field in fields(TemplateOptions):
        given = [getattr(options, field.name) for options in (everything, the_rest)]
        assert given != [getattr(TemplateOptions(), field.name)] * 2, field.name
    read, text = [], export()
    monkeypatch.setattr(
        export_command.library, "export", lambda *_, template, force: read.append(template) or text
    )
    for options in (everything, the_rest):
        words = shlex.split(our_command("export", *options.words()))[1:]
        _app(["export"])(words, standalone_mode=False)
    assert read == [everything, the_rest]


def test_a_change_is_shown_in_plain_words(here):
    small_model(here / "m.gguf", "qwen3_5_think", "qwen35")
    out = run("fix", "m.gguf", "--thinking", "off", "--no-llama-server").out
    count = len(inspect("m.gguf")[0].template.mends)
    assert f"the vendor's -> the vendor's with {count} mends; thinking off\n" in out


def test_thinking_and_a_system_prompt_go_together(here):
    changed(
        model := small_model(here / "m.gguf", "qwen3", "qwen3"), thinking="off", system="Be Dutch."
    )
    seen = observed(read_template(model).decode())
    assert (seen["system"], seen["is_off"], seen["terse"]) == ("Be Dutch.", True, False)
    changed(model, drop=["overlay", "all"])
    assert read_template(model).decode() == stock("qwen3")


def test_an_added_runtime_stays_until_it_is_dropped(here):
    fix(model := small_model(here / "m.gguf", "qwen3", "qwen3"), runtime="vllm")
    assert str(changed(model, terse=True).template).endswith("terse on; also for vllm")
    assert str(changed(model, drop=["runtime"]).template).endswith("mends; terse on")


@pytest.mark.parametrize(
    ("name", "architecture"), [("think", "lfm2"), ("qwen3_6", "qwen35"), ("qwen3_8", "qwen35")]
)
@pytest.mark.sampled(every=2)
def test_the_cache_is_not_said_to_be_kept_against_a_pin(here, name, architecture):
    model = small_model(here / "m.gguf", name, architecture)
    source = None if name == "think" else model
    changed(model, source=source, pins={"preserve_thinking": False})
    with pytest.raises(RefusedError, match="preserve_thinking=false") as refusal:
        changed(model, keep_cache=True)
    assert "--drop preserve_thinking" in refusal.value.advice
    assert "--keep-cache" not in str(check(model).rereads)
    changed(model, keep_cache=True, drop=["preserve_thinking"])
    assert observed(read_template(model).decode())["cache"]


def test_a_drop_of_nothing_is_told(model):
    assert "--drop sistem changes nothing" in changed(model, drop=["sistem"]).warnings[0]


@pytest.mark.parametrize(
    ("template", "choice", "name"),
    [("qwen3", {"thinking": "off"}, "thinking"), ("think", {"terse": True}, "terse")],
)
def test_a_drop_of_a_choice_with_its_own_option_names_that_option(here, template, choice, name):
    model = small_model(here / "m.gguf", template, MODELS[template])
    changed(model, **choice)
    (warning,) = changed(model, drop=[name]).warnings
    option = warning.partition(": use ")[2].removesuffix(" for that")
    assert (
        run("patch", model, "--in-place", *option.split(), "--json").files[0]["status"] == "patched"
    )


def test_a_chosen_template_stays_until_it_is_dropped(model):
    Path("mine.jinja").write_text("{# mine -#}" + stock(), "utf-8")
    assert str(changed(model, source="mine.jinja", system="Hi.").template).startswith(
        "that of mine"
    )
    assert "--drop template" in " ".join(changed(model, terse=True).warnings)
    assert b"{# mine" in read_template(model)
    said = str(changed(model, drop=["template"]).template)
    assert said == 'sharp (think, terse on); system prompt "Hi."'


def test_the_advice_for_an_odd_quant_drops_its_choices(here):
    for name in "abc":
        patch(small_model(here / f"m-{name}.gguf"), in_place=True)
    changed("m-c.gguf", system="Hi.")
    (odd,) = (file for file in run("check", ".", "--json").files if "m-c" in file["path"])
    (advice,) = (found["advice"] for found in odd["checks"] if found["id"] == "siblings")
    run(*shlex.split(advice)[1:])
    assert read_template("m-c.gguf") == read_template("m-a.gguf")


def test_a_stock_base_leaves_sharp_and_its_choices(model):
    changed(model, system="Hi.")
    assert fix(model, base=small_model(Path("base.gguf")))[0].status == "unchanged"


def test_a_base_undoes_no_token_mend(here):
    """The mend moves the old EOS to the last free key, so it could not be made a second time."""
    faulty = replace(FAULTS["tokenizer"](vendors()["plain"]), stops_too_at="<bos>")
    model, base = faulty.write(here / "m.gguf"), faulty.write(here / "base.gguf")
    assert "tokenizer" in fix(model)[0].mended
    assert "the base's EOS is not taken" in " ".join(fix(model, base=base)[0].warnings)
    assert inspect(model)[0].specials.eos == "<|im_end|>"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("line", [0, 1])
@pytest.mark.sampled(every=2)
def test_a_line_above_ours_is_an_edit(here, name, line):
    ours = engines.sharp() if name == "think" else overlaid(name, thinking="off")
    lines = ours.split("\n")
    lines.insert(line, '{%- set mine = "Mine" %}')
    model = small_model(here / "m.gguf", "\n".join(lines).encode(), MODELS[name])
    assert inspect(model)[0].template.kind == "edited"
    assert fix(model)[0].status == "failed"
    with pytest.raises(RefusedError, match="edited"):
        changed(model, overlay=True)
    after = fix(model, force=True)[0].template
    assert (after.kind, after.terse_default) == ("sharp" if name == "think" else "overlay", True)
    assert read_template(model).count(b"sharp-gguf overlay") == (name == "qwen3")
    assert b"Mine" not in read_template(model)


@pytest.mark.parametrize("sample", ["v1", "edition-2", "edition-3"])
@pytest.mark.parametrize(
    "edit", [(b"List of tools", b"List of TOOLS"), (b"im_start|>a", b"im_start|>A")]
)
def test_an_edit_of_an_earlier_edition_is_known(here, sample, edit):
    model = Path(
        shutil.copyfile(Path(__file__).parents[1] / "storage/data" / sample / "model.bin", "m")
    )
    assert (inspect(model)[0].template.kind, fix(model, dry_run=True)[0].status) == (
        "sharp",
        "planned",
    )
    model.write_bytes(model.read_bytes().replace(*edit, 1))
    assert (inspect(model)[0].template.kind, fix(model)[0].status) == ("edited", "failed")


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")
def test_batch_gives_sharp_to_every_installed_model_of_the_family(machine, new):
    before = snapshot(machine)
    assert "--yes" in run("batch", "--installed", code=2).err
    assert snapshot(machine) == before
    was_stock = [found.path for found in inspect(installed=True) if found.template.kind == "stock"]
    results = run("batch", "--installed", "--yes", "--json").files
    patched = {file["path"]: file["template"] for file in results if file["status"] == "patched"}
    assert (list(patched), len(patched) > 2) == (was_stock, True)
    assert {(made["kind"], made["terse_default"]) for made in patched.values()} == {("sharp", True)}
    again = run("batch", "--installed", "--json").files
    assert {file["status"] for file in again} == {"unchanged", "skipped"}


def test_an_overlay_whose_revision_is_no_integer_is_an_edit(here):
    label = '{# sharp-gguf overlay 1: {"mends": [], "terse": false, "revision": 1e999} #}'
    text = label + "{%set a=1%}\n" + stock("qwen3")
    model = small_model(here / "m.gguf", text.encode(), "qwen3")
    assert inspect(model)[0].template.kind == "edited"
