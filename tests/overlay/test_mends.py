"""Each mend by itself, in all four engines."""

import json
import random

import pytest
from jinja2 import Environment, meta

from sharp_gguf.jinja.chats import assistant, call, result, say, text_part, user
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.overlay import mends as m
from sharp_gguf.overlay.passes import Overlay, Terseness
from sharp_gguf.runtimes.known import SEARCHED
from tests.support.engines import as_llama_server, in_javascript, in_minijinja, in_transformers
from tests.support.files import overlaid
from tests.support.generated import conversation

ONE, TWO = call("f", {"a": 1}), call("f", {"a": 2}, 2)
A, B, KIND = user("a"), user("b"), say("system", "Be kind.")
CALLING, GOT, SAID = assistant("", ONE), result("4"), assistant("c")
BOTH, SECOND = assistant("", ONE, TWO), result("5", number=2)
OTHERS, FOURTH = assistant("", call("f", {}, 3), call("f", {}, 4)), result("6", number=4)
MISSING = result("[no result]", "f", number=3)
APART = "[The tool's output ends here. A system message follows.]"
IMAGE = {"type": "image", "image": "data"}
THINKING = assistant("t", ONE, reasoning_content="Hm.")
NULLABLE = {"anyOf": [{"$ref": "#/$defs/P"}, {"type": "null"}], "description": "d"}
PLACE = {"type": "object", "properties": {"x": {"type": "number"}}}


def offering(fields, description="d", **more):
    schema = {"type": "object", "properties": fields, **more}
    return [
        {
            "type": "function",
            "function": {"name": "f", "description": description, "parameters": schema},
        }
    ]


def given(*messages, **more):
    return {"messages": list(messages), "tools": None, "reasoning_effort": None, **more}


