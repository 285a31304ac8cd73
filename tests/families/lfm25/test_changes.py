"""Each of Sharp's changes, both ways: stock has the bug, and ours gives the exact text."""

import json

import pytest
from jinja2 import Environment, nodes

from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, say, text_part, user
from sharp_gguf.jinja.portable import without_generation_tags
from tests.support.engines import in_transformers, sharp
from tests.support.stock import PROFILES, stock

each_profile = pytest.mark.parametrize("profile", PROFILES)
TOOLS = [WEATHER_TOOL]
TOOL_LIST = f"List of tools: [{json.dumps(WEATHER_TOOL, ensure_ascii=False)}]"
CALL = "<|tool_call_start|>[weather()]<|tool_call_end|>"
WORDING = """\
the answer first and add only what makes it correct and usable.
Leave out greetings, restatements of the question, filler, polite hedging and anything you have \
already said.
Brevity never costs a needed step, warning, caveat or detail. When unsure, say so and why.
Write plain prose unless a list or code is clearer.
When a request can be read in several ways, ask one precise question instead of guessing."""


def turns(text, one, **kwargs):
    """The prompt as pairs of a role and its text."""
    context = one.context(bos_token="", add_generation_prompt=False, **kwargs)
    pieces = in_transformers(text, context).split("<|im_end|>\n")[:-1]
    return [tuple(piece.removeprefix("<|im_start|>").split("\n", 1)) for piece in pieces]


def only_ours_gives(profile, one, index, expected):
    assert turns(sharp(profile), one, terse=False)[index] == expected
    assert turns(stock(profile), one)[index] != expected


def past(turn):
    return chat(user(), turn, user(), assistant("Bye."))


@each_profile
def test_developer_is_system(profile):
    first = chat(say("developer", "Be kind."), user(), tools=TOOLS)
    only_ours_gives(profile, first, 0, ("system", f"Be kind.\n{TOOL_LIST}"))
    only_ours_gives(profile, chat(user(), say("developer", "Stop.")), 1, ("system", "Stop."))


@each_profile
@pytest.mark.parametrize(
    "turn",
    [
        assistant("End it with </think>.", reasoning_content="r"),
        assistant(" <think>r</think>\nEnd it with </think>. "),
        assistant(" r\n</think>End it with </think>.", thinking="r "),
    ],
)
def test_an_answer_that_mentions_the_closing_tag_survives(profile, turn):
    only_ours_gives(profile, past(turn), 1, ("assistant", "End it with </think>."))


@each_profile
def test_an_untagged_head_is_reasoning_only_in_think(profile):
    content = "r</think>End it with </think>."
    replayed = "End it with </think>." if profile == "think" else content
    only_ours_gives(profile, past(assistant(content)), 1, ("assistant", replayed))


@each_profile
def test_reasoning_sent_twice_is_printed_once(profile):
    twice = chat(user(), assistant("r</think> Done", reasoning_content="r"))
    only_ours_gives(profile, twice, 1, ("assistant", "<think>r</think> Done"))


def test_raw_reasoning_gets_its_opening_tag():
    raw = chat(user(), assistant("r</think>", call()))
    only_ours_gives("think", raw, 1, ("assistant", f"<think>r</think>{CALL}"))


@each_profile
@pytest.mark.parametrize(
    ("kinds", "shown"),
    [
        ("input_text output_text", "a"),
        ("thinking reasoning redacted_thinking", ""),
        ("image_url input_image", "[image omitted]"),
        ("audio audio_url input_audio video video_url input_video", "[attachment omitted]"),
        ("file input_file document", "[attachment omitted]"),
    ],
)
def test_attachments_stay_out_of_the_prompt(profile, kinds, shown):
    for kind in kinds.split():
        parts = [{"type": kind, "text": "a", "data": "AAAA"}, text_part("?")]
        only_ours_gives(profile, chat(user(parts)), 0, ("user", f"{shown}?"))
        for role in ("system", "assistant", "tool"):
            ours = turns(sharp(profile), chat(say(role, parts)), terse=False)
            assert ours == [(role, f"{shown}?")]


@each_profile
def test_only_vision_keeps_images(profile):
    shown = "<image>" if profile == "vision" else "[image omitted]"
    assert turns(sharp(profile), chat(user([{"type": "image"}])), terse=False) == [("user", shown)]


@each_profile
def test_the_terseness_prompt_and_its_place(profile):
    start = "Once you have finished thinking, put" if profile == "think" else "Put"
    prompt = f"{start} {WORDING}"
    assert turns(sharp(profile), chat(user())) == [("system", prompt), ("user", "Hi")]
    full = chat(say("system", "Be kind."), user(), tools=TOOLS)
    assert turns(sharp(profile), full)[0] == ("system", f"Be kind.\n\n{prompt}\n{TOOL_LIST}")


@pytest.mark.parametrize(
    ("default", "kwargs", "on"),
    [
        (True, {}, True),
        (True, {"terse": None}, True),
        (True, {"terse": False}, False),
        (False, {}, False),
        (False, {"terse": True}, True),
    ],
)
def test_a_request_overrides_the_terse_default(default, kwargs, on):
    found = turns(sharp(terse=default, prompt="Short."), chat(user(), **kwargs))
    assert found == [("system", "Short.")] * on + [("user", "Hi")]


@each_profile
def test_the_tool_list_stands_down(profile):
    def system(text, **kwargs):
        return chat(say("system", text), user(), tools=TOOLS, **kwargs)

    marker = "Use [TOOL_REQUEST]."
    only_ours_gives(profile, system(marker), 0, ("system", marker))
    only_ours_gives(profile, system("a", suppress_tool_instructions=True), 0, ("system", "a"))
    kept = turns(sharp(profile), system(marker, suppress_tool_instructions=False), terse=False)
    assert kept[0] == ("system", f"{marker}\n{TOOL_LIST}")


def loop_only_appends(text, profile, inline):
    opened = "" if profile == "think" else "<think>"
    kwargs = {"preserve_thinking": True} if profile == "standard" else {}
    messages, so_far = [user()], ""
    for step in range(4):
        prompt = in_transformers(text, chat(*messages, tools=TOOLS, **kwargs).context())
        if not prompt.startswith(so_far):
            return False
        thought = f"Step {step}.\n"
        written = f"{opened}{thought}</think>\nOne moment."
        so_far = f"{prompt}{written}{CALL}<|im_end|>"
        apart = assistant("\nOne moment.", call(), reasoning_content=thought)
        messages += [assistant(written, call()) if inline else apart, say("tool", "4")]
    return True


@each_profile
@pytest.mark.parametrize("inline", [False, True])
def test_a_tool_loop_only_appends(profile, inline):
    assert loop_only_appends(sharp(profile), profile, inline)


def test_stocks_tool_loop_does_not_append_with_inline_reasoning():
    assert not loop_only_appends(stock("think"), "think", inline=True)


@each_profile
def test_vllm_sees_a_loop_over_content(profile):
    tree = Environment().parse(without_generation_tags(sharp(profile)))
    assert "content" in [getattr(loop.iter, "name", None) for loop in tree.find_all(nodes.For)]
