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
_TOOL_AS_JSON = (
    '{"type": "function", "function": {"name": "now", "description": "°C", '
    '"parameters": {"type": "object", "properties": {}}}}'
)
_TOOL_LIST = f"List of tools: [{_TOOL_AS_JSON}]"
_HI = "user\nHi"
_BYE = "assistant\nBye."
_NOW = "<|tool_call_start|>[now()]<|tool_call_end|>"
_MENTION = "End it with </think>."
_BE_KIND = say("system", "Be kind.")


class ExpectedPrompt(NamedTuple):
    """A conversation, and the pieces of the prompt that it must give."""

    chat: Chat
    turns: Sequence[str]
    """These follow the system turn. Each is a role, a newline and a text."""
    system: str = ""
    """This is the conversation's own text in the system turn."""
    tool_list: str = ""
    start: str = ""
    """This comes before the first turn."""
    end: str = ""
    """This comes after the last turn."""

    def expected(self, terse_prompt: str, default_system: str) -> str:
        """Put the prompt together, with the two texts that a template is free to choose."""
        has_system_message = self.chat.messages[0]["role"] in ("system", "developer")
        system = self.system if has_system_message else default_system
        system = "\n\n".join(text for text in (system, terse_prompt) if text)
        system = "\n".join(text for text in (system, self.tool_list) if text)
        turns = list(self.turns)
        if system:
            turns.insert(0, f"system\n{system}")
        return self.start + "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns) + self.end


Prompts = dict[str, ExpectedPrompt]
"""The prompts of one rule, by the names under which a report shows them."""


SYMPTOMS = {
    "developer": "a developer message is not taken as the system prompt",
    "think-mention": "an earlier answer that mentions </think> loses its start",
    "opening-tag": "reasoning that a client sends back inside an answer lacks its opening tag",
    "attachments": "a picture or a file in a message is printed into the prompt as data",
    "wire-format": "turns, tools or calls are not in the form that the model was trained on",
}
TITLES = {
    "developer": "a developer message counts as a system message",
    "think-mention": "an answer that mentions </think> keeps all its text",
    "opening-tag": "past reasoning without <think> gets that tag",
    "attachments": "the data of pictures and files stays out of the prompt",
    "terseness": "the system prompt can ask for short answers",
    "terse-switch": "a request can switch terseness with `terse`",
    "stand-down": "the tool list is left out if LM Studio sends its own",
    "wire-format": "turns, tools, calls and reasoning have the model's format",
}


def sharp_probes(profile: Profile, preserves: bool | None = None) -> dict[str, Prompts]:
    """Return the prompts that Sharp must give in a profile, by the id of their rule.

    `preserves` is the value that `preserve_thinking` is pinned to, if it is.
    """
    return {
        "developer": _developer(),
        "think-mention": _think_mention(profile, preserves),
        "opening-tag": _opening_tag(profile),
        "attachments": _attachments(profile),
        "terseness": _terseness(),
        "terse-switch": _terse_switch(),
        "stand-down": _tool_list_left_out(),
        "wire-format": _turns(profile) | _calls(profile) | _reasoning(profile, preserves),
    }


def unchanged_in(profile_name: str) -> dict[str, Chat]:
    """Return the conversations that Sharp must render just as the stock template does."""
    if profile_name == "early":  # its stock template fails on odd input, or mangles it
        return COMMON
    return COMMON | ODD


def _chat(*messages: Message, tools: Any = None, **kwargs: Any) -> Chat:
    """Make a chat without BOS and generation prompt, so that a fault in those fails one rule."""
    return chat(*messages, tools=tools, bos_token="", add_generation_prompt=False, **kwargs)


def _parts(*types: str) -> list[Message]:
    """Make one part of each type, with data that must not reach the prompt."""
    return [{"type": name, name: {"url": "data:;base64,AAAA"}} for name in types]


def _developer() -> Prompts:
    """Write out that a `developer` message is a system message, wherever it stands."""
    developer = say("developer", "Be kind.")
    return {
        "first message": ExpectedPrompt(
            _chat(developer, user(), tools=[_TOOL]), [_HI], system="Be kind.", tool_list=_TOOL_LIST
        ),
        "later message": ExpectedPrompt(_chat(user(), developer), [_HI, "system\nBe kind."]),
    }