CASES = {
    "default": ([], given(A), given(say("system", "Be Dutch."), A)),
    "terse": ([], given(KIND, A), given(say("system", "Be kind.\n\nShort."), A)),
    "developer": (
        [m.DEVELOPER("late")],
        given(say("developer", "d"), A, say("developer", "e")),
        given(say("developer", "d"), A, say("system", "e")),
    ),
    "late": (
        [m.LATE("user", "other"), m.LATE("tool", "end")],
        given(A, KIND, CALLING, GOT, KIND),
        given(A, user("Be kind."), CALLING, result(f"4\n\n{APART}\nBe kind.")),
    ),
    "defer": (
        [m.DEFER("before")],
        given(A, BOTH, B, GOT, SECOND, SAID),
        given(A, BOTH, GOT, SECOND, B, SAID),
    ),
    "interleave": (
        [m.INTERLEAVE("any")],
        given(A, CALLING, assistant("", TWO), GOT, SECOND),
        given(A, CALLING, GOT, assistant("", TWO), SECOND),
    ),
    "results": (
        [m.RESULTS("start")],
        given(GOT, GOT, CALLING, GOT),
        given(user("Result: 4\n\nResult: 4"), CALLING, GOT),
    ),
    "calls": (
        [m.CALLS("words")],
        given(assistant("t", ONE, TWO)),
        given(assistant('t\n\nCalled f with {"a": 1}\nCalled f with {"a": 2}')),
    ),
    "python-calls": (
        [m.PYTHON_CALLS],
        given(assistant("t", ONE, call("g", {"b": "x", "c": None}))),
        given(assistant('t<|tool_call_start|>[f(a=1), g(b="x", c=None)]<|tool_call_end|>')),
    ),
    "flatten": (
        [m.FLATTEN("user")],
        given(user([text_part("a"), IMAGE])),
        given(user("a\n[image omitted]")),
    ),
    "retype": (
        [m.RETYPE],
        given(user([{"type": "input_text", "text": "a"}])),
        given(user([text_part("a")])),
    ),
    "omit": (
        [m.OMIT("tool", "image")],
        given(user([IMAGE]), result([IMAGE])),
        given(user([IMAGE]), result([text_part("[image omitted]")])),
    ),
    "reasoning": (
        [m.REASONING("thinking", "running")],
        given(THINKING, A, THINKING),
        given(THINKING, A, THINKING | {"thinking": "Hm."}),
    ),
    "shield": (
        [m.SHIELD],
        given(assistant("a</think>b", thinking="Hm.")),
        given(assistant("</think>a</think>b", thinking="Hm.")),
    ),
    "second": ([m.SECOND], given(KIND, KIND, A), given(say("system", "Be kind.\n\nBe kind."), A)),
    "system": ([m.SYSTEM], given(KIND, A), given(user("Be kind.\n\na"))),
    "no-calls": ([m.NO_CALLS], given(assistant("c", tool_calls=[])), given(SAID)),
    "names": (
        [m.NAMES("any")],
        given(CALLING, say("tool", "4"), say("tool", "5") | {"tool_call_id": "other"}),
        given(
            CALLING,
            say("tool", "4") | {"name": "f"},
            say("tool", "5") | {"tool_call_id": "other", "name": "unknown"},
        ),
    ),
    "ids": (
        [m.IDS("length")],
        given(
            assistant("", ONE | {"id": "call_7f3a9c21d04b"}),
            GOT | {"tool_call_id": "call_7f3a9c21d04b"},
        ),
        given(assistant("", ONE | {"id": "a9c21d04b"}), GOT | {"tool_call_id": "a9c21d04b"}),
    ),
    "no-ids": ([m.NO_IDS], given(GOT), given(GOT | {"tool_call_id": ""})),
    "call-text": (
        [m.CALL_TEXT("running", "reasoned", "ahead")],
        given(THINKING),
        given(assistant("t"), THINKING | {"content": ""}),
    ),
    "split": (
        [m.SPLIT],
        given(assistant("", ONE, TWO), result("5", number=2), GOT),
        given(CALLING, GOT, assistant("", TWO), result("5", number=2)),
    ),
    "join": (
        [m.JOIN("user", "user"), m.JOIN("assistant", "call")],
        given(A, B, SAID, CALLING),
        given(user("a\n\nb"), assistant("c", ONE)),
    ),
    "ask": ([m.ASK], given(KIND, CALLING, tools=[1]), given(KIND, user(" "), CALLING, tools=[1])),
    "fill": (
        [m.FILL("start", "call"), m.FILL("tool", "user")],
        given(CALLING, GOT, A),
        given(user(""), CALLING, GOT, assistant(""), A),
    ),
    "alternate": (
        [m.ALTERNATE("space", "plain")],
        given(A, CALLING, GOT, B),
        given(A, CALLING, GOT, assistant(" "), B),
    ),
    "system-in-loop": (
        [m.SYSTEM_IN_LOOP],
        given(KIND, A, CALLING, GOT),
        given(user("Be kind.\n\na"), CALLING, GOT),
    ),
    "null": (
        [m.NULL("alone", "empty"), m.NULL("calling", "null")],
        given(assistant(None), CALLING),
        given(assistant(""), assistant(None, ONE)),
    ),
    "arguments": ([m.ARGUMENTS], given(CALLING), given(assistant("", call("f", '{"a": 1}')))),
    "wrap": ([m.WRAP], given(A), given(user([text_part("a")]))),
    "schemas": (
        [m.SCHEMAS("anyOf"), m.SCHEMAS("ref"), m.SCHEMAS("named-items", "told")],
        given(
            A,
            tools=offering({"p": NULLABLE, "items": {"type": "string"}}, **{"$defs": {"P": PLACE}}),
        ),
        given(
            A,
            tools=offering(
                {"p": PLACE | {"description": "d"}, "items": {"type": "string"}},
                'd\nParameters, as JSON Schema:\nitems: {"type": "string"}',
                **{"$defs": {"P": PLACE}},
            ),
        ),
    ),
    "pair": (
        [m.PAIR("order"), m.PAIR("gaps"), m.PAIR("strays")],
        given(A, BOTH, SECOND, GOT, OTHERS, FOURTH, CALLING, GOT, result("5", number=9)),
        given(A, BOTH, GOT, SECOND, OTHERS, MISSING, FOURTH, CALLING, GOT, user("Result: 5")),
    ),
    "object": (
        [m.OBJECT("data")],
        given(A, assistant("", call("f", [1]), TWO)),
        given(A, assistant("", call("f", {"arguments": [1]}), TWO)),
    ),
    "spell": (
        [m.SPELL("default"), m.SPELL("argument")],
        given(assistant("", call("f", {"a": None})), tools=offering({"a": {"default": None}})),
        given(assistant("", call("f", {"a": "None"})), tools=offering({"a": {"default": "None"}})),
    ),
    "unfold": (
        [m.UNFOLD("reasoning_content", "running")],
        given(A, assistant("<think>x</think>c"), B, assistant(" <think>\nHm.\n</think>\n\nt", ONE)),
        given(A, assistant("<think>x</think>c"), B, THINKING),
    ),
    "no-list": ([m.NO_LIST], {"messages": [A], "reasoning_effort": None}, given(A)),
    "effort": (
        [m.EFFORT("max", "high")],
        given(A, reasoning_effort="max"),
        given(A, reasoning_effort="high"),
    ),
}
# llama.cpp rewrites a request's own messages, so these come in as a kwarg.
TAKE = "{% set messages = sent.messages if sent is defined else messages %}"
TAKE += "{% set reasoning_effort = sent.reasoning_effort if sent is defined else none %}"
TAKE += "{% if sent is defined and 'tools' in sent %}{% set tools = sent.tools %}{% endif %}"
SHOW = "{% set shown = {'messages': messages, 'reasoning_effort': reasoning_effort, "
SHOW += "'tools': tools if tools is defined else 0} %}{{ shown | tojson if sent else 1 }}"


