"""Whether `llama-server` finds reasoning in a template for which it derives a parser.

If it finds none, it passes `enable_thinking=false` to every request that does not say otherwise.
"""

import re
from collections.abc import Callable

from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, assistant, call, chat, user

_MARKER = r"(?:<[^>]*>|\[[^\]]*\])"
"""The server takes anything in angle or square brackets for a marker."""
_MARKER_OR_CHARACTER = re.compile(rf"(?s){_MARKER}|.")
_TWO_MARKERS = re.compile(rf"\s*{_MARKER}\s*{_MARKER}\s*")
_TAIL_CHARS = 64
_QUESTION = user("Question-one, in words")
_REASONING = "Reasoning-one"

RenderText = Callable[[Chat], str | None]
"""A function that gives a conversation's prompt, or None if the template raises."""


def finds_reasoning(source: str, render: RenderText, *, is_newer: bool) -> bool:
    """Tell whether a template's source, its past turns or its switch show the server reasoning."""
    if _is_known_by_source(source, is_newer=is_newer):
        return True
    return _replays_reasoning(render) or _switch_adds_tags(render)


def _is_known_by_source(source: str, *, is_newer: bool) -> bool:
    """Recognise the templates of early Qwen, of Granite 3.3 and, in newer builds, of Nemotron."""
    if "<SPECIAL_12>" in source:
        return is_newer and "<SPECIAL_10>" in source and "<SPECIAL_11>" in source
    is_early_qwen = "content.split('</think>')" in source and "reasoning_content" not in source
    return is_early_qwen or "Write your thoughts between <think></think>" in source


def _replays_reasoning(render: RenderText) -> bool:
    """Tell whether past reasoning is printed with a marker after it, or only beside a call."""
    kwargs = {"add_generation_prompt": False, "enable_thinking": True}
    answer = assistant("Cold.", reasoning_content=_REASONING)
    prompt = render(chat(_QUESTION, answer, tools=None, **kwargs)) or ""
    if _REASONING in prompt:
        return bool(re.search(rf"{_REASONING}\s*{_MARKER}", prompt))
    calling = assistant("", call("weather", {"city": "Paris"}), reasoning_content=_REASONING)
    with_answer = render(chat(_QUESTION, answer, tools=[WEATHER_TOOL], **kwargs)) or ""
    with_call = render(chat(_QUESTION, calling, tools=[WEATHER_TOOL], **kwargs)) or ""
    return _REASONING in with_call and _REASONING not in with_answer


def _switch_adds_tags(render: RenderText) -> bool:
    """Tell whether `enable_thinking`, one way or the other, adds something to the prompt's end."""
    on = render(chat(_QUESTION, enable_thinking=True))
    off = render(chat(_QUESTION, enable_thinking=False))
    if on is None or off is None:
        return False
    only_on, only_off = _differing_parts(on, off)
    if only_on and only_off:
        return _adds_two_markers(on, off) or _adds_two_markers(off, on)
    # The server trims the addition and not the prompt, so it misses one that ends in a newline.
    if only_on:
        return on.endswith(only_on)
    return bool(only_off) and off.endswith(only_off)


def _differing_parts(first: str, second: str) -> tuple[str, str]:
    """Return two texts, trimmed, without their common start and end. No marker is cut in two."""
    left = _MARKER_OR_CHARACTER.findall(first)
    right = _MARKER_OR_CHARACTER.findall(second)
    # The first round strips the common start, and the second, in the old order, the common end.
    for _ in range(2):
        left.reverse()
        right.reverse()
        while left and right and left[-1] == right[-1]:
            left.pop()
            right.pop()
    return "".join(left).strip(), "".join(right).strip()


def _adds_two_markers(shorter: str, longer: str) -> bool:
    """Tell whether `longer` ends as `shorter` does, and then has a pair like `<think></think>`."""
    tail = shorter[-_TAIL_CHARS:]
    if not tail or tail not in longer:
        return False
    _, _, addition = longer.rpartition(tail)
    return bool(_TWO_MARKERS.fullmatch(addition))
