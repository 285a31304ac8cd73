"""Padding, baking and `--portable` change nothing that they are not meant to, in any template."""

import random

import pytest

from sharp_gguf.families.known import identify
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.chats import chat, user
from sharp_gguf.jinja.padding import pad, unpad
from sharp_gguf.jinja.portable import without_generation_tags
from tests.support.engines import in_transformers, outcomes, sharp
from tests.support.stock import ALL_NAMES, stock

EDGES = ["a", " ", "\t", "\n", "\r\n", "\r", "~", "#}", "é", "\u2003", "{# c #}", "{# c -#}"]
EDGES += ["{{ 1 }}", "{{ 1 -}}", "{{- 1 }}", "{% if 1 %}{% endif %}", "{% if 1 %}{% endif -%}"]


def generated_templates(count):
    """Short templates that begin and end in everything that white space control reacts to."""
    rng = random.Random(3)
    for _ in range(count):
        yield "".join(rng.choices(EDGES, k=rng.randrange(5))) + rng.choice(["", "", "{", "{\n"])


@pytest.mark.parametrize("name", ALL_NAMES)
@pytest.mark.sampled(every=5)
def test_a_vendors_template_renders_alike_when_baked_or_portable(name):
    text, kwargs = stock(name), {"enable_thinking": False}
    assert outcomes(bake(text, Baked(kwargs))) == outcomes(text, **kwargs)
    assert outcomes(without_generation_tags(text)) == outcomes(text)


def test_padding_renders_as_nothing_and_comes_off_again():
    rng = random.Random(4)
    for text in generated_templates(1500):
        size_bytes = len(text.encode()) + rng.randint(11, 40)
        padded = pad(text.encode(), size_bytes)
        assert len(padded) == size_bytes
        assert in_transformers(padded.decode(), {}) == in_transformers(text, {}), repr(text)
        assert unpad(padded) == text.encode()
        assert unpad(text.encode()) == text.encode()


def test_padding_says_when_no_comment_fits():
    fits = [pad(b"abc", size_bytes) is not None for size_bytes in range(2, 10)]
    assert fits == [False, True, False, False, False, False, True, True]


def test_baking_adds_no_white_space_and_takes_none():
    for text in generated_templates(800):
        baked = bake(text, Baked({"a": 1}, {"b": "#}"}))
        assert in_transformers(baked, {}) == in_transformers(text, {}), repr(text)
        assert unbake(baked) == (Baked({"a": 1}, {"b": "#}"}), text)


def test_a_request_overrides_a_default_and_not_a_pin():
    text = bake("{% macro m() %}{{ a }} {{ b }}{% endmacro %}{{ m() }}", Baked({"a": 1}, {"b": 2}))
    assert in_transformers(text, {}) == "1 2"
    assert in_transformers(text, {"a": None, "b": 9}) == "None 2"


def test_baking_again_replaces_the_value_and_its_strength():
    once = bake("{{ a }} {{ b }} {{ c }}", Baked({"a": 1, "c": 3}, {"b": 2}))
    twice = bake(once, Baked({"b": 20, "c": 3}, {"a": 10}))
    assert twice == bake("{{ a }} {{ b }} {{ c }}", Baked({"b": 20, "c": 3}, {"a": 10}))
    assert in_transformers(twice, {"a": 0, "b": 0}) == "10 0 3"


def test_a_baked_terse_shows_in_the_first_line():
    text = bake(sharp(), Baked(pins={"terse": False}))
    assert identify(text.encode()).terse_default is False
    assert "system" not in in_transformers(text, chat(user(), terse=True).context())


@pytest.mark.parametrize(
    "text",
    [
        '{{ "{% generation %}" }}',
        "{% raw %}{% generation %}{% endraw %}",
        "{# {% generation %} #}",
        "{% set x = '%}{% generation %}' %}{{ x }}",
        "{{ {'a': {'b': 1}} | tojson ~ '{% generation %}' }}",
        "{% if %}\r\n{{ 'unclosed",
    ],
)
def test_portable_leaves_what_only_looks_like_a_tag(text):
    assert without_generation_tags(text) == text


def test_portable_keeps_the_white_space_around_a_tag():
    text = "a \r\n {%- generation %}\r\n{{ 1 -}} \n{%+ endgeneration -%} b"
    assert without_generation_tags(text) == "a \r\n {#- #}\r\n{{ 1 -}} \n{#+ -#} b"
