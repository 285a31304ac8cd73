"""What is taken from a user's request, or from a server's log of many."""

import json

import pytest

from sharp_gguf import render
from sharp_gguf.commands.requests import read_requests


def test_a_reasoning_item_of_the_responses_format_reaches_the_template(here):
    (here / "t.jinja").write_text("{% for m in messages %}[{{ m.reasoning_content }}]{% endfor %}")
    items = [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "4"},
    ]
    assert render("t.jinja", {"input": items}).text == "[][Hm][]"


def anthropic_call(arguments):
    made = {"type": "tool_use", "id": "c1", "name": "f", "input": arguments}
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [made]}]
    return {"max_tokens": 1, "messages": turns}


def responses_call(arguments):
    made = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": arguments}
    return {"input": [{"role": "user", "content": "Hi"}, made]}


@pytest.mark.parametrize(
    ("route", "bodies", "kinds"),
    [
        ("messages", [anthropic_call({"city": "Oslo"}), anthropic_call({"days": 3})], 1),
        ("responses", [responses_call('{"a": 1}'), responses_call('{"b": 2}')], 1),
        ("responses", [responses_call('{"a": 1}'), responses_call('{"cut')], 2),
    ],
)
def test_a_log_gives_one_request_of_each_kind_whatever_its_arguments_hold(
    here, route, bodies, kinds
):
    lines = []
    for body in bodies:
        lines.append(f"srv  log_server_r: done request: POST /v1/{route} 127.0.0.1 200")
        lines.append(f"D srv  log_server_r: request: {json.dumps(body)}")
        lines.append("D srv  log_server_r: response: {}")
    (here / "server.log").write_text("\n".join(lines))
    assert len(read_requests("server.log").requests) == kinds
