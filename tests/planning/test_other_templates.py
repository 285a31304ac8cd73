"""`--template`, `--default` and `--pin`."""

import json
from pathlib import Path

import pytest

from sharp_gguf import (
    FormatError,
    RefusedError,
    TemplateOptions,
    UsageError,
    diff,
    inspect,
    patch,
    read_template,
)
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.chats import chat, user
from tests.support.engines import in_transformers, outcomes
from tests.support.files import KEY, lfm, model_folder, small_model, snapshot, stored_template
from tests.support.stock import ALL_NAMES, stock, stock_path

ECHO = "{% for m in messages %}\n{{ m.content }}é\n{% endfor %}\n"


@pytest.fixture
def other(here):
    return small_model(here / "other.gguf", b"{{ messages }}", "qwen3")


def embed(model, source, **options):
    if isinstance(source, str):
        Path("source.jinja").write_bytes(source.encode())
        source = "source.jinja"
    wanted = TemplateOptions(source=source, **options)
    return patch(model, "out.gguf", template=wanted, force=True)


@pytest.mark.parametrize("name", ALL_NAMES)
@pytest.mark.sampled(every=10)
def test_every_vendors_template_embeds_and_renders_as_its_source(other, name):
    options = TemplateOptions(source=stock_path(name))
    patch(other, "out.gguf", template=options)
    text = stock(name).replace("\r\n", "\n")
    assert stored_template("out.gguf").decode() == text
    patch(other, in_place=True, template=options)
    assert len(stored_template(other)) % 4096 == len(b"{{ messages }}")
    assert outcomes(stored_template(other).decode()) == outcomes(stock(name))
    assert read_template(other).decode() == text


def written(name, data):
    Path(name).write_bytes(data if isinstance(data, bytes) else json.dumps(data, indent=1).encode())
    return Path(name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: written("a.jinja", b"\xef\xbb\xbf" + ECHO.replace("\n", "\r\n").encode()),
        lambda: written("a.txt", ECHO.encode()),
        lambda: written("tokenizer_config.json", {"chat_template": ECHO}),
        lambda: written("a.json", b'\xef\xbb\xbf{\r\n"chat_template":%s}\r\n\r\n' % spelt(ECHO)),
        lambda: written("a.json", {"chat_template": [{"name": "default", "template": ECHO}]}),
        lambda: small_model(Path("no-suffix"), ECHO.encode()),
        lambda: model_folder(Path("folder"), {"chat_template.jinja": ECHO}),
    ],
)
def test_each_kind_of_source(other, make):
    assert stored_template(embed(other, make()).output).decode() == ECHO


def spelt(text):
    return json.dumps(text).encode()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jinja", ECHO.encode("utf-16"), "not UTF-8"),
        ("a.jinja", b"{\0{\0", "not UTF-8"),
        ("a.jinja", ECHO.encode("cp1252"), "byte 0xe9 at offset 39"),
        ("a.jinja", b"\xef\xbb\xbfcaf\xe9 x", "byte 0xe9 at offset 6"),
        ("a.jinja", b"<!doctype html>{{ messages }}", "HTML page"),
        ("a.json", b"{", "not valid JSON"),
        ("a.json", {}, "has no chat template"),
        ("a.json", {"chat_template": 1}, "neither a string nor a list"),
        ("a.json", {"chat_template": [{"name": "rag", "template": ECHO}]}, "only: rag"),
    ],
)
def test_a_source_that_cannot_be_read(other, name, data, cause):
    with pytest.raises(FormatError, match=cause) as caught:
        embed(other, written(name, data))
    assert caught.value.path == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "is empty"),
        ("a\n{% endif %}", r"(?s)syntax error on line 2.*\{% endif %\}"),
        ("Hello", "does not put a user's message in the prompt"),
        ("{{ 'a' * 10 ** 10 }}", "too much memory"),
        (ECHO, "fails the check of LFM2.5's parser"),
    ],
)
def test_a_failed_check_refuses_unless_checks_are_skipped(model, text, cause):
    with pytest.raises(RefusedError, match=cause):
        embed(model, text)
    assert not Path("out.gguf").exists()
    assert embed(model, text, skip_checks=True).warnings
    assert stored_template("out.gguf").decode() == text


@pytest.mark.parametrize(
    ("text", "options", "warning"),
    [
        (ECHO + "<|im_end|><|eot_id|>", {}, "lacks the template's control tokens <|eot_id|>"),
        (ECHO + "List of tools: [", {}, "parser changes from other to LFM2.5"),
        (ECHO + "{{ 1 }}\n\n", {}, "ends in a blank line"),
        (ECHO, {"pins": {"mood": 1}}, "never reads `mood`"),
        (ECHO, {"terse": False}, "never reads `terse`"),
        (ECHO + "{{ enable_thinking }}", {"defaults": {"enable_thinking": False}}, "use --pin"),
    ],
)
def test_warnings(other, text, options, warning):
    (found,) = embed(other, text, **options).warnings
    assert warning in found


