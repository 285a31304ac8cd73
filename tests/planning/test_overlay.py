"""`--overlay`: each mend's exact text in transformers, and what must hold around it."""

import hashlib
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from sharp_gguf import (
    RefusedError,
    TemplateOptions,
    UnsupportedError,
    UsageError,
    batch,
    check,
    export,
    inspect,
    patch,
    read_template,
    render,
    restore,
)
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.rules import RULES
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.families.known import identify
from sharp_gguf.jinja import bundled
from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, result, say, text_part, user
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.passes import Overlay
from sharp_gguf.planning import custom_templates
from sharp_gguf.planning.edits import BuiltTemplate, decision_for
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.stores.opening import open_model
from tests.support.engines import in_transformers, outcomes
from tests.support.files import KEY, lfm, model_folder, overlaid, small_model, snapshot, split_set
from tests.support.program import run
from tests.support.stock import stock, stock_path

OVERLAY = TemplateOptions(overlay=True)
KIND, BRIEF = say("system", "Be kind."), say("system", "Be brief.")
ONE, TWO = call("weather", {"city": "Oslo"}), call("weather", {"city": "Rome"}, 2)
IMAGE = {"type": "image", "image": "data:;base64,AAAA"}
SOUND = {"type": "input_audio", "input_audio": {"data": "AAAA"}}


def prompt(text, *messages, **kwargs):
    return in_transformers(text, chat(*messages, **kwargs).context())


@pytest.fixture
def qwen(here):
    return small_model(here / "qwen.gguf", "qwen3_5_think", "qwen35")


@pytest.mark.parametrize(
    ("name", "sent", "meant"),
    [
        ("qwen3", [say("developer", "Be kind."), user()], [KIND, user()]),
        ("qwen3_5_think", [KIND, BRIEF, user()], [say("system", "Be kind.\n\nBe brief."), user()]),
        (
            "qwen3_5_think",
            [user(), assistant("a"), BRIEF, user()],
            [user(), assistant("a"), user("Be brief."), user()],
        ),
        (
            "gemma3",
            [KIND, user(), assistant("a"), BRIEF, user()],
            [KIND, user(), assistant("a"), user("Be brief.\n\nHi")],
        ),
        (
            "gemma",
            [KIND, say("developer", "Be brief."), user()],
            [user("Be kind.\n\nBe brief.\n\nHi")],
        ),
        (
            "gemma3",
            [user("a"), user([IMAGE, text_part("b")])],
            [user([text_part("a"), IMAGE, text_part("b")])],
        ),
        ("llama3", [user(), assistant(None), user()], [user(), assistant(""), user()]),
        (
            "llama3",
            [user([text_part("a"), SOUND, {"type": "input_text", "text": "b"}])],
            [user("a\n[attachment omitted]\nb")],
        ),
        (
            "gemma3",
            [user([{"type": "input_text", "text": "a"}, IMAGE])],
            [user([text_part("a"), IMAGE])],
        ),
        (
            "qwen3_5_think",
            [user([SOUND, IMAGE])],
            [user([text_part("[attachment omitted]"), IMAGE])],
        ),
        ("smolvlm", [user("a")], [user([text_part("a")])]),
        (
            "llama3_1",
            [user(), assistant("a", tool_calls=[]), user()],
            [user(), assistant("a"), user()],
        ),
        (
            "llama3_1",
            [user(), assistant("", ONE, TWO), result("warm", number=2), result("cold")],
            [
                user(),
                assistant("", ONE),
                result("cold"),
                assistant("", TWO),
                result("warm", number=2),
            ],
        ),
        (
            "glm5",
            [user(), assistant("", ONE), result([text_part("a")])],
            [user(), assistant("", ONE), result("a")],
        ),
        (
            "llama3_1",
            [user(), assistant("", ONE), result([{"rows": 1}])],
            [user(), assistant("", ONE), result([{"rows": 1}])],
        ),
    ],
    ids=range(15),
)
@pytest.mark.sampled(every=8)
def test_a_mend_gives_what_the_vendor_gives_for_the_request_that_was_meant(name, sent, meant):
    assert prompt(overlaid(name), *sent, terse=False) == prompt(stock(name), *meant)


STRICT = """{{ tools | tojson if tools }}{% for m in messages %}
{{ raise_exception('No.') if m.role == 'user' and not loop.first and loop.previtem.role == 'tool' }}
<{{ m.role }}>{{ m.content.split('</think>', 1)[-1] }}
{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor %}
{% endfor %}<assistant>"""


