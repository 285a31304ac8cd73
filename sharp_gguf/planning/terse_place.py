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
    """Fill in the leads: the text that must go before the terseness prompt in a system message.

    Many templates print a default system prompt only if the request has none. A lead repeats that
    default, so that our own system message does not displace it. It is None if no text would do.
    """
    trial = template.trial()
    with_tools = replace(ASKED, tools=None)
    if "tools" in template.program.reads:
        with_tools = replace(ASKED, tools=[WEATHER_TOOL])
    plain_lead = _find_lead(trial, [ASKED, HISTORY])
    tools_lead = _find_lead(trial, [with_tools])
    empty_system_lead = _find_lead(trial, [_with_system(ASKED, ""), _with_system(with_tools, "")])

    kwargs = list(template.switches)
    if "documents" in template.program.reads:
        kwargs.append("documents")
    varies_with = [
        kwarg
        for kwarg in kwargs
        if _spoils(trial, kwarg, ASKED, plain_lead) or _spoils(trial, kwarg, with_tools, tools_lead)
    ]
    leads = [plain_lead, tools_lead, empty_system_lead]
    return terseness._replace(leads=leads, varies_with=varies_with)


def holds_all_of(longer: str, shorter: str) -> bool:
    """Tell whether every word and marker of `shorter` is in `longer`, in the same order."""
    remaining = iter(units(longer))
    return all(unit in remaining for unit in units(shorter))


def _spoils(trial: Trial, kwarg: str, chat: Chat, lead: str | None) -> bool:
    """Tell whether some value of a kwarg changes the default system prompt that `lead` repeats."""
    if lead is None:
        return False
    for value in _KWARG_VALUES:
        if not _only_adds(trial, replace(chat, kwargs={kwarg: value}), lead):
            return True
    return False


def _find_lead(trial: Trial, chats: list[Chat]) -> str | None:
    """Return a lead with which a system message takes nothing out of these chats' prompts."""
    days = (SOME_DAY, _ANOTHER_DAY)  # a default that holds the date cannot be copied
    for lead in _candidates(trial, chats[0]):
        if all(_only_adds(trial, chat, lead, day) for chat in chats for day in days):
            return lead
    return None


def _candidates(trial: Trial, chat: Chat) -> Iterator[str]:
    """Yield the empty text, and then what the template prints in the place of a system text."""
    yield ""
    without_system = trial.prompt(chat)
    with_system = trial.prompt(_with_system(chat, INSTRUCTION))
    before, instruction, after = with_system.partition(INSTRUCTION)
    if not instruction or not without_system.startswith(before):
        return
    rest = without_system.removeprefix(before)
    if rest.endswith(after):
        yield rest.removesuffix(after)


def _only_adds(trial: Trial, chat: Chat, lead: str, day: str = SOME_DAY) -> bool:
    """Tell whether a system message that starts with `lead` takes nothing out of the prompt."""
    instructed = _with_system(chat, f"{lead}\n\n{INSTRUCTION}".lstrip("\n"))
    before = trial.render(trial.fit(chat), day).text
    after = trial.render(trial.fit(instructed), day).text
    if before is None:  # the chat fails anyway, so there is nothing to lose
        return True
    return after is not None and INSTRUCTION in after and holds_all_of(after, before)


def _with_system(chat: Chat, text: str) -> Chat:
    """Return the chat with this text as its only system message."""
    others = [message for message in chat.messages if message["role"] != "system"]
    return replace(chat, messages=[say("system", text), *others])
