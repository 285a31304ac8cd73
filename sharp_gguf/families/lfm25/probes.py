"""Conversations that meet one of Sharp's changes each. `check` and the tests share them."""

from typing import Any

from sharp_gguf.families.lfm25.profiles import Profile
from sharp_gguf.jinja.chats import (
    WEATHER_TOOL,
    Chat,
    Message,
    assistant,
    call,
    chat,
    say,
    text_part,
    user,
)
from sharp_gguf.jinja.conversations import COMMON, ODD

_IMAGES = ("image", "image_url", "input_image")
_ATTACHMENTS = (
    *("audio", "audio_url", "input_audio", "video", "video_url", "input_video"),
    *("file", "input_file", "document"),
)
_REASONING = ("thinking", "reasoning", "redacted_thinking")
_MENTION = "End it with </think>."
_LM_STUDIO = say("system", "Answer with [TOOL_REQUEST].")


def _probe(*messages: Message, tools: bool = False, **kwargs: Any) -> Chat:
    """Without BOS and generation prompt, so that a fault in those fails no other row."""
    listed = [WEATHER_TOOL] if tools else None
    return chat(*messages, tools=listed, bos_token="", add_generation_prompt=False, **kwargs)


def _past(turn: Message) -> Chat:
    return _probe(user(), turn, user(), assistant("Bye."))


def _parts(*kinds: str) -> list[Message]:
    return [{"type": kind, kind: {"url": "data:;base64,AAAA"}} for kind in kinds]


TERSE_ON, TERSE_OFF = _probe(user(), terse=True), _probe(user(), terse=False)
TERSE_UNSAID = _probe(user())

TITLES = {
    "developer": "fix 1: developer is system",
    "think-mention": "fix 2: an answer that mentions </think> survives",
    "opening-tag": "fix 3: raw reasoning gets its opening tag",
    "attachments": "fix 4: attachments stay out of the prompt",
    "terseness": "terseness prompt",
    "terse-switch": "the terse kwarg switches it",
    "stand-down": "tool list stands down for [TOOL_REQUEST]",
}


def sharp_probes(profile: Profile) -> dict[str, dict[str, Chat]]:
    """By row, then by name. The profile's stock template fails at least one in each row."""
    mentions = {
        "reasoning in its field": _past(assistant(_MENTION, reasoning_content="Hm.")),
        "reasoning inline": _past(assistant(f"<think>Hm.</think>{_MENTION}")),
    }
    twice = {
        "reasoning sent twice": _probe(
            user(), assistant("Hm.</think>Done", reasoning_content="Hm.")
        )
    }
    if profile.opens_think:
        mentions |= {"raw reasoning inline": _past(assistant(f"Hm.</think>{_MENTION}"))} | twice
        raw = {"raw reasoning before a call": _probe(user(), assistant("Hm.</think>", call()))}
    else:  # such a model writes the tag itself, so reasoning is known as raw only by its field
        mentions["no reasoning"] = _past(assistant(_MENTION))
        raw = twice
    texts = [{"type": kind, "text": "a"} for kind in ("input_text", "output_text")]
    return {
        "developer": {
            "first message": _probe(say("developer", "Be kind."), user(), tools=True),
            "later message": _probe(user(), say("developer", "Be kind.")),
        },
        "think-mention": mentions,
        "opening-tag": raw,
        "attachments": {
            "images": _probe(user([*_parts(*_IMAGES), text_part("Describe it.")])),
            "other attachments": _probe(user(_parts(*_ATTACHMENTS))),
            "reasoning parts": _probe(user(), assistant([*_parts(*_REASONING), text_part("42")])),
            "other text parts": _probe(user(texts)),
            "other roles": _probe(
                *(say(role, _parts("image_url")) for role in ("system", "assistant", "tool"))
            ),
        },
        "terseness": {
            "alone": TERSE_ON,
            "before the tools": _probe(user(), tools=True, terse=True),
            "after the system text": _probe(
                say("system", "Be kind."), user(), tools=True, terse=True
            ),
        },
        "terse-switch": {"terse=false": TERSE_OFF, "terse=true": TERSE_ON},
        "stand-down": {
            "marker": _probe(_LM_STUDIO, user(), tools=True),
            "suppressed": _probe(user(), tools=True, suppress_tool_instructions=True),
            "kept": _probe(_LM_STUDIO, user(), tools=True, suppress_tool_instructions=False),
        },
    }


def unchanged_in(profile_name: str) -> dict[str, Chat]:
    """What Sharp must render as stock does. `early`'s stock fails on odd input, or mangles it."""
    return COMMON if profile_name == "early" else COMMON | ODD