def test_the_rarer_mends_of_a_tool_loop_and_of_a_mention(here):
    Path("strict.jinja").write_text(STRICT)
    text = export(template=TemplateOptions(source="strict.jinja", overlay=True, terse=False)).text
    sent = [user(), assistant("a</think>b", ONE, reasoning_content="Hm."), result("4"), user()]
    assert "".join(prompt(text, *sent).split()) == (
        '<user>Hi<assistant>a</think>bweather{"city":"Oslo"}<tool>4<assistant><user>Hi<assistant>'
    )


def test_a_late_system_message_leaves_the_earlier_prompt_as_it_was():
    text, start = overlaid("gptoss"), [KIND, user(), assistant("a"), user("b")]
    assert prompt(text, *start, assistant("c"), BRIEF, user()).startswith(prompt(text, *start))


@pytest.mark.parametrize("tools", [None, [WEATHER_TOOL]])
def test_terseness_follows_the_callers_system_text_or_the_vendors(tools):
    text, default = (
        overlaid("qwen2_5", terse_prompt="Short."),
        "You are Qwen, created by Alibaba Cloud.",
    )
    assert prompt(text, KIND, user(), tools=tools) == prompt(
        stock("qwen2_5"), say("system", "Be kind.\n\nShort."), user(), tools=tools
    )
    bare = prompt(stock("qwen2_5"), user(), tools=tools)
    assert default in bare
    assert prompt(text, user(), tools=tools) == bare.replace(
        "assistant.", "assistant.\n\nShort.", 1
    )
    assert prompt(text, user(), tools=tools, terse=False) == bare
    assert prompt(overlaid("qwen2_5", terse=False), user(), tools=tools) == bare
    assert "Put the answer first" in prompt(overlaid("qwen2_5", terse=False), user(), terse=True)


DEFAULTING = (
    "{% if messages[0].role != 'system' %}[system]DEFAULT{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
)


@pytest.mark.parametrize(
    ("default", "kwargs", "expected"),
    [
        ("I am {{ bot or 'Bob' }}", {}, "[system]I am Bob\n\nShort.[user]Hi"),
        ("I am {{ bot or 'Bob' }}", {"bot": "Al"}, "[system]I am Al[user]Short.\n\nHi"),
    ],
)
def test_a_default_that_depends_on_a_kwarg_survives(here, default, kwargs, expected):
    Path("t.jinja").write_text(DEFAULTING.replace("DEFAULT", default))
    text = export(
        template=TemplateOptions(source="t.jinja", overlay=True, terse_prompt="Short.")
    ).text
    assert prompt(text, user(), **kwargs) == expected


def test_a_default_with_the_date_in_it_survives_with_a_warning(here):
    base = DEFAULTING.replace("DEFAULT", "It is {{ strftime_now('%Y-%m-%d') }}")
    Path("t.jinja").write_text(base)
    made = export(template=TemplateOptions(source="t.jinja", overlay=True, terse_prompt="Short."))
    assert prompt(made.text, user()) == prompt(base, user("Short.\n\nHi"))
    assert "before the user's text" in " ".join(made.warnings)
    off = export(template=TemplateOptions(source="t.jinja", overlay=True, terse=False))
    assert "before the user's text" not in " ".join(off.warnings)


@pytest.mark.parametrize("name", ["qwen2_5", "gemma", "think"])
@pytest.mark.sampled(every=2)
def test_system_is_for_a_request_that_has_none(here, name):
    model = small_model(here / "m.gguf", name, "lfm2" if name == "think" else "llama")
    patch(
        model,
        in_place=True,
        template=TemplateOptions(overlay=True, system="Be Dutch.", terse_prompt="Short."),
    )
    assert "Be Dutch.\n\nShort." in render(model, [user()]).text
    assert "Be Dutch." in render(model, [user()], {"terse": False}).text
    assert "Dutch" not in render(model, [KIND, user()]).text
    failed = {one.id for one in check(model).findings if not one.passed}
    assert failed - {"string-arguments", "role-order"} <= {
        "turn-end",
        "control-tokens",
    }  # the vocabulary is not Gemma's


def test_fields_that_no_mend_touches_arrive_as_they_came(here):
    base = "{% for m in messages %}{{ m.content + '' }}{{ m | tojson }}\n{% endfor %}"
    Path("t.jinja").write_text(base)
    text = export(template=TemplateOptions(source="t.jinja", overlay=True, terse=False)).text
    turn = {"x": [1], **assistant(None, ONE, reasoning_content="Hm.", items=2, name="bot")}
    assert prompt(text, user(), turn) == prompt(base, user(), turn | {"content": ""})


