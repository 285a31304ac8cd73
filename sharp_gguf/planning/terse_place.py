"""Where the terseness prompt can go without costing the vendor's default system prompt."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.frames import units
from sharp_gguf.checks.judging import kwargs_of
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTION
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, say
from sharp_gguf.jinja.prelude import Terseness
from sharp_gguf.jinja.sandbox import SOME_DAY

_ANOTHER_DAY = "2027-11-02T04:41:53"
_KWARG_VALUES = (True, False, "Kwarg-one", [{"title": "Kwarg-one", "text": "Kwarg-two"}])


def place(subject: Subject, terseness: Terseness) -> Terseness:
    """`terseness`, with what must precede it in each kind of request that has no system text."""
    tools = [WEATHER_TOOL] if "tools" in subject.program.reads else None
    bare, with_tools = [ASKED, HISTORY], [replace(ASKED, tools=tools)]
    empty = [_with_system(one, "") for one in (ASKED, *with_tools)]
    groups = (bare, with_tools, empty)
    leads = [_lead(subject, chats) for chats in groups]

    def varies_with(name: str) -> bool:
        return any(
            lead is not None and not _keeps(subject, replace(chats[0], kwargs={name: value}), lead)
            for lead, chats in zip(leads[:2], groups, strict=False)
            for value in _KWARG_VALUES
        )

    names = [*kwargs_of(subject), *({"documents"} & subject.program.reads)]
    return terseness._replace(leads=leads, varies_with=list(filter(varies_with, names)))


def holds_all_of(longer: str, shorter: str) -> bool:
    """Whether every word and marker of `shorter` is in `longer`, in the same order."""
    remaining = iter(units(longer))
    return all(unit in remaining for unit in units(shorter))


def _lead(subject: Subject, chats: list[Chat]) -> str | None:
    def works(lead: str) -> bool:
        return all(
            _keeps(subject, one, lead, day) for one in chats for day in (SOME_DAY, _ANOTHER_DAY)
        )

    return next(filter(works, _candidates(subject, chats[0])), None)


def _candidates(subject: Subject, plain: Chat) -> Iterator[str]:
    """No text, and then what the template prints in the place of a system text."""
    yield ""
    without = subject.prompt(plain)
    before, found, after = subject.prompt(_with_system(plain, INSTRUCTION)).partition(INSTRUCTION)
    if found and without.startswith(before) and without[len(before) :].endswith(after):
        yield without[len(before) : len(without) - len(after)]


def _keeps(subject: Subject, plain: Chat, lead: str, day: str = SOME_DAY) -> bool:
    """Whether a system message with `lead` only adds to the prompt."""
    added = _with_system(plain, f"{lead}\n\n{INSTRUCTION}".lstrip("\n"))
    before, after = (subject.render(subject.fit(one), day).text for one in (plain, added))
    return before is None or (
        after is not None and INSTRUCTION in after and holds_all_of(after, before)
    )


def _with_system(plain: Chat, text: str) -> Chat:
    rest = [message for message in plain.messages if message["role"] != "system"]
    return replace(plain, messages=[say("system", text), *rest])
