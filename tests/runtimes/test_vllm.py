"""What vLLM hands to a template, written out. Our imitation and the real package must agree."""

import json

import pytest

from sharp_gguf import render
from sharp_gguf.jinja.chats import chat
from sharp_gguf.runtimes.vllm import RUNTIMES
from tests.support.engines import as_runtime

SHOW = (
    "{{ {'messages': messages, 'tools': tools or none,"
    " 'thinks': enable_thinking | default('unset'),"
    " 'effort': reasoning_effort | default('unset', true)} | tojson }}"
)
TAKES_PARTS = "{% for message in messages %}{% for part in message['content'] %}{% endfor %}"
TAKES_PARTS += "{% endfor %}" + SHOW
KNOWS_DEVELOPER = "{% set role = 'developer' %}" + SHOW


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def calling(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return say("assistant", "", tool_calls=[call])


def tool(**fields):
    return {"type": "function", "function": {"name": "f", **fields}}


HI = say("user", "Hi")
RESULT = say("tool", "4", tool_call_id="c1")
REASONING = {"reasoning": "Hm.", "reasoning_content": "Hm.", "thinking": "Hm."}
CASES = {
    "parts are joined, without the empty ones": (
        SHOW,
        {"messages": [say("user", parts("a", "", "b"))]},
        {"messages": [say("user", "a\nb")]},
    ),
    "a template that loops over parts gets parts, but not in a result": (
        TAKES_PARTS,
        {"messages": [HI, RESULT | {"content": parts("a", "b")}]},
        {"messages": [say("user", parts("Hi")), RESULT | {"content": "a\nb"}]},
    ),
    "null content is empty": (
        SHOW,
        {"messages": [HI, say("assistant", None), HI]},
        {"messages": [HI, say("assistant", ""), HI]},
    ),
    "reasoning is in all three fields": (
        SHOW,
        {"messages": [HI, say("assistant", "a", reasoning="Hm."), HI]},
        {"messages": [HI, say("assistant", "a", **REASONING), HI]},
    ),
    "a name is kept, and other fields are not": (
        SHOW,
        {"messages": [say("user", "Hi", name="Ann", tool_call_id="c1", reasoning="Hm.")]},
        {"messages": [say("user", "Hi", name="Ann")]},
    ),
    "arguments are decoded": (
        SHOW,
        {"messages": [HI, calling('{"a": 1}'), RESULT]},
        {"messages": [HI, calling({"a": 1}), RESULT]},
    ),
    "a first developer message becomes the system message": (
        SHOW,
        {"messages": [say("developer", "a"), HI]},
        {"messages": [say("system", "a"), HI]},
    ),
    "a later developer message moves to the top": (
        SHOW,
        {"messages": [say("system", "a"), HI, say("developer", "b")]},
        {"messages": [say("system", "a\n\nb"), HI]},
    ),
    "a later system message stays": (
        SHOW,
        {"messages": [HI, say("system", "b")]},
        {"messages": [HI, say("system", "b")]},
    ),
    "a template that names the developer role gets it": (
        KNOWS_DEVELOPER,
        {"messages": [HI, say("developer", "b")]},
        {"messages": [HI, say("developer", "b")]},
    ),
    "a tool has null for what it lacks, and keeps a false `strict`": (
        SHOW,
        {"messages": [HI], "tools": [tool(strict=False)]},
        {"tools": [tool(description=None, parameters=None, strict=False)]},
    ),
    "an effort switches thinking on": (
        SHOW,
        {"messages": [HI], "reasoning_effort": "low"},
        {"thinks": True, "effort": "low"},
    ),
    "the effort `none` switches it off": (
        SHOW,
        {"messages": [HI], "reasoning_effort": "none"},
        {"thinks": False, "effort": "none"},
    ),
    "a kwarg decides on thinking, and the request on the effort": (
        SHOW,
        {
            "messages": [HI],
            "reasoning_effort": "low",
            "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"},
        },
        {"thinks": False, "effort": "low"},
    ),
}
UNCHANGED = {"messages": [HI], "tools": None, "thinks": "unset", "effort": "unset"}


def test_the_imitation_hands_over_what_is_written_out(here):
    for name, (template, request, expected) in CASES.items():
        (here / "t.jinja").write_text(template)
        prompt = render("t.jinja", request, runtime="vllm").text
        assert json.loads(prompt) == UNCHANGED | expected, name


def test_the_real_package_does_too():
    """It is one test, so that vLLM is loaded once."""
    prompts = {
        name: as_runtime("vllm", template)(request)
        for name, (template, request, _) in CASES.items()
    }
    assert {name: json.loads(prompt) for name, prompt in prompts.items()} == {
        name: UNCHANGED | expected for name, (_, _, expected) in CASES.items()
    }


@pytest.mark.parametrize(
    ("message", "arrives_whole"),
    [
        (calling({"a": 1}), True),
        (calling(""), True),
        (calling([1]), False),
        (say("user", parts("a")), True),
        (say("user", [*parts("a"), {"type": "image_url", "image_url": {"url": "a"}}]), False),
    ],
)
def test_pictures_and_arguments_that_are_no_object_never_reach_the_template(message, arrives_whole):
    (vllm,) = RUNTIMES
    assert vllm.reaches_the_template(chat(HI, message)) == arrives_whole
