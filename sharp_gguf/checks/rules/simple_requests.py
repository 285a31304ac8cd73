"""`simple-requests`: a request on which other rules rest fails, and none of them reports it.

One cause gets one finding, so a probe is not judged while a simpler request fails. This rule makes
sure that the simpler one is then reported, so that no verdict is good for want of a judgement.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sharp_gguf.checks.findings import Effect
from sharp_gguf.checks.marks import turns_in_words
from sharp_gguf.checks.rule import DoesNotApply, Fault, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS


def rule_over(others: Sequence[Rule]) -> Rule:
    """Make the rule that reports what the probes of `others` rest on."""
    return Rule(
        id="simple-requests",
        title="takes the simple requests that other rules build on",
        symptom="even {probe} {fails}",
        severity="warning",
        fails_if="such a request gets an error or loses text, and no other rule reports it. The "
        "rules that build on it cannot be judged, so the model is not fit for agents.",
        advice="Correct the template for that request, and check it again.",
        judge=partial(_judge, others),
    )


def _judge(others: Sequence[Rule], trial: Trial) -> list[Probe]:
    """Return a probe for each failing simple request that none of the `others` reports."""
    items = list(_items_of(others, trial))
    probes = (item for item in items if isinstance(item, Probe))
    rested_on = {chat.key: chat for probe in probes for chat in probe.rests_on}
    trial.render_ahead(rested_on.values())
    failing = [
        chat
        for chat in rested_on.values()
        if not survives(trial, chat) and trial.reaches_the_template(chat)
    ]
    accounted_for: list[Chat] = []
    unreported = []
    for chat in sorted(failing, key=lambda chat: len(chat.key)):
        if any(_is_part_of(simpler, chat) for simpler in accounted_for):
            continue
        accounted_for.append(chat)
        if not any(_reports(item, chat, trial) for item in items):
            unreported.append(Probe(_described(chat), chat))
    if failing and not unreported:
        raise DoesNotApply("other rules report the simple requests that fail")
    return unreported


def _items_of(rules: Sequence[Rule], trial: Trial) -> Iterator[Probe | Fault]:
    for rule in rules:
        with suppress(DoesNotApply):
            yield from rule.items(trial)


def _reports(item: Probe | Fault, chat: Chat, trial: Trial) -> bool:
    """Tell whether a rule's item is a fault of `chat`, or of a part of it."""
    if item.chat is None or not _is_part_of(item.chat, chat):
        return False
    if isinstance(item, Probe):
        return item.fault(trial) is not None
    return item.problem is not None and item.problem.effect is Effect.RAISES


def _is_part_of(part: Chat, chat: Chat) -> bool:
    """Tell whether `chat` has turns of the same kinds in that order, and all else of `part`."""
    if len(part.messages) > len(chat.messages) or part.kwargs.keys() - chat.kwargs.keys():
        return False
    if part.tools and not chat.tools:
        return False
    remaining = iter(chat.messages)  # each search goes on where the last one stopped
    return all(any(_is_like(turn, later) for later in remaining) for turn in part.messages)


def _is_like(simpler: Message, message: Message) -> bool:
    return _kind_of(simpler) == _kind_of(message) and _extras(simpler) <= _extras(message)


def _extras(message: Message) -> set[str]:
    """Return the fields in which a message is more than the plainest of its kind."""
    extras = {name for name in REASONING_FIELDS if message.get(name)}
    content = message.get("content")
    if not isinstance(content, str) or (content and message.get("tool_calls")):
        extras.add("content")
    return extras


def _kind_of(message: Message) -> str:
    if message["role"] == "assistant":
        return "call" if message.get("tool_calls") else "answer"
    return "result" if message["role"] == "tool" else str(message["role"])


def _described(chat: Chat) -> str:
    """Name a conversation by the kinds of its turns, for a report."""
    turns = []
    for message in chat.messages:
        has_reasoning = any(map(message.get, REASONING_FIELDS))
        turns.append(_kind_of(message) + (" with reasoning" if has_reasoning else ""))
    return turns_in_words(", ".join(turns), with_tools=bool(chat.tools))