def test_tool_use_gets_the_new_template_and_other_names_are_kept(here):
    model = lfm().having({f"{KEY}.tool_use": b"old", f"{KEY}.tts": b"kept"}).write(here / "m.gguf")
    assert "kept as they are: tts" in patch(model, "out.gguf", pad=False).warnings[0]
    assert stored_template("out.gguf", f"{KEY}.tool_use") == stored_template("out.gguf")
    assert inspect("out.gguf")[0].named_templates == ("tool_use", "tts")


def test_a_sources_own_tool_use_template_is_carried_over(other):
    named = [{"name": "tool_use", "template": ECHO + "!"}, {"name": "default", "template": ECHO}]
    embed(other, written("a.json", {"chat_template": named}))
    assert stored_template("out.gguf", f"{KEY}.tool_use").decode() == ECHO + "!"


def test_baking_into_a_models_own_template_again_and_again(here):
    model = small_model(here / "qwen.gguf", "qwen3", "qwen3")
    for value in (True, False):
        options = TemplateOptions(source=model, pins={"enable_thinking": value})
        patch(model, in_place=True, template=options)
    assert inspect(model)[0].template.baked.pins == {"enable_thinking": False}
    baked = outcomes(stored_template(model).decode(), enable_thinking=True)
    assert baked == outcomes(stock("qwen3"), enable_thinking=False) != outcomes(stock("qwen3"))


def test_no_terse_works_on_any_template_that_reads_terse(other):
    assert embed(other, "{{ terse is not false }} " + ECHO, terse=False).warnings == ()
    text = stored_template("out.gguf").decode()
    assert in_transformers(text, chat(user()).context()).startswith("False")
    assert in_transformers(text, chat(user(), terse=True).context()).startswith("True")


@pytest.mark.parametrize(
    "options",
    [
        {"profile": "best"},
        {"source": "a.jinja", "profile": "think"},
        {"terse_prompt": " "},
        {"terse_prompt": "a\0"},
        {"pins": {"a b": 1}},
        {"pins": {"messages": []}},
        {"pins": {"a": float("inf")}},
        {"pins": {"a": 1}, "defaults": {"a": 1}},
        {"terse": True, "pins": {"terse": False}},
        {"defaults": {"seed": 1 << 63}},
        {"defaults": {"seed": [{"a": -(1 << 63)}]}},
        {"defaults": {"tiny": 5e-324}},
        {"defaults": {"deep": json.loads("[" * 33 + "]" * 33)}},
        {"pins": {"namespace": 1}},
        {"terse_prompt": "a" * (257 << 10)},
    ],
)
def test_options_that_make_no_sense(options):
    with pytest.raises(UsageError):
        TemplateOptions(**options)


def test_diff_ignores_padding_and_shows_what_differs(model, here):
    patch(model, "padded.gguf")
    patch(model, "plain.gguf", pad=False)
    patch(model, "off.gguf", template=TemplateOptions(terse=False))
    files = snapshot(here)
    assert files["padded.gguf"] != files["plain.gguf"]
    assert diff("padded.gguf", "plain.gguf") == ""
    changed = [line for line in diff("plain.gguf", "off.gguf").split("\n")[2:] if line[0] in "+-"]
    assert changed[2:] == ["-{%set f=true%}", "+{%set f=false%}"]


def test_a_baked_value_that_breaks_the_bundled_template_is_refused(model):
    with pytest.raises(RefusedError, match="with these values"):
        patch(model, "out.gguf", template=TemplateOptions(pins={"tools": 5}))


def test_the_plain_bundled_template_pays_for_no_render(model, monkeypatch):
    monkeypatch.delattr(sandbox, "start")
    options = TemplateOptions(terse=False, terse_prompt="Short.")
    assert patch(model, "out.gguf", template=options).status == "patched"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (stock("lfm2_v3"), "lacks `<think>`"),
        (stock().replace("List of tools: [", 'List of tools: " + "['), "another parser"),
    ],
)
def test_what_liquid_itself_has_shipped_is_only_a_warning(model, text, warning):
    assert warning in " ".join(embed(model, text).warnings)


def test_a_template_that_insists_on_complete_tools_is_not_refused(other):
    text = """{% for t in tools %}{% for p in t.function.parameters.properties.values() %}
        {{ p.description + t.function.parameters.required[0] }}{% endfor %}{% endfor %}"""
    assert embed(other, text + ECHO).warnings == ()


def test_a_variable_of_its_own_is_told_apart_from_a_fault(other):
    (warning,) = embed(other, "{{ 'Today: ' + today }}{{ mood }}" + ECHO).warnings
    assert "needs a variable of its own, `today`" in warning
    assert embed(other, "{{ 'Today: ' + today }}" + ECHO, defaults={"today": "x"}).warnings == ()
    with pytest.raises(RefusedError, match="'mesage' is undefined"):
        embed(other, "{% for message in messages %}{{ mesage.content }}{% endfor %}")


def test_a_change_to_a_parser_after_lfm25_is_reported(here):
    model = small_model(here / "m.gguf", "qwen3_coder", "qwen3")
    assert "from Qwen3-Coder to other" in " ".join(embed(model, stock("qwen3")).warnings)
