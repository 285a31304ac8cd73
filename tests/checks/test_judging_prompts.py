"""The steps by which a prompt is judged, each tried on a template of a few lines."""

import pytest

from sharp_gguf import check
from sharp_gguf.checks.anonymising import marked
from sharp_gguf.checks.clients.habits import rules_behind
from sharp_gguf.checks.marks import thinking_in
from sharp_gguf.checks.prompt_cache import cache_misses, find_switch
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import assistant, call, chat, result, user
from sharp_gguf.jinja.parts import is_attachment
from sharp_gguf.runtimes.known import reference

TURNS = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
REPLY = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def trial_of(text):
    return TemplateCache().load(text).trial(reference())


def weather_tool(description="Purpose-one", **properties):
    parameters = {"type": "object", "properties": properties}
    function = {"name": "weather", "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def test_the_probe_for_reasoning_has_it_beside_the_calls():
    messages = thinking_in("thinking").messages
    thoughts = [message.get("thinking") for message in messages]
    assert thoughts == [None, "Thought-one", None, "Thought-two", None]


def test_a_tools_description_is_only_missed_where_the_template_usually_prints_one():
    offered = [weather_tool("Purpose-one"), weather_tool("Purpose-two")]
    sent = chat(user("Question-one"), tools=offered)
    first_only = trial_of("{{ tools[0] | tojson if tools }}" + TURNS + REPLY)
    names_only = trial_of("{% for t in tools or [] %}{{ t.function.name }}{% endfor %}" + TURNS)
    assert (survives(first_only, sent), survives(names_only, sent)) == (False, True)


def test_a_prompt_must_open_a_reply_only_if_one_is_asked_for():
    question, answer = user("Question-one"), assistant("Answer-one")
    opens_after_a_user = "{% if add_generation_prompt and messages[-1].role == 'user' %}"
    trial = trial_of(TURNS + opens_after_a_user + "<|assistant|>{% endif %}")
    assert survives(trial, chat(question, add_generation_prompt=False))
    assert survives(trial, chat(question, answer))
    assert not survives(trial, chat(question, {"role": "system", "content": "Instruction-one"}))


def test_a_name_before_a_result_counts_only_where_the_template_labels_results():
    """Here the name that stands before the first result is only the end of the last call."""
    calls = "{% for c in m.tool_calls or [] %}{{ c.function.arguments | tojson }}"
    calls += "{{ c.function.name if loop.length > 1 }}{% endfor %}"
    trial = trial_of("{% for m in messages %}{{ m.content }}" + calls + "{% endfor %}")
    both = assistant(
        "", call("weather", {"a": "Argument-one"}, 1), call("clock", {"a": "Argument-two"}, 2)
    )
    results = result("Result-one", number=1), result("Result-two", number=2)
    assert survives(trial, chat(user("Question-one"), both, *results))


def test_a_shrunk_request_keeps_a_mark_for_each_parameters_description_and_choice():
    city = {"type": "string", "description": "Private", "enum": ["Oslo"]}
    (shrunk_tool,) = marked(chat(user(), tools=[weather_tool(city=city)])).tools
    (field,) = shrunk_tool["function"]["parameters"]["properties"].values()
    assert field["description"].startswith("Detail-")
    assert field["enum"][0].startswith("Choice-")


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "image"}, True),
        ({"type": "image", "url": "a.png"}, True),
        ({"type": "file", "file": {}}, True),
        ({"type": "file", "name": "a.txt"}, False),
        ({"type": "file", "url": "a.txt"}, False),
        ({"type": "chart"}, False),
    ],
)
def test_an_attachment_is_told_from_a_tools_own_data(part, expected):
    assert is_attachment(part) == expected


@pytest.mark.parametrize("fatal_key", ["tool_calls", "tool_call_id"])
def test_a_failure_at_a_call_or_at_a_result_is_laid_to_the_tool_loop(fatal_key):
    def fails(sent):
        return any(fatal_key in message for message in sent.messages)

    loop = chat(user(), assistant("", call()), result("4"))
    assert rules_behind(loop, fails, failed={"tool-loop"}) == ["tool-loop"]


def test_prompts_that_only_grow_never_depart_from_each_other():
    first = chat(user("Question-one"))
    second = chat(*first.messages, assistant("Answer-one"), user("Question-two"))
    assert tuple(cache_misses(trial_of(TURNS + REPLY), [[first, second]])) == (0, 0, 0)


def test_the_cache_switch_of_a_template_without_tools_may_change_its_second_prompt():
    stars_past_turns = "{{ '*' if m.role == 'user' and not loop.last and not steady }}"
    text = TURNS.replace("{{ m.content }}", stars_past_turns + "{{ m.content }}") + REPLY
    switch = find_switch(TemplateCache().load(text), reference(), [])
    assert switch.kwargs == {"steady": True}


def test_a_template_that_raises_at_any_tool_fails_the_rule_about_tools(here):
    (here / "t.jinja").write_text("{{ raise_exception('No.') if tools }}" + TURNS + REPLY)
    report = check("t.jinja", runtime="transformers")
    assert [finding.passed for finding in report.findings if finding.id == "tools"] == [False]