def test_patch_inspect_overlay_again_and_restore(qwen, here):
    original, base = snapshot(here), stock("qwen3_5_think").encode()
    with pytest.raises(UnsupportedError, match="sharp-gguf fix"):
        patch(qwen, in_place=True)
    assert (
        "all of the model is copied"
        in run("patch", qwen, "--in-place", "--overlay", "--dry-run").out
    )
    first = patch(qwen, in_place=True, template=OVERLAY)
    assert (first.mended, first.unmended) == (
        (
            *("developer", "late-system", "two-systems", "attachments", "reasoning-field"),
            *("role-order", "result-pairing", "odd-arguments", "engines"),
        ),
        {},
    )
    assert read_template(qwen).partition(b"\n")[2] == base
    (found,) = run("inspect", qwen, "--json").files
    expected = {"kind": "overlay", "terse_default": True, "mends": list(first.mended)}
    assert (
        found["template"].items()
        >= (expected | {"base_sha256": hashlib.sha256(base).hexdigest()}).items()
    )
    assert patch(qwen, in_place=True, template=OVERLAY).status == "unchanged"

    other = TemplateOptions(
        overlay=True, terse=False, system="Be kind. " * 100, pins={"enable_thinking": False}
    )
    second = patch(qwen, in_place=True, template=other)
    assert [change.action for change in second.plan.work] == ["overwrite"]
    assert read_template(qwen).count(b"sharp-gguf overlay") == 1
    assert (second.template.terse_default, second.template.base_sha256) == (
        False,
        first.template.base_sha256,
    )
    assert render(qwen, [user()]).text.endswith("<think>\n\n</think>\n\n")
    assert patch(qwen, in_place=True, template=OVERLAY).status == "unchanged"
    restore(qwen)
    assert snapshot(here) == original


def test_the_command_that_check_and_inspect_name_does_mend(here):
    model = small_model(here / "it's a model.gguf", "qwen3_5_think", "qwen35")
    report = check(model.name)
    late = next(one for one in report.findings if one.id == "late-system")
    assert late.mendable
    assert late.advice.endswith("Or have the client send it as part of a user message.")
    assert inspect(model.name)[0].next_step.endswith(report.next_step)
    assert "mended            developer, late-system" in run(*shlex.split(report.next_step)[1:]).out
    assert check(model, strict=True).passed


def test_what_is_not_mended_is_said_with_the_reason(here):
    done = patch(small_model(here / "m", "deepseekv3", "deepseek2"), "o", template=OVERLAY)
    assert done.unmended == {
        "think-mention": "no mend makes this template render "
        'the test request "an earlier answer that mentions </think>" correctly'
    }


@pytest.mark.parametrize(
    ("cure", "reason"),
    [
        (mends.SHIELD, "no mend makes this template render"),
        (mends.DEVELOPER("first"), "would change the prompt for"),
    ],
)
def test_a_mend_that_does_not_help_or_does_harm_is_left_out(here, monkeypatch, cure, reason):
    def judge(_):
        yield Probe("lost", chat(say("developer", "Text-one"), user()), [cure])
        yield Probe("whole", chat(say("developer", "no mark"), user()))

    monkeypatch.setattr(
        "sharp_gguf.checks.rules.RULES",
        [one._replace(judge=judge) if one.id == "developer" else one for one in RULES],
    )
    done = patch(small_model(here / "m", "qwen3", "qwen3"), "o", template=OVERLAY)
    assert reason in done.unmended["developer"]
    assert "result-pairing" in done.mended
    assert "Text-one" not in render("o", [say("developer", "Text-one"), user()]).text


def test_a_made_up_mend_by_the_recipe_in_the_design_page(here, monkeypatch):
    unnamed = mends.Mend("unnamed")
    source = """{%- for m in sharp.turns -%}
        {{- sharp_edit(loop.index0, {"name": none}) if m.name and m.role == "user" else "" -}}
    {%- endfor -%}"""
    probe = Probe("a name", chat(user("Text-one") | {"name": "ann"}), [unnamed])
    rule = Rule(
        "names", "takes a name", "a name {fails}", "warning", "", "", lambda _: [probe], [unnamed]
    )
    real = bundled.source
    monkeypatch.setattr(bundled, "source", lambda name: source if "unnamed" in name else real(name))
    monkeypatch.setattr(mends, "ORDER", [*mends.ORDER, unnamed])
    monkeypatch.setattr("sharp_gguf.checks.rules.RULES", [*RULES, rule])
    base = (
        "{% for m in messages %}"
        "{{ raise_exception('No.') if m.name and m.role == 'user' }}{% endfor %}" + stock("qwen3")
    )
    model = small_model(here / "m", base.encode(), "qwen3")
    assert next(one.mendable for one in check(model).findings if one.id == "names")
    assert "names" in patch(model, "o", template=OVERLAY).mended
    assert "Text-one" in render("o", probe.chat.request()).text


