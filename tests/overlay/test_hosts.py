"""The overlay runs, and does the same, in every host that we say it runs in."""

import json
import re
from functools import cache, partial

import pytest
from jinja2 import Environment, nodes

from sharp_gguf.jinja.chats import assistant, call, result, say, user
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.negations import with_safe_negations
from sharp_gguf.overlay.passes import Overlay, Terseness
from sharp_gguf.runtimes.known import SEARCHED
from tests.support import engines, law
from tests.support.files import overlaid
from tests.support.pass_examples import PASSES, example_in
from tests.support.programs import BUILDS
from tests.support.stock import stock

SHOW = (
    "{% set shown = {'messages': messages, 'tools': tools if tools is defined else 'absent',"
    " 'reasoning_effort': reasoning_effort | default('absent')} %}{{ shown | tojson }}"
)
ABSENT = {"tools": "absent", "reasoning_effort": "absent"}
HIDDEN = [word for word in SEARCHED if word != "tools"]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
KOBOLDCPP = {"bos_token": "", "eos_token": "", "add_generation_prompt": True}


def in_jinja2(text, contexts):
    return [engines.in_transformers(text, context) for context in contexts]


def in_llama_cpp(build, text, contexts):
    """It rewrites a request's own messages, so these come in as a kwarg. It starts on no others."""
    taken = "".join(
        f"{{% if '{name}' in sent %}}{{% set {name} = sent.{name} %}}{{% endif %}}"
        for name in ("messages", "tools", "reasoning_effort", "name")
    )
    text = f"{{% if sent is defined %}}{taken}{text}{{% else %}}1{{% endif %}}"
    with engines.as_llama_server(text, build) as render:
        bodies = (
            {"messages": [user()], "chat_template_kwargs": {"sent": sent}} for sent in contexts
        )
        return list(map(render, bodies))


HOSTS = {
    **{f"llama.cpp {build}": (partial(in_llama_cpp, build), {}) for build in BUILDS},
    "transformers": (in_jinja2, TOKENS | {"documents": None, "eot_token": "<eot>"}),
    "llama-cpp-python": (in_jinja2, TOKENS),
    "koboldcpp": (in_jinja2, KOBOLDCPP),
    "LM Studio": (engines.in_javascript, TOKENS | {"enable_thinking": True}),
    "transformers.js": (engines.in_older_javascript, TOKENS | {"documents": None}),
    "minijinja": (engines.in_minijinja, TOKENS),
}
"""Each one's engine, and the variables that it passes besides the request's."""
each_host = pytest.mark.parametrize("host", HOSTS)


def in_host(host, text, requests):
    engine, variables = HOSTS[host]
    return engine(text, [variables | request for request in requests])


def overlay_for(name, given):
    if name == "terse":
        return Overlay(terseness=Terseness(json.loads(given)))
    if name == "default":
        return Overlay(system=json.loads(given))
    chosen = [mends.named(f"{name} {given}" if given else name)]
    return Overlay(chosen, chosen)


@cache
def every_example():
    """One template holds all the passes, so that an engine starts once."""
    examples = {path.stem: example_in(path) for path in PASSES}
    text = "".join(
        f"{{% if name == '{name}' %}}{overlay_for(name, given).statements(HIDDEN)}{{% endif %}}"
        for name, (given, _, _) in examples.items()
    )
    return examples, text


@each_host
def test_each_pass_does_what_its_example_shows(host):
    examples, text = every_example()
    sent = [before | {"name": name} for name, (_, before, _) in examples.items()]
    shown = dict(zip(examples, map(json.loads, in_host(host, text + SHOW, sent)), strict=True))
    assert shown == {name: ABSENT | after for name, (_, _, after) in examples.items()}
    assert all(before != after for _, before, after in examples.values())


MANY_MENDS = """developer late, developer first, late tool end, late tool other, late user other,
    late assistant other, late sparing, defer before, defer between, pair order, pair ids,
    pair gaps, pair strays, pair sparing, interleave named, results start, results assistant,
    results sparing,
    flatten system, flatten tool, retype, omit any image_url, reasoning thinking running, shield,
    second, no-calls, names strays, call-text running plain behind, call-text past plain turn,
    call-text past reasoned ahead, call-text running reasoned thought, call-text sparing, split,
    join user user, join assistant assistant, fill start call, null calling null, object data,
    null alone empty, schemas anyOf, schemas ref, schemas no-required, schemas no-properties"""