def _think_mention(profile: Profile, preserves: bool | None) -> Prompts:
    """Write out that a past answer which mentions `</think>` is replayed in full."""

    def past(answer: Message, reasoning: str = "<think>Hm.</think>") -> ExpectedPrompt:
        kept = reasoning if preserves else ""
        conversation = _chat(user(), answer, user(), assistant("Bye."))
        return ExpectedPrompt(conversation, [_HI, f"assistant\n{kept}{_MENTION}", _HI, _BYE])

    prompts = {
        "reasoning in its field": past(assistant(_MENTION, reasoning_content="Hm.")),
        "reasoning inline": past(assistant(f"<think>Hm.</think>{_MENTION}")),
    }
    if not profile.opens_think:
        return prompts | {"no reasoning": past(assistant(_MENTION), reasoning="")}
    prompts["raw reasoning inline"] = past(assistant(f"Hm.</think>{_MENTION}"))
    return prompts | _reasoning_sent_twice()


def _opening_tag(profile: Profile) -> Prompts:
    """Write out that reasoning which comes back without `<think>` gets that tag."""
    if not profile.opens_think:  # such a model writes the tag, so only the field shows its lack
        return _reasoning_sent_twice()
    conversation = _chat(user(), assistant("Hm.</think>", call("now")))
    turns = [_HI, f"assistant\n<think>Hm.</think>{_NOW}"]
    return {"raw reasoning before a call": ExpectedPrompt(conversation, turns)}


def _reasoning_sent_twice() -> Prompts:
    """Write out that reasoning in both its field and the content is printed once."""
    conversation = _chat(user(), assistant("Hm.</think>Done", reasoning_content="Hm."))
    turns = [_HI, "assistant\n<think>Hm.</think>Done"]
    return {"reasoning sent twice": ExpectedPrompt(conversation, turns)}


def _attachments(profile: Profile) -> Prompts:
    """Write out what becomes of each type of part that is not plain text."""
    image = "<image>" if profile.sees_images else "[image omitted]"
    images = _parts("image", "image_url", "input_image")
    others = _parts("audio", "audio_url", "input_audio", "video", "video_url", "input_video")
    others += _parts("file", "input_file", "document")
    reasoning = _parts("thinking", "reasoning", "redacted_thinking")
    texts = [{"type": "input_text", "text": "a"}, {"type": "output_text", "text": "a"}]
    roles = ("user", "system", "assistant", "tool")
    image_in_each_role = [say(role, _parts("image_url")) for role in roles]
    return {
        "images": ExpectedPrompt(
            _chat(user([*images, text_part("Describe it.")])),
            [f"user\n{image}[image omitted][image omitted]Describe it."],
        ),
        "other attachments": ExpectedPrompt(
            _chat(user(others)), ["user\n" + "[attachment omitted]" * len(others)]
        ),
        "reasoning parts": ExpectedPrompt(
            _chat(user(), assistant([*reasoning, text_part("Bye.")])), [_HI, _BYE]
        ),
        "other text parts": ExpectedPrompt(_chat(user(texts)), ["user\naa"]),
        "an image from every role": ExpectedPrompt(
            _chat(*image_in_each_role), [f"{role}\n[image omitted]" for role in roles]
        ),
    }


def _terseness() -> Prompts:
    """Write out where in the system turn the terseness prompt stands."""
    return {
        "without a system prompt": ExpectedPrompt(_chat(user(), terse=True), [_HI]),
        "before the tools": ExpectedPrompt(
            _chat(user(), tools=[_TOOL], terse=True), [_HI], tool_list=_TOOL_LIST
        ),
        "after the system text": ExpectedPrompt(
            _chat(_BE_KIND, user(), tools=[_TOOL], terse=True),
            [_HI],
            system="Be kind.",
            tool_list=_TOOL_LIST,
        ),
    }


def _terse_switch() -> Prompts:
    """Write out that the `terse` kwarg changes nothing but the terseness prompt."""
    return {
        "terse=false": ExpectedPrompt(_chat(user(), terse=False), [_HI]),
        "terse=true": ExpectedPrompt(_chat(user(), terse=True), [_HI]),
    }


def _tool_list_left_out() -> Prompts:
    """Write out when the tool list is left out, as it is if LM Studio lists the tools itself."""
    system = "Answer with [TOOL_REQUEST]."
    messages = [say("system", system), user()]
    return {
        "a system prompt with LM Studio's marker": ExpectedPrompt(
            _chat(*messages, tools=[_TOOL]), [_HI], system=system
        ),
        "suppress_tool_instructions=true": ExpectedPrompt(
            _chat(user(), tools=[_TOOL], suppress_tool_instructions=True), [_HI]
        ),
        "suppress_tool_instructions=false": ExpectedPrompt(
            _chat(*messages, tools=[_TOOL], suppress_tool_instructions=False),
            [_HI],
            system=system,
            tool_list=_TOOL_LIST,
        ),
    }


