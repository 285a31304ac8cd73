"""Conversations with the prompts that they must give, written out.

Nothing here is taken from the bundled template, so a fault in it fails its own check.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.families.lfm25.profiles import Profile
from sharp_gguf.jinja.chats import Chat, Message, assistant, call, chat, say, text_part, user

_TOOL = {
    "type": "function",
    "function": {
        "name": "now",
        "description": "°C",
        "parameters": {"type": "object", "properties": {}},
    },
}
_LISTED = (
    '{"type": "function", "function": {"name": "now", "description": "°C", '
    '"parameters": {"type": "object", "properties": {}}}}'
)
_TOOL_LIST = f"List of tools: [{_LISTED}]"
_HI, _BYE = "user\nHi", "assistant\nBye."
_NOW = "<|tool_call_start|>[now()]<|tool_call_end|>"
_MENTION = "End it with </think>."
_IMAGES = ("image_url", "input_image")
_OTHERS = ("audio", "audio_url", "input_audio", "video", "video_url", "input_video")
_OTHERS_TOO = ("file", "input_file", "document")
_REASONING = ("thinking", "reasoning", "redacted_thinking")


class ExpectedPrompt(NamedTuple):
    chat: Chat
    turns: Sequence[str]
    """After the system turn: each is its role, a newline and its text."""
    system: str = ""
    tool_list: str = ""
    start: str = ""
    end: str = ""

    def expected(self, terse_prompt: str, default_system: str) -> str:
        leads = self.chat.messages[0]["role"] in ("system", "developer")
        given = self.system if leads else default_system
        instructions = "\n\n".join(filter(None, [given, terse_prompt]))
        system = "\n".join(filter(None, [instructions, self.tool_list]))
        turns = ([f"system\n{system}"] if system else []) + list(self.turns)
        return self.start + "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns) + self.end


def _chat(*messages: Message, tools: Any = None, **kwargs: Any) -> Chat:
    """Without BOS and generation prompt, so that a fault in those fails no other row."""
    return chat(*messages, tools=tools, bos_token="", add_generation_prompt=False, **kwargs)


def _parts(*kinds: str) -> list[Message]:
    return [{"type": kind, kind: {"url": "data:;base64,AAAA"}} for kind in kinds]


_TERSE_ON, _TERSE_OFF = _chat(user(), terse=True), _chat(user(), terse=False)

SYMPTOMS = {
    "developer": "a developer message is not taken as the system prompt",
    "think-mention": "an earlier answer that mentions </think> loses its start",
    "opening-tag": "reasoning that a client sends back inside an answer lacks its opening tag",
    "attachments": "a picture or a file in a message is printed into the prompt as data",
    "wire-format": "turns, tools or calls are not in the form that the model was trained on",
}
TITLES = {
    "developer": "fix 1: developer is system",
    "think-mention": "fix 2: an answer that mentions </think> survives",
    "opening-tag": "fix 3: raw reasoning gets its opening tag",
    "attachments": "fix 4: attachments stay out of the prompt",
    "terseness": "terseness prompt",
    "terse-switch": "the terse kwarg switches it",
    "stand-down": "tool list stands down for [TOOL_REQUEST]",
    "wire-format": "wire format: turns, tools, calls and reasoning",
}


def sharp_probes(
    profile: Profile, preserves: bool | None = None
) -> dict[str, dict[str, ExpectedPrompt]]:
    """By row, then by name. The profile's stock template fails at least one in each row.

    `preserves` is the value that `preserve_thinking` is pinned to, if it is.
    """

    def past(turn: Message, text: str, reasoning: str = "<think>Hm.</think>") -> ExpectedPrompt:
        replayed = f"assistant\n{reasoning if preserves else ''}{text}"
        return ExpectedPrompt(
            _chat(user(), turn, user(), assistant("Bye.")), [_HI, replayed, _HI, _BYE]
        )

    mentions = {
        "reasoning in its field": past(assistant(_MENTION, reasoning_content="Hm."), _MENTION),
        "reasoning inline": past(assistant(f"<think>Hm.</think>{_MENTION}"), _MENTION),
    }
    twice = {
        "reasoning sent twice": ExpectedPrompt(
            _chat(user(), assistant("Hm.</think>Done", reasoning_content="Hm.")),
            [_HI, "assistant\n<think>Hm.</think>Done"],
        )
    }
    if profile.opens_think:
        mentions |= {
            "raw reasoning inline": past(assistant(f"Hm.</think>{_MENTION}"), _MENTION)
        } | twice
        calling = _chat(user(), assistant("Hm.</think>", call("now")))
        raw = {
            "raw reasoning before a call": ExpectedPrompt(
                calling, [_HI, f"assistant\n<think>Hm.</think>{_NOW}"]
            )
        }
    else:  # such a model writes the tag itself, so reasoning is known as raw only by its field
        mentions["no reasoning"] = past(assistant(_MENTION), _MENTION, "")
        raw = twice
    image = "<image>" if profile.sees_images else "[image omitted]"
    texts = [{"type": kind, "text": "a"} for kind in ("input_text", "output_text")]
    roles = ("user", "system", "assistant", "tool")
    kind, marker = say("system", "Be kind."), "Answer with [TOOL_REQUEST]."
    return {
        "developer": {
            "first message": ExpectedPrompt(
                _chat(say("developer", "Be kind."), user(), tools=[_TOOL]),
                [_HI],
                "Be kind.",
                _TOOL_LIST,
            ),
            "later message": ExpectedPrompt(
                _chat(user(), say("developer", "Be kind.")), [_HI, "system\nBe kind."]
            ),
        },
        "think-mention": mentions,
        "opening-tag": raw,
        "attachments": {
            "images": ExpectedPrompt(
                _chat(user([*_parts("image", *_IMAGES), text_part("Describe it.")])),
                [f"user\n{image}[image omitted][image omitted]Describe it."],
            ),
            "other attachments": ExpectedPrompt(
                _chat(user(_parts(*_OTHERS, *_OTHERS_TOO))), ["user\n" + "[attachment omitted]" * 9]
            ),
            "reasoning parts": ExpectedPrompt(
                _chat(user(), assistant([*_parts(*_REASONING), text_part("Bye.")])), [_HI, _BYE]
            ),
            "other text parts": ExpectedPrompt(_chat(user(texts)), ["user\naa"]),
            "every role": ExpectedPrompt(
                _chat(*(say(role, _parts("image_url")) for role in roles)),
                [f"{role}\n[image omitted]" for role in roles],
            ),
        },
        "terseness": {
            "alone": ExpectedPrompt(_TERSE_ON, [_HI]),
            "before the tools": ExpectedPrompt(
                _chat(user(), tools=[_TOOL], terse=True), [_HI], "", _TOOL_LIST
            ),
            "after the system text": ExpectedPrompt(
                _chat(kind, user(), tools=[_TOOL], terse=True), [_HI], "Be kind.", _TOOL_LIST
            ),
        },
        "terse-switch": {
            "terse=false": ExpectedPrompt(_TERSE_OFF, [_HI]),
            "terse=true": ExpectedPrompt(_TERSE_ON, [_HI]),
        },
        "stand-down": {
            "marker": ExpectedPrompt(
                _chat(say("system", marker), user(), tools=[_TOOL]), [_HI], marker
            ),
            "suppressed": ExpectedPrompt(
                _chat(user(), tools=[_TOOL], suppress_tool_instructions=True), [_HI]
            ),
            "kept": ExpectedPrompt(
                _chat(
                    say("system", marker), user(), tools=[_TOOL], suppress_tool_instructions=False
                ),
                [_HI],
                marker,
                _TOOL_LIST,
            ),
        },
        "wire-format": _turns(profile) | _calls(profile) | _reasoning(profile, preserves),
    }


def _turns(profile: Profile) -> dict[str, ExpectedPrompt]:
    opening = "<|im_start|>assistant\n" + ("<think>" if profile.opens_think else "")
    kind, parts = say("system", "Be kind."), [text_part("a"), {"type": "chart"}, text_part("b")]
    return {
        "one question": ExpectedPrompt(
            chat(user(), bos_token="<s>"), [_HI], start="<s>", end=opening
        ),
        "empty system text": ExpectedPrompt(_chat(say("system", ""), user()), [_HI]),
        "several turns": ExpectedPrompt(
            _chat(kind, user(" 語\n"), assistant(" a "), kind, user("{{ x }}"), assistant("")),
            ["user\n 語\n", "assistant\n a ", "system\nBe kind.", "user\n{{ x }}", "assistant\n"],
            "Be kind.",
        ),
        "parts": ExpectedPrompt(_chat(user(parts)), ['user\na{"type": "chart"}b']),
        "two tools": ExpectedPrompt(
            _chat(kind, user(), tools=[_TOOL] * 2),
            [_HI],
            "Be kind.",
            f"List of tools: [{_LISTED}, {_LISTED}]",
        ),
        "no tools in the list": ExpectedPrompt(_chat(user(), tools=[]), [_HI]),
    }


def _calls(profile: Profile) -> dict[str, ExpectedPrompt]:
    def calling(arguments: Message, text: str) -> ExpectedPrompt:
        made = f"assistant\n<|tool_call_start|>[run({text})]<|tool_call_end|>"
        return ExpectedPrompt(
            _chat(user(), assistant("", call("run", arguments)), say("tool", "4")),
            [_HI, made, "tool\n4"],
        )

    two = assistant("One moment.", call("now"), call("now"))
    continued = assistant("So CONTINUE_FINAL_MESSAGE_TAG ", call("now"))
    probes = {
        "two calls": ExpectedPrompt(
            _chat(user(), two),
            [_HI, "assistant\nOne moment.<|tool_call_start|>[now(), now()]<|tool_call_end|>"],
        ),
        "string arguments": calling(
            {"code": "it's \\\n\r"},
            r"code='it\'s \\\n\r'" if profile.escapes else "code='it's \\\n\r'",
        ),
        "scalar arguments": calling(
            {"a": 3, "b": -0.5, "c": True, "d": None}, "a=3, b=-0.5, c=True, d=None"
        ),
        "nested arguments": calling(
            {"a": ["é", None], "b": {"c": [True]}},
            ('a=["é", null]' if profile.escapes else "a=['é', None]") + ', b={"c": [true]}',
        ),
        "continuation tag": ExpectedPrompt(
            _chat(user(), continued), [_HI, f"assistant\nSo {_NOW}CONTINUE_FINAL_MESSAGE_TAG "]
        ),
    }
    if profile.name != "early":  # whose stock fails on these
        odd = assistant(None, call("now", "{}")["function"])
        probes["odd input"] = ExpectedPrompt(
            _chat(user(["a"]), odd, say("tool", {"b": 4})),
            ["user\na", f"assistant\n{_NOW}", 'tool\n{"b": 4}'],
        )
    return probes


def _reasoning(profile: Profile, preserves: bool | None) -> dict[str, ExpectedPrompt]:
    messages = [
        user(),
        assistant("a", reasoning_content="One."),
        user(),
        assistant("<think>Two.</think> b", call("now")),
        say("tool", "4"),
        assistant("c", thinking="", reasoning="Three.", reasoning_content="Unused."),
    ]

    def turns(keeps_all: bool | None) -> list[str]:
        first = "<think>One.</think>a" if keeps_all else "a"
        second = "<think>Two.</think> b" if keeps_all or profile.keep_from == "user" else "b"
        return [
            _HI,
            f"assistant\n{first}",
            _HI,
            f"assistant\n{second}{_NOW}",
            "tool\n4",
            "assistant\n<think>Three.</think>c",
        ]

    return {
        "reasoning": ExpectedPrompt(_chat(*messages), turns(preserves)),
        "preserved reasoning": ExpectedPrompt(
            _chat(*messages, preserve_thinking=True), turns(preserves is not False)
        ),
    }


def unchanged_in(profile_name: str) -> dict[str, Chat]:
    """What Sharp must render as stock does. `early`'s stock fails on odd input, or mangles it."""
    return COMMON if profile_name == "early" else COMMON | ODD
