"""What a template needs of a request before it renders one at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, Message, chat, say, text_part, user
from sharp_gguf.jinja.constructs import JINJA2, Engine
from sharp_gguf.jinja.sandbox import Program

QUESTION = "How far is the moon?"
_SYSTEM_ROLES = ("system", "developer")
_STAND_INS = ("stand-in", [{"name": "stand-in"}])


@dataclass(frozen=True)
class InputRequirements:
    parts_only: bool = False
    """Content must be a list of parts. Runtimes convert a string for such a template."""
    tools: Sequence[Any] | None = None
    """What a request without tools must pass, for a template that never tests for them."""
    needs_system: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The variables of its own that it cannot do without, with values that stand in for them."""

    def fit(self, plain: Chat) -> Chat:
        if self == _NONE:
            return plain
        messages = list(plain.messages)
        if self.needs_system and not (messages and messages[0]["role"] in _SYSTEM_ROLES):
            messages.insert(0, say("system", "Be kind."))
        if self.parts_only:
            messages = [in_parts(message) for message in messages]
        return Chat(messages, plain.tools or self.tools, {**self.variables, **plain.kwargs})


_NONE = InputRequirements()


def in_parts(message: Message) -> Message:
    content = message.get("content")
    return {**message, "content": [text_part(content)]} if isinstance(content, str) else message


def requirements_of(
    program: Program, supplied: Mapping[str, Any], engine: Engine = JINJA2
) -> InputRequirements | None:
    """The least that puts a user's message in the prompt, or None if nothing does.

    `supplied` holds the variables that the model provides, such as its special tokens.
    """

    def works(requirements: InputRequirements) -> bool:
        context = requirements.fit(chat(user(QUESTION))).context(**supplied)
        return QUESTION in (program.render(context, engine=engine).text or "")

    shapes = [
        InputRequirements(parts_only, tools, needs_system)
        for needs_system in (False, True)
        for tools in (None, [], [WEATHER_TOOL])
        for parts_only in (False, True)
    ]
    if found := next(filter(works, shapes), None):
        return found
    unknown = sorted(program.reads - chat().context(**supplied).keys())
    filled = (
        replace(shape, variables=dict.fromkeys(unknown, value))
        for value in _STAND_INS
        for shape in shapes
    )
    if found := next(filter(works, filled), None):
        for name in unknown:
            fewer = {key: value for key, value in found.variables.items() if key != name}
            if works(without := replace(found, variables=fewer)):
                found = without
    return found