def test_an_unknown_mend_or_argument_is_an_error():
    with pytest.raises(ValueError, match="takes no argument"):
        mends.LATE("assistant", "first")
    with pytest.raises(ValueError, match="no such mend"):
        Overlay([mends.Mend("assistant-first")]).statements(())


def test_a_rule_names_the_mends_that_its_probes_try():
    names = ("qwen3_8", "smolvlm", "deepseekv3", "lfm2")
    subjects = [TemplateCache().load(stock(name)) for name in names]
    for rule in RULES:
        tried = set()
        for subject in (one.trial(runtime) for one in subjects for runtime in RUNTIMES):
            with suppress(DoesNotApply):
                cures = [cure for one in rule.items(subject) for cure in getattr(one, "mends", ())]
                tried |= {
                    one.name for cure in cures for one in (cure if type(cure) is tuple else [cure])
                }
        unused = {"python-calls"} if rule.id == "tool-turns" else set()  # LFM2 has tools
        assert tried | unused == {one.name for one in rule.mends}, rule.id


@pytest.mark.parametrize(
    "name", ["gemma3", "gemma4_v7", "gptoss", "mistral_v3", "deepseekv3", "glm5_3"]
)
@pytest.mark.sampled(every=3)
def test_check_promises_what_patch_then_mends(name):
    promised = {one.id for one in check(stock_path(name)).findings if one.mendable}
    mended = set(identify(overlaid(name, terse=False).encode()).mends)
    assert promised <= mended <= promised | {"null-content", "reasoning-field"}  # for other hosts


@pytest.mark.parametrize("name", ["gemma3", "phi3", "llama3"])
def test_the_overlay_holds_no_word_that_runtimes_search_for(name):
    text = overlaid(name, system="Use tools, and do some thinking about the image.")
    for word in ("tools", "tool_call", "image", "thinking"):
        assert (word in text) == (word in stock(name))


@pytest.mark.parametrize("architecture", ["qwen3", "lfm2"])
def test_overlay_never_discards_a_strangers_template(here, architecture):
    model = small_model(here / "m.gguf", "qwen3", architecture)
    with pytest.raises(RefusedError, match="--profile would replace it"):
        patch(model, in_place=True, template=TemplateOptions(overlay=True, profile="think"))
    patch(model, in_place=True, template=OVERLAY)
    assert read_template(model).decode().endswith(stock("qwen3"))


def test_a_second_overlay_keeps_each_earlier_choice(qwen):
    first = TemplateOptions(overlay=True, terse=False, terse_prompt="Short.", system="Be kind.")
    assert patch(qwen, in_place=True, template=first).warnings == ()
    assert patch(qwen, in_place=True, template=OVERLAY).status == "unchanged"
    patch(qwen, in_place=True, template=TemplateOptions(terse=True))
    assert "Be kind.\n\nShort." in render(qwen, [user()]).text


def test_the_first_editions_own_wording_is_not_taken_for_the_users(here):
    model = Path(shutil.copy(Path(__file__).parents[1] / "storage/data/v1/model.bin", here))
    before = render(model, [user()]).text
    assert "--terse-prompt" not in run("patch", model, "--in-place", "--dry-run").err
    run("fix", model)
    assert (inspect(model)[0].template.edition, render(model, [user()]).text) == (4, before)


def test_an_overlay_of_a_later_version_is_refused(here):
    later = overlaid("qwen3").replace("overlay 1:", "overlay 7:")
    with pytest.raises(RefusedError, match="version 7, from a later release"):
        patch(small_model(here / "m", later.encode(), "qwen3"), in_place=True, template=OVERLAY)


def test_a_first_overlay_leaves_2_kib_of_padding_wherever_a_block_ends(here):
    for size_bytes in range(4000, 8200, 500):
        wanted = BuiltTemplate("{# a #}".ljust(size_bytes - 12) + "{{ 1 }}{##}", mended=())
        model = open_model(lfm(b"{{ 1 }}").write(here / "m"))
        assert (
            len(decision_for(model, wanted, None, pad=True).slots[KEY])
            >= len(wanted.default) + 2048
        )


