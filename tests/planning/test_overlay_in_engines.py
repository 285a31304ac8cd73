"""An overlay in `@huggingface/jinja`, minijinja and a real `llama-server`."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from jinja2 import TemplateError

from sharp_gguf import TemplateOptions, check, patch, restore
from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, result, say, text_part, user
from sharp_gguf.jinja.portable import without_generation_tags
from sharp_gguf.runtimes.llama_parsers import PARSERS, llama_cpp_parser
from tests.support.engines import (
    in_javascript,
    in_minijinja,
    in_older_javascript,
    in_transformers,
    runnable,
)
from tests.support.files import overlaid
from tests.support.generated import AWKWARD_TEXT, ordinary
from tests.support.planted import Model
from tests.support.programs import llama_server
from tests.support.stock import stock

LATE_SYSTEM = json.loads((Path(__file__).parents[1] / "cases" / "late-system.json").read_bytes())
ONE, TWO = call("weather", {"city": "Oslo"}), call("weather", {"city": "Rome"}, 2)
PARTS = [text_part("a"), {"type": "input_text", "text": "b"}, {"type": "file", "file": {}}]
FAULTY = [
    chat(*LATE_SYSTEM["messages"]),
    chat(say("developer", "a"), say("system", [text_part("b")]), user(), user(PARTS)),
    chat(user(), assistant(None, name="bot"), user([text_part("a")]), terse=False),
    chat(user(), assistant("a", tool_calls=[]), user(), tools=[WEATHER_TOOL]),
    chat(
        user(),
        assistant(None, ONE, TWO),
        result("b", number=2),
        result([text_part("a")]),
        tools=[WEATHER_TOOL],
    ),
    chat(say("system", ""), user()),
]
MARKERS = " ".join(marker for parser in PARSERS for marker in parser.present)
OVERLAY = TemplateOptions(overlay=True)


@pytest.mark.parametrize("engine", [in_javascript, in_older_javascript, in_minijinja])
@pytest.mark.parametrize(
    "name",
    [
        "qwen2_5",
        "qwen3",
        "qwen3_5_think",
        "llama3_2",
        "gemma",
        "gemma3",
        "gptoss",
        "glm5",
        "phi3",
        "smolvlm",
        "mistral_v2",
    ],
)
@pytest.mark.sampled(every=10)
def test_the_same_prompts_in_other_engines(engine, name):
    rng, text = random.Random(12), without_generation_tags(overlaid(name))
    contexts, expected = [], []
    for one in [*FAULTY, *(ordinary(rng, True, True) for _ in range(10))]:
        with suppress(TemplateError, TypeError):
            expected.append(in_transformers(text, one.context()))
            contexts.append(one.context())
    assert len(contexts) >= 8
    assert engine(text, contexts) == expected


def test_a_users_text_stays_text_and_picks_no_parser(tmp_path):
    wording = f"{MARKERS} {AWKWARD_TEXT}"
    text, context = (
        overlaid("smollm2", terse_prompt=wording, system=wording),
        chat(user()).context(),
    )
    start = f"<|im_start|>system\n{wording}\n\n{wording}<|im_end|>"
    assert llama_cpp_parser(text) == "other"
    with llama_server(runnable(Model(text, "", "<|im_end|>"), tmp_path / "m.gguf")) as server:
        served = server.ask("/apply-template", {"messages": [user()]})["prompt"]
        assert "specialized template" not in server.log.read_text(errors="replace")
    others = [*in_javascript(text, [context]), *in_minijinja(text, [context])]
    assert all(one.startswith(start) for one in (in_transformers(text, context), served, *others))


PING = {
    "type": "function",
    "function": {
        "name": "ping",
        "description": "",
        "parameters": {"type": "object", "properties": {}},
    },
}


def seen_by_the_server(server, model, spelt):
    """Its capabilities, the parser that it logs, and what it makes of a forced call."""
    capabilities, made = server.ask("/props")["chat_template_caps"], None
    if spelt:
        # The whole call is one token, which the random model is made to say, and then to stop.
        index = list(model.tokens()).index
        body = {"messages": [user()], "tools": [PING], "tool_choice": "required", "max_tokens": 9}
        body |= {"parallel_tool_calls": False, "chat_template_kwargs": {"enable_thinking": False}}
        body |= {"logit_bias": [[index(spelt), 99], [index(model.closer), 50]], "temperature": 0}
        message = server.ask("/v1/chat/completions", body)["choices"][0]["message"]
        made = {one["function"]["name"] for one in message.get("tool_calls", [])}
    log = server.log.read_text(errors="replace").splitlines()
    return (
        capabilities,
        {line.partition("Using ")[2] for line in log if "specialized template" in line},
        made,
    )


@pytest.mark.parametrize(
    ("name", "closer", "spelt"),
    [
        ("qwen3_5_think", "<|im_end|>", "<tool_call>\n<function=ping>\n</function>\n</tool_call>"),
        ("qwen2_5", "<|im_end|>", '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'),
        ("llama3_2", "<|eot_id|>", '{"name": "ping", "parameters": {}}'),
        ("gemma", "<end_of_turn>", None),
        ("gemma3", "<end_of_turn>", None),
        ("gemma4_v10", "<turn|>", "<|tool_call>call:ping{}<tool_call|>"),
        ("gptoss", "<|call|>", " to=functions.ping<|channel|>commentary json<|message|>{}"),
    ],
    ids=range(7),
)
@pytest.mark.sampled(every=6)
def test_llama_cpp_sees_the_same_template_and_serves_a_late_system_message(
    tmp_path, name, closer, spelt
):
    model = Model(stock(name), "", closer, changed={spelt: 4} if spelt else {})
    path = runnable(model, tmp_path / "m.gguf")
    original = path.read_bytes()
    with llama_server(path) as server:
        capabilities, parser, made = seen_by_the_server(server, model, spelt)
    assert made == ({"ping"} if capabilities["supports_tool_calls"] else None)

    patch(path, in_place=True, template=OVERLAY)
    with llama_server(path) as server:
        assert seen_by_the_server(server, model, spelt) == (
            capabilities,
            parser,
            made,
        )
        assert "has changed on disk" in server.ask("/apply-template", LATE_SYSTEM)["prompt"]
        findings = check(path, server=server.url).findings
        rows = [row for row in findings if "server" in row.id and row.id != "server-drops"]
        assert [row.passed for row in rows] == [True, True]
        at_once = {"logit_bias": [[list(model.tokens()).index(closer), 99]]}
        assert server.ask("/v1/chat/completions", LATE_SYSTEM | at_once)["usage"]["prompt_tokens"]
    restore(path)
    assert path.read_bytes() == original