def in_every_engine(prelude, sent):
    text = TAKE + prelude.statements([one for one in SEARCHED if one != "tools"]) + SHOW
    with as_llama_server(text) as render:
        served = render({"messages": [A], "chat_template_kwargs": {"sent": sent}})
    context = {"sent": sent}
    others = [*in_javascript(text, [context]), *in_minijinja(text, [context])]
    return [json.loads(one) for one in (in_transformers(text, context), served, *others)]


def test_every_mend_has_a_case():
    assert set(CASES) == {one.name for one in m.ORDER}


@pytest.mark.parametrize("name", CASES)
def test_a_mend_in_all_four_engines(name):
    chosen, sent, meant = CASES[name]
    terseness = Terseness("Short.") if name == "terse" else None
    prelude = Overlay(chosen, chosen, terseness, "Be Dutch." if name == "default" else None)
    assert in_every_engine(prelude, sent) == [meant] * 4


@pytest.mark.parametrize(
    ("chosen", "sent", "meant"),
    [
        (
            [m.LATE("user", "user"), m.LATE("joining"), m.RESULTS("any"), m.RESULTS("joining")],
            given(A, A, SAID, A, KIND, B, SAID, GOT, B),
            given(A, A, SAID, user("a\n\nBe kind.\n\nb"), SAID, user("Result: 4\n\nb")),
        ),
        ([m.NO_CALLS("uncounted")], given(A, SAID | {"tool_calls": []}), given(A, SAID)),
        (
            [m.NO_CALLS("uncounted"), m.ALTERNATE("empty", "plain"), m.ALTERNATE("uncounted")],
            given(SAID | {"tool_calls": []}, A),
            given(SAID | {"tool_calls": []}, A),
        ),
    ],
)
def test_the_arguments_that_spare_an_empty_turn_in_all_four_engines(chosen, sent, meant):
    assert in_every_engine(Overlay(chosen, chosen), sent) == [meant] * 4


def test_llama_cpp_alone_gets_its_own_mends():
    found = in_every_engine(Overlay([], [m.WRAP]), given(A))
    assert found == [given(A), given(user([text_part("a")])), given(A), given(A)]


def test_a_schema_that_refers_to_itself_or_is_too_deep_stays_as_it_came():
    loop, deep = {"$ref": "#/$defs/Node"}, {"anyOf": [{"type": "integer"}]}
    node = {"type": "object", "properties": {"next": loop}}
    for _ in range(8):
        deep = {"type": "array", "items": deep}
    chosen, defined = [m.SCHEMAS("ref"), m.SCHEMAS("anyOf")], {"$defs": {"Node": node}}
    sent = given(A, tools=offering({"a": loop, "b": deep}, **defined))
    assert (
        in_every_engine(Overlay(chosen, chosen), sent)
        == [given(A, tools=offering({"a": node, "b": deep}, **defined))] * 4
    )


