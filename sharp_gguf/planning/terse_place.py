"""Where the terseness prompt can go without costing the vendor's default system prompt."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTION, units
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, say
from sharp_gguf.jinja.sandbox import SOME_DAY
from sharp_gguf.overlay.passes import Terseness

_ANOTHER_DAY = "2027-11-02T04:41:53"
_KWARG_VALUES = (True, False, "Kwarg-one", [{"title": "Kwarg-one", "text": "Kwarg-two"}])


def place(template: ChatTemplate, terseness: Terseness) -> Terseness:
    """`terseness`, with what must precede it in each kind of request that has no system text."""
    tools = [WEATHER_TOOL] if "tools" in template.program.reads else None
    bare, with_tools = [ASKED, HISTORY], [replace(ASKED, tools=tools)]
    empty = [_with_system(plain, "") for plain in (ASKED, *with_tools)]
    groups = (bare, with_tools, empty)
    leads = [_lead(template.trial(), chats) for chats in groups]

    def varies_with(name: str) -> bool:
        return any(
            lead is not None
            and not _keeps(template.trial(), replace(chats[0], kwargs={name: value}), lead)
            for lead, chats in zip(leads[:2], groups, strict=False)
            for value in _KWARG_VALUES
        )

    names = [*template.switches, *({"documents"} & template.program.reads)]
    return terseness._replace(leads=leads, varies_with=list(filter(varies_with, names)))


def holds_all_of(longer: str, shorter: str) -> bool:
    """Whether every word and marker of `shorter` is in `longer`, in the same order."""
    remaining = iter(units(longer))
    return all(unit in remaining for unit in units(shorter))


def _lead(trial: Trial, chats: list[Chat]) -> str | None:
    def works(lead: str) -> bool:
        return all(
            _keeps(trial, chat, lead, day) for chat in chats for day in (SOME_DAY, _ANOTHER_DAY)
        )

    return next(filter(works, _candidates(trial, chats[0])), None)


def _candidates(trial: Trial, plain: Chat) -> Iterator[str]:
    """No text, and then what the template prints in the place of a system text."""
    yield ""
    without = trial.prompt(plain)
    before, found, after = trial.prompt(_with_system(plain, INSTRUCTION)).partition(INSTRUCTION)
    if found and without.startswith(before) and without[len(before) :].endswith(after):
        yield without[len(before) : len(without) - len(after)]


def _keeps(trial: Trial, plain: Chat, lead: str, day: str = SOME_DAY) -> bool:
    """Whether a system message with `lead` only adds to the prompt."""
    added = _with_system(plain, f"{lead}\n\n{INSTRUCTION}".lstrip("\n"))
    before, after = (trial.render(trial.fit(sent), day).text for sent in (plain, added))
    return before is None or (
        after is not None and INSTRUCTION in after and holds_all_of(after, before)
    )


def _with_system(plain: Chat, text: str) -> Chat:
    rest = [message for message in plain.messages if message["role"] != "system"]
    return replace(plain, messages=[say("system", text), *rest])
