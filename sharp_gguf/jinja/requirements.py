"""What a template needs of a request before it renders one at all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, Message, chat, say, text_part, user
from sharp_gguf.jinja.constructs import JINJA2, Engine
from sharp_gguf.jinja.parts import SYSTEM_ROLES
from sharp_gguf.jinja.sandbox import Program

_QUESTION = "How far is the moon?"
_STAND_INS = ("stand-in", [{"name": "stand-in"}])
"""The values that are tried for variables which only the template's vendor knows."""


@dataclass(frozen=True)
class InputRequirements:
    """What must be added to a plain conversation, or changed in it, for a template to take it."""

    parts_only: bool = False
    """Content must be a list of parts. Runtimes convert a string for such a template."""
    tools: Sequence[Any] | None = None
    """What a request without tools must pass, for a template that never tests for them."""
    needs_system: bool = False
    """The conversation must open with a system message."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The variables of its own that it cannot do without, with values that stand in for them."""

    def fit(self, plain: Chat) -> Chat:
        """Return a conversation that meets these requirements, and otherwise says the same."""
        if self == _NONE:
            return plain
        messages = list(plain.messages)
        if self.needs_system and not (messages and messages[0]["role"] in SYSTEM_ROLES):
            messages.insert(0, say("system", "Be kind."))
        if self.parts_only:
            messages = [in_parts(message) for message in messages]
        return Chat(messages, plain.tools or self.tools, {**self.variables, **plain.kwargs})


_NONE = InputRequirements()


def in_parts(message: Message) -> Message:
    """Return a message with a list of one part in place of its content, if that is a string."""
    content = message.get("content")
    if not isinstance(content, str):
        return message
    return {**message, "content": [text_part(content)]}


def requirements_of(
    program: Program, supplied: Mapping[str, Any], engine: Engine = JINJA2
) -> InputRequirements | None:
    """Find the least that puts a user's message in the prompt, or None if nothing does.

    `supplied` holds the variables that the model provides, such as its special tokens.
    """

    def works(requirements: InputRequirements) -> bool:
        context = requirements.fit(chat(user(_QUESTION))).context(**supplied)
        return _QUESTION in (program.render(context, engine=engine).text or "")

    unknown_names = sorted(program.reads - chat().context(**supplied).keys())
    found = next(filter(works, _candidates(unknown_names)), None)
    if found is None:
        return None
    needed = fewest_variables(found.variables, lambda fewer: works(replace(found, variables=fewer)))
    return replace(found, variables=needed)


def fewest_variables(
    variables: Mapping[str, Any], are_enough: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """Leave out each of a template's variables in turn, for good if the rest are enough."""
    kept = dict(variables)
    for left_out in variables:
        fewer = {name: value for name, value in kept.items() if name != left_out}
        if are_enough(fewer):
            kept = fewer
    return kept


def _candidates(unknown_names: Sequence[str]) -> Iterator[InputRequirements]:
    """Yield the requirements that are worth a try, from the least to the most."""
    with_stand_ins = [dict.fromkeys(unknown_names, value) for value in _STAND_INS]
    for variables in ({}, *with_stand_ins):
        for needs_system in (False, True):
            for tools in (None, [], [WEATHER_TOOL]):
                for parts_only in (False, True):
                    yield InputRequirements(parts_only, tools, needs_system, variables)