def _turns(profile: Profile) -> Prompts:
    """Write out the frames of turns, the tool list and the start of the reply."""
    reply_start = "<|im_start|>assistant\n"
    if profile.opens_think:
        reply_start += "<think>"
    parts = [text_part("a"), {"type": "chart"}, text_part("b")]
    several = [_BE_KIND, user(" 語\n"), assistant(" a "), _BE_KIND, user("{{ x }}"), assistant("")]
    return {
        "one question": ExpectedPrompt(
            chat(user(), bos_token="<s>"), [_HI], start="<s>", end=reply_start
        ),
        "empty system text": ExpectedPrompt(_chat(say("system", ""), user()), [_HI]),
        "several turns": ExpectedPrompt(
            _chat(*several),
            ["user\n 語\n", "assistant\n a ", "system\nBe kind.", "user\n{{ x }}", "assistant\n"],
            system="Be kind.",
        ),
        "content in parts": ExpectedPrompt(_chat(user(parts)), ['user\na{"type": "chart"}b']),
        "two tools": ExpectedPrompt(
            _chat(_BE_KIND, user(), tools=[_TOOL, _TOOL]),
            [_HI],
            system="Be kind.",
            tool_list=f"List of tools: [{_TOOL_AS_JSON}, {_TOOL_AS_JSON}]",
        ),
        "no tools in the list": ExpectedPrompt(_chat(user(), tools=[]), [_HI]),
    }


def _calls(profile: Profile) -> Prompts:
    """Write out the form of tool calls, with each type of argument."""

    def calling(arguments: Message, printed: str) -> ExpectedPrompt:
        conversation = _chat(user(), assistant("", call("run", arguments)), say("tool", "4"))
        reply = f"assistant\n<|tool_call_start|>[run({printed})]<|tool_call_end|>"
        return ExpectedPrompt(conversation, [_HI, reply, "tool\n4"])

    if profile.escapes:
        printed_string = r"'it\'s \\\n\r'"
        printed_list = '["é", null]'
    else:
        printed_string = "'it's \\\n\r'"
        printed_list = "['é', None]"
    two_calls = assistant("One moment.", call("now"), call("now"))
    continued = assistant("So CONTINUE_FINAL_MESSAGE_TAG ", call("now"))
    prompts = {
        "two calls": ExpectedPrompt(
            _chat(user(), two_calls),
            [_HI, "assistant\nOne moment.<|tool_call_start|>[now(), now()]<|tool_call_end|>"],
        ),
        "string arguments": calling({"code": "it's \\\n\r"}, f"code={printed_string}"),
        "scalar arguments": calling(
            {"a": 3, "b": -0.5, "c": True, "d": None}, "a=3, b=-0.5, c=True, d=None"
        ),
        "nested arguments": calling(
            {"a": ["é", None], "b": {"c": [True]}}, f'a={printed_list}, b={{"c": [true]}}'
        ),
        "continuation tag": ExpectedPrompt(
            _chat(user(), continued), [_HI, f"assistant\nSo {_NOW}CONTINUE_FINAL_MESSAGE_TAG "]
        ),
    }
    if profile.name != "early":  # whose stock template fails on these
        odd_call = assistant(None, call("now", "{}")["function"])
        prompts["odd input"] = ExpectedPrompt(
            _chat(user(["a"]), odd_call, say("tool", {"b": 4})),
            ["user\na", f"assistant\n{_NOW}", 'tool\n{"b": 4}'],
        )
    return prompts


def _reasoning(profile: Profile, preserves: bool | None) -> Prompts:
    """Write out which past turns keep their reasoning, with and without `preserve_thinking`."""
    messages = [
        user(),
        assistant("a", reasoning_content="One."),
        user(),
        assistant("<think>Two.</think> b", call("now")),
        say("tool", "4"),
        assistant("c", thinking="", reasoning="Three.", reasoning_content="Unused."),
    ]

    def turns(*, keeps_all: bool) -> list[str]:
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
        "reasoning": ExpectedPrompt(_chat(*messages), turns(keeps_all=preserves is True)),
        "preserved reasoning": ExpectedPrompt(
            _chat(*messages, preserve_thinking=True), turns(keeps_all=preserves is not False)
        ),
    }