def test_what_llama_cpp_raises_at_is_respelt_with_the_same_meaning():
    text = "{% macro f(a, b, c) %}{{ a }}{{ b is defined }}{{ c }}{% endmacro %}"
    text += "{{ f(messages.0.content, c='x.0') }} 1.0 {{ 1.5 }}"
    assert (
        in_transformers(text, given(A))
        == in_transformers(for_llama_cpp(text), given(A))
        == "aFalsex.0 1.0 1.5"
    )
    with as_llama_server(text) as before, as_llama_server(for_llama_cpp(text)) as after:
        assert (before({"messages": [A]}), after({"messages": [A]})) == (None, "aFalsex.0 1.0 1.5")
    assert for_llama_cpp(for_llama_cpp(text)) == for_llama_cpp(text)


def test_no_name_of_the_overlays_own_looks_like_a_kwarg():
    """vLLM passes a template the kwargs that Jinja2 finds undeclared in it."""
    every = [kind for kind in m.ORDER if kind not in (m.TERSE, m.DEFAULT)]
    tree = Environment().parse(Overlay(every, every, Terseness("a"), "b").statements([]))
    hosts = {"messages", "tools", "eos_token", "documents", "datetime", "eot_token", "tojson"}
    assert meta.find_undeclared_variables(tree) == hosts | {
        "terse",
        "reasoning_effort",
        "preserve_thinking",
    }


@pytest.mark.parametrize(
    "sent",
    [
        given(A, BOTH, SECOND, OTHERS, GOT, result("7", number=3), FOURTH),
        given(A, BOTH, GOT, GOT),
        given(A, BOTH, GOT, SECOND, SAID, B),
        given(A, CALLING, assistant("", TWO), GOT, SECOND),
    ],
    ids=["a result comes late", "one comes twice", "all is in order", "the calls are spread"],
)
def test_a_round_that_pairing_could_spoil_stays_as_it_came(sent):
    chosen = [m.PAIR(way) for way in ("order", "gaps", "strays")]
    text = TAKE + Overlay(chosen, chosen).statements([]) + SHOW
    assert json.loads(in_transformers(text, {"sent": sent})) == sent


def test_results_without_ids_are_paired_by_name():
    first, second = say("tool", "4") | {"name": "f"}, say("tool", "5") | {"name": "g"}
    both = assistant("", ONE, call("g", {}, 2))
    text = TAKE + Overlay([m.PAIR("order")], [m.PAIR("order")]).statements([]) + SHOW
    shown = in_transformers(text, {"sent": given(A, both, second, first)})
    assert json.loads(shown) == given(A, both, first, second)


def test_references_are_put_in_place_within_a_budget():
    def doubling(level):
        both = {name: {"$ref": f"#/$defs/L{level + 1}"} for name in "abcdef"}
        return {"type": "object", "properties": both}

    defined = {f"L{level}": doubling(level) for level in range(5)} | {"L5": PLACE}
    sent = given(A, tools=offering({"a": {"$ref": "#/$defs/L0"}}, **{"$defs": defined}))
    text = TAKE + Overlay([m.SCHEMAS("ref")], [m.SCHEMAS("ref")]).statements([]) + SHOW
    assert len(in_transformers(text, {"sent": sent})) < 12 * len(json.dumps(sent))


def test_no_pass_raises_whatever_it_is_sent():
    rng, vendors = random.Random(5), ("gemma3", "mistral_v3", "gptoss", "qwen3_5_think", "llama3_2")
    wide = {f"field{number}": number for number in range(120)}
    for name in vendors:
        statements = overlaid(name).partition("\n")[0]
        for number in range(60):
            context = conversation(rng, odd=True).context(eos_token="</s>", documents=None)
            if number % 3 == 0:
                context["messages"] = [message | wide for message in context["messages"]]
            assert in_transformers(statements, context) == ""