def test_a_diff_shows_an_overlay_as_one_short_line(here):
    Path("t.jinja").write_text(overlaid("qwen3"), "utf-8")
    assert len(run("inspect", stock_path("qwen3"), "--diff", "t.jinja").out) < 1000


def test_a_template_that_needs_no_mend_is_left_unchanged_without_terseness(here):
    mended = overlaid("qwen3_5_think", terse=False)
    sound = mended.replace("sharp-gguf overlay", "vendor").replace("terse", "t")
    model = small_model(here / "m.gguf", sound.encode(), "qwen3")
    done = patch(model, in_place=True, template=TemplateOptions(overlay=True, terse=False))
    assert (done.status, "needs no mend" in done.warnings[0]) == ("unchanged", True)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "has no chat template"),
        (b"{% if %}", "syntax error"),
        (b"{{ text }}", "not for chat"),
        (b"\xff{{ messages }}", "not UTF-8"),
    ],
)
def test_a_template_that_cannot_take_one_is_refused(here, template, reason):
    small_model(here / "m.gguf", template, "llama")
    before = snapshot(here)
    assert reason in run("patch", "m.gguf", "--in-place", "--overlay", code=1).err
    assert snapshot(here) == before


def test_a_batch_of_every_kind_chooses_once_for_each_template(here, monkeypatch):
    for name in "abc":
        small_model(here / f"{name}.gguf", "qwen3", "qwen3")
    own = {KEY: stock("qwen3").encode(), f"{KEY}.tool_use": stock("llama3_1").encode()}
    lfm(None, "llama").having(own).write(here / "d.gguf")
    model_folder(
        here / "e",
        {"tokenizer_config.json": {"chat_template": stock("qwen3")}},
        {"model_type": "qwen3"},
    )
    split_set(here / "f")
    original, chosen, real = snapshot(here), [], custom_templates.overlaid
    assert [one.status for one in batch(here, in_place=True, dry_run=True)].count("skipped") == 5
    monkeypatch.setattr(
        custom_templates,
        "overlaid",
        lambda base, *a, **k: chosen.append(base.program.text) or real(base, *a, **k),
    )
    assert [one.template.kind for one in batch(here, in_place=True, template=OVERLAY)] == [
        "overlay"
    ] * 5 + ["sharp"]
    assert chosen == [
        stock("qwen3"),
        stock("llama3_1"),
        stock("qwen3"),
    ]  # a folder has other runtimes
    sent = {"messages": [user(), assistant("a", tool_calls=[]), user()], "tools": [WEATHER_TOOL]}
    assert "Environment: ipython" in render("d.gguf", sent).text
    said = AutoTokenizer.from_pretrained("e").apply_chat_template(
        [say("developer", "Be kind."), user()], tokenize=False
    )
    assert said.startswith("<|im_start|>system\nBe kind.\n\nPut the answer first")
    restore(here)
    assert snapshot(here) == original


def test_it_goes_on_a_given_template_and_needs_one_in_export(qwen):
    patch(qwen, "o.gguf", template=TemplateOptions(source=stock_path("qwen3"), overlay=True))
    assert outcomes(read_template("o.gguf").decode()) == outcomes(overlaid("qwen3"))
    with pytest.raises(UsageError, match="--template"):
        export(template=OVERLAY)


@pytest.mark.parametrize("sample", ["overlay-v1", *(f"overlay-v1-revision-{n}" for n in "23456")])
def test_an_overlay_of_version_1_is_still_known_and_taken_off(here, sample):
    """The files in `data` stand for users' models. Never write them again."""
    shutil.copy(Path(__file__).parent / "data" / sample / "model.bin", here)
    base = b"{% for m in messages %}{{ '<' + m.role + '>' + m.content }}{% endfor %}<assistant>"
    found = inspect("model.bin")[0].template
    assert (found.kind, found.edition, found.terse_default) == ("overlay", 1, False)
    assert found.is_outdated == (not sample.endswith("6"))
    assert (found.mends[0], found.base_sha256) == ("developer", hashlib.sha256(base).hexdigest())
    assert (
        render("model.bin", [user([text_part("a")])]).text == "<system>Be kind.<user>a<assistant>"
    )
    patch("model.bin", in_place=True, template=OVERLAY)
    assert read_template("model.bin").endswith(b"%}\n" + base)
    assert read_template("model.bin").count(b"sharp-gguf overlay") == 1


def test_a_baked_value_that_would_change_the_parser_is_refused(qwen):
    with pytest.raises(RefusedError, match="from Qwen3-Coder to GPT-OSS"):
        patch(qwen, "o", template=TemplateOptions(overlay=True, pins={"a": "<|channel|>"}))
