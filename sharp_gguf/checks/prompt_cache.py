"""Whether a template's prompts only grow, and the search for what makes them do so."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

from sharp_gguf.checks.marks import LOOP, marked_chat, marks_in
from sharp_gguf.checks.rule import reads_tools
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.conditions import conditions
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch, ForcedTest
from sharp_gguf.runtimes.runtime import Runtime

_LOOPS = "user, call, result, call with text, result, answer, user, call, result, answer, user"
_POSITION = re.compile(r"(?i)loop\.|index|idx|last")
_MOST_TESTS = 3
_FORCIBLE = PerTemplate[None, ChatTemplate]()


class Departures(NamedTuple):
    """How often a prompt leaves the one before it. Less is better."""

    in_a_loop: int = 0
    at_a_question: int = 0
    at_the_end: int = 0
    """Only in the last few characters, which open the reply."""

    @property
    def rereads(self) -> int:
        return self.in_a_loop + self.at_a_question


def growing(trial: Trial, thorough: bool = True) -> list[list[Chat]]:
    """Conversations, each as the requests that an agent sends one after another."""
    has_loops = reads_tools(trial) and survives(trial, LOOP)
    turns = _LOOPS if has_loops else "user, answer, user, answer, user"
    plain = marked_chat(
        turns if thorough else turns.replace(" with text", "").partition(", user")[0] + ", user"
    )
    thinking = [
        message | {"reasoning_content": f"Thought-{number}x"}
        if message["role"] == "assistant"
        else message
        for number, message in enumerate(plain.messages)
    ]
    whole = [replace(plain, messages=thinking), plain]
    if thorough:
        whole += [replace(plain, kwargs={"enable_thinking": False})]
        whole += [replace(whole[0], messages=[*marked_chat("system").messages, *thinking])]
    return [
        [
            replace(chat, messages=chat.messages[:count])
            for count, last in enumerate(chat.messages, 1)
            if last["role"] in ("user", "tool")
        ]
        for chat in whole
    ]


def departures(trial: Trial, conversations: Sequence[Sequence[Chat]]) -> Departures:
    trial.expect(chat for chats in conversations for chat in chats)
    counts = Counter[str]()
    for earlier, later in (pair for chats in conversations for pair in pairwise(chats)):
        old, new = trial.prompt(earlier), trial.prompt(later)
        if old and new and (same := len(commonprefix([old, new]))) < len(old):  # noqa: RUF071
            is_deep = same <= old.rfind(earlier.messages[-1]["content"])
            asks = later.messages[-1]["role"] == "user"
            counts[("at_a_question" if asks else "in_a_loop") if is_deep else "at_the_end"] += 1
    return Departures(**counts)


def find_switch(
    template: ChatTemplate, runtime: Runtime, mends: Sequence[Mend], thorough: bool = True
) -> CacheSwitch | None:
    """The template's own kwarg, or else the conditions that tell past turns from current ones.

    None if nothing ends the rereading. Unless it is `thorough`, it stops at the first cure.
    """
    bare = template.trial(runtime, mends)
    conversations = growing(bare, thorough)
    best, found = departures(bare, conversations), CacheSwitch()
    spans = sorted(conditions(text := template.program.text), reverse=True)
    # The first loop stays as it is, unless its own steps are what is read again.
    kept = 1 if best.in_a_loop else 3 if len(conversations[0]) > 3 else 1

    def tried(switch: CacheSwitch) -> Departures | None:
        forced = {str(test.start): test.value for test in switch.tests}
        kwargs: Mapping[str, Any] = {**switch.kwargs, KEEPS: True, "sharp_forced": forced}
        trial = (_forcible(template, spans) if forced else template).trial(runtime, mends)
        sent = [[replace(c, kwargs={**c.kwargs, **kwargs}) for c in own] for own in conversations]
        if not thorough and departures(trial, sent[:1]) >= departures(bare, conversations[:1]):
            return None
        score = departures(trial, sent)
        for olds, news in zip(conversations, sent, strict=True) if score < best else ():
            for number, (old, new) in enumerate(zip(olds, news, strict=True)):
                before, after = bare.prompt(old), trial.prompt(new)
                marks, now = Counter(marks_in(before)), Counter(marks_in(after))
                is_whole = marks <= now and all(now[mark] <= max(marks[mark], 1) for mark in now)
                if not is_whole or (number < kept and before != after):
                    return None
                if survives(bare, old) and not survives(trial, new):
                    return None
        return score

    def own_switches() -> Iterator[CacheSwitch]:
        for name in (name for name in template.switches if name not in template.kwargs):
            yield from (CacheSwitch({**found.kwargs, name: value}) for value in (True, False))

    def tests(about_a_position: bool) -> Iterator[CacheSwitch]:
        for start, end in spans:
            is_new = all(test.start != start for test in found.tests)
            if is_new and bool(_POSITION.search(text, start, end)) == about_a_position:
                for value in (True, False):
                    yield found._replace(tests=[*found.tests, ForcedTest(start, end, value)])

    for stage in (None, *[True] * _MOST_TESTS, *[False] * _MOST_TESTS):
        if not (best.rereads or (thorough and best.at_the_end and stage is not False)):
            break
        for switch in list(own_switches() if stage is None else tests(stage)):
            if (score := tried(switch)) is not None and score < best:
                best, found = score, switch
                if not (thorough or best.rereads):
                    break
    return None if best.rereads else found


def _forcible(template: ChatTemplate, spans: Sequence[tuple[int, int]]) -> ChatTemplate:
    """Return a copy in which one kwarg can force each condition. `spans` has the last first."""

    def rewritten() -> ChatTemplate:
        text = template.program.text
        for start, end in spans:
            forced = f' (sharp_forced["{start}"] if "{start}" in sharp_forced else ('
            text = f"{text[:start]}{forced}{text[start:end]})){text[end:]}"
        return template.with_texts("{% set sharp_forced = sharp_forced or {} %}\n" + text)

    return _FORCIBLE.get(template, None, rewritten)