@pytest.mark.parametrize("host", [host for host in HOSTS if host != "transformers"])
@pytest.mark.sampled(every=2)
def test_varied_requests_are_rewritten_alike_in_every_host(host):
    chosen = [mends.named(spelling.strip()) for spelling in MANY_MENDS.split(",")]
    text = Overlay(chosen, chosen, Terseness("Short."), "Be kind.").statements(HIDDEN) + SHOW
    sent = [
        {"messages": request["messages"], "tools": request.get("tools", [])}
        for request in law.requests("hosts", 14, served=False)
    ]
    expected = list(map(json.loads, in_host("transformers", text, sent)))
    assert list(map(json.loads, in_host(host, text, sent))) == expected
    assert all("Short." in str(shown["messages"][:2]) for shown in expected)


@pytest.mark.parametrize("host", [host for host in HOSTS if not host.startswith("llama.cpp")])
def test_an_empty_list_of_calls_switches_no_mend_off(host):
    text = overlaid("qwen3_5_think", terse_prompt="Short.", system="Be Dutch.")
    messages = [user(), assistant("a", tool_calls=[]), say("system", "Hurry."), user()]
    (prompt,) = in_host(host, text, [{"messages": messages}])
    assert "Be Dutch.\n\nShort." in prompt
    assert "<|im_start|>user\nHurry." in prompt


@pytest.mark.parametrize("host", ["koboldcpp", "transformers.js"])
def test_the_sharp_template_needs_no_more_than_a_host_gives(host):
    messages = [user(), assistant("a", tool_calls=[]), user([]), assistant([], call()), result([])]
    sent = [{"messages": messages, "tools": []}, {"messages": [say("system", []), user()]}]
    expected = in_host("transformers", engines.sharp(), sent)
    prompts = in_host(host, engines.sharp(), sent)
    assert [prompt.removeprefix("<s>") for prompt in prompts] == [text[3:] for text in expected]
    assert all("put the answer first" in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("source", "safe"),
    [
        ("{%- if not a.b and c -%}", "{%- if not (a.b or false) and c -%}"),
        (
            "{{- f(not (a or not b[0]), 1) -}}",
            "{{- f(not ((a or not (b[0] or false)) or false), 1) -}}",
        ),
        ('{%- if a is not none and "not b" not in c or not d == 1 -%}{#- not e -#}', None),
    ],
)
def test_a_negation_is_spelt_for_an_engine_that_takes_any_list_for_true(source, safe):
    assert with_safe_negations(source) == (safe or source)


EVERY_PASS = [kind for kind in mends.ORDER if kind not in (mends.TERSE, mends.DEFAULT)]
FULL = Overlay(EVERY_PASS, EVERY_PASS, Terseness("Short."), "Be kind.", ["tool_plan"])


def test_what_is_written_into_a_model_is_ascii_and_has_no_comment():
    statements = FULL.statements(HIDDEN)
    assert statements.isascii()
    assert "{#" not in statements


@pytest.mark.parametrize("readable", [False, True])
def test_sglang_finds_no_reason_to_pass_lists_of_parts(readable):
    """It looks for four words, and for a loop over a message's content."""
    chosen = [*EVERY_PASS, mends.OMIT("any", "audio"), mends.OMIT("tool", "video")]
    overlay = FULL._replace(mends=chosen, system="An image, a video, audio, a vision.")
    text = overlay._replace(readable=readable).put_on(stock("qwen2_5"), SEARCHED)
    assert not re.search("image|audio|video|vision", text)
    looped = [loop.iter for loop in Environment().parse(text).find_all(nodes.For)]
    assert not [node for node in looped if re.search("'content'", repr(node)[-30:])]


@pytest.mark.parametrize("build", BUILDS)
def test_llama_cpp_is_known_while_it_derives_a_parser(build):
    """The template shows its calls only if the mend for llama.cpp has run."""
    vendor = (
        "{{ tools | tojson if tools else '' }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
        "{% for c in m.tool_calls or [] %}"
        "<call_{{ 'llama' if reasoning_effort == 'high' else 'other' }}>"
        "{{ c.function | tojson }}</call>{% endfor %}<end>{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt else '' }}"
    )
    overlay = Overlay([], [mends.EFFORT("max", "high")]).put_on(vendor, SEARCHED)
    text = "{% set reasoning_effort = 'max' %}" + overlay
    _, (parser,) = engines.parser_in_llama_server(text, engines.PLAIN_TOOLS, build)
    assert "<call_llama>" in parser
    assert "<call_other>" not in parser
