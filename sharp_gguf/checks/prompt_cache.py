"""This module finds out whether a chat's prompts only grow, and how to make them do so.

A server can use its cache only as far as a prompt starts with the prompt before it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from sharp_gguf.checks.marks import LOOP, marked_chat, marks_in
from sharp_gguf.checks.rule import reads_tools
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.conditions import conditions
from sharp_gguf.jinja.text import common_length
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch, ForcedTest
from sharp_gguf.runtimes.runtime import Runtime

_LONG_LOOPS = "user, call, result, call with text, result, answer, user, call, result, answer, user"
_SHORT_LOOP = "user, call, result, call, result, answer, user"
_LONG_CHAT = "user, answer, user, answer, user"
_SHORT_CHAT = "user, answer, user"
_REQUESTS_IN_THE_FIRST_LOOP = 3
_ABOUT_A_POSITION = re.compile(r"(?i)loop\.|index|idx|last")
_MOST_TESTS = 3
"""At most this many conditions of each kind are forced."""
_FORCIBLE = PerTemplate[None, ChatTemplate]()


class CacheMisses(NamedTuple):
    """These count the prompts that do not start with the one before them. Less is better."""

    in_a_loop: int = 0
    at_a_question: int = 0
    at_the_end: int = 0
    """These differ only in the last few characters, which open the reply."""

    @property
    def rereads(self) -> int:
        """This many prompts make a server read earlier messages again."""
        return self.in_a_loop + self.at_a_question


def growing_chats(trial: Trial, thorough: bool = True) -> list[list[Chat]]:
    """Return some conversations, each as the requests that an agent sends one after another."""
    if reads_tools(trial) and survives(trial, LOOP):
        plain = marked_chat(_LONG_LOOPS if thorough else _SHORT_LOOP)
    else:
        plain = marked_chat(_LONG_CHAT if thorough else _SHORT_CHAT)
    reasoned = _with_reasoning(plain)
    conversations = [reasoned, plain]
    if thorough:
        instructed = [*marked_chat("system").messages, *reasoned.messages]
        conversations.append(replace(plain, kwargs={"enable_thinking": False}))
        conversations.append(replace(reasoned, messages=instructed))
    return [_requests_of(chat) for chat in conversations]


def keeps_more_reasoning(template: ChatTemplate) -> bool:
    """Tell whether a long chat's prompt holds more reasoning than it does with the vendor's own."""
    with_reasoning = growing_chats(template.trial())[0]
    last_request = with_reasoning[-1]
    our_prompt = template.trial().prompt(last_request)
    vendors_prompt = template.vendors().trial().prompt(last_request)
    return our_prompt.count("Thought-") > vendors_prompt.count("Thought-")


def _with_reasoning(chat: Chat) -> Chat:
    messages = list(chat.messages)
    for index, message in enumerate(chat.messages):
        if message["role"] == "assistant":
            messages[index] = message | {"reasoning_content": f"Thought-{index}x"}
    return replace(chat, messages=messages)


def _requests_of(chat: Chat) -> list[Chat]:
    """Cut a conversation off at each message to which the model replies."""
    return [
        replace(chat, messages=chat.messages[:count])
        for count, last in enumerate(chat.messages, 1)
        if last["role"] in ("user", "tool")
    ]


def cache_misses(trial: Trial, conversations: Sequence[Sequence[Chat]]) -> CacheMisses:
    """Count the prompts that do not start with the one before them, given `growing_chats`."""
    trial.render_ahead(request for requests in conversations for request in requests)
    in_a_loop = at_a_question = at_the_end = 0
    for requests in conversations:
        for earlier, later in pairwise(requests):
            old_prompt = trial.prompt(earlier)
            new_prompt = trial.prompt(later)
            if not new_prompt or new_prompt.startswith(old_prompt):
                continue
            shared_chars = common_length(old_prompt, new_prompt)
            if shared_chars > old_prompt.rfind(earlier.messages[-1]["content"]):
                at_the_end += 1
            elif later.messages[-1]["role"] == "user":
                at_a_question += 1
            else:
                in_a_loop += 1
    return CacheMisses(in_a_loop, at_a_question, at_the_end)


def find_switch(
    template: ChatTemplate, runtime: Runtime, mends: Sequence[Mend], thorough: bool = True
) -> CacheSwitch | None:
    """Find what keeps a server from reading earlier messages again, or return None.

    That is a kwarg of the template's, or else a fixed value for the conditions by which it tells
    past turns from current ones. Unless the search is `thorough`, it stops at the first cure.
    """
    # A restraint can change a turn once it is past, so that no switch would make prompts only grow.
    # It is not needed once past reasoning is kept, and the mends are then chosen anew.
    unrestrained = [mend for mend in mends if not mend.is_a_restraint]
    search = _SwitchSearch(template, runtime, unrestrained, thorough=thorough)
    if search.can_gain:
        search.try_each(search.with_a_kwarg())
    for _ in range(_MOST_TESTS):
        if search.can_gain:
            search.try_each(search.with_a_forced_test(about_a_position=True))
    # Any other condition is a long shot, which a few characters at the end are not worth.
    for _ in range(_MOST_TESTS):
        if search.score.rereads:
            search.try_each(search.with_a_forced_test(about_a_position=False))
    return None if search.score.rereads else search.best


class _SwitchSearch:
    """A search keeps the best switch so far, and tries to improve on it one step at a time."""

    def __init__(
        self, template: ChatTemplate, runtime: Runtime, mends: Sequence[Mend], *, thorough: bool
    ) -> None:
        self._template = template
        self._mends = mends
        self._thorough = thorough
        self._unswitched = template.trial(runtime, mends)
        self._conversations = growing_chats(self._unswitched, thorough=thorough)
        self._condition_spans = sorted(conditions(template.program.text), reverse=True)
        self.best = CacheSwitch()
        self.score = cache_misses(self._unswitched, self._conversations)
        # The first loop's prompts stay as they are, unless its own steps are what is read again.
        self._unchanged_requests = 1
        if not self.score.in_a_loop and len(self._conversations[0]) > _REQUESTS_IN_THE_FIRST_LOOP:
            self._unchanged_requests = _REQUESTS_IN_THE_FIRST_LOOP

    @property
    def can_gain(self) -> bool:
        """Some cache miss is left that this search cares about."""
        return bool(self.score.rereads or (self._thorough and self.score.at_the_end))

    def with_a_kwarg(self) -> list[CacheSwitch]:
        """Return a switch for each value of each kwarg that the template leaves to a request."""
        return [
            CacheSwitch({name: value})
            for name in self._template.switches
            if name not in self._template.kwargs
            for value in (True, False)
        ]

    def with_a_forced_test(self, *, about_a_position: bool) -> list[CacheSwitch]:
        """Return each way to force one more condition of this kind than the best switch does."""
        text = self._template.program.text
        forced_starts = {test.start for test in self.best.tests}
        switches = []
        for start, end in self._condition_spans:
            is_about_a_position = bool(_ABOUT_A_POSITION.search(text, start, end))
            if start in forced_starts or is_about_a_position != about_a_position:
                continue
            for value in (True, False):
                tests = [*self.best.tests, ForcedTest(start, end, value)]
                switches.append(self.best._replace(tests=tests))
        return switches

    def try_each(self, switches: Sequence[CacheSwitch]) -> None:
        """Make the best of `switches` the best so far, if it is better and does no harm."""
        for switch in switches:
            score = self._better_score(switch)
            if score is None:
                continue
            self.best = switch
            self.score = score
            if not (self._thorough or score.rereads):
                return

    def _better_score(self, switch: CacheSwitch) -> CacheMisses | None:
        """Return a switch's score, or None if it is no better than the best or spoils a prompt."""
        forced = {str(test.start): test.value for test in switch.tests}
        template = self._template
        if forced:
            template = _forcible(template, self._condition_spans)
        trial = template.trial(self._unswitched.runtime, self._mends)
        kwargs = {**switch.kwargs, KEEPS: True, "sharp_forced": forced}
        switched = [_with_kwargs(requests, kwargs) for requests in self._conversations]
        if not self._thorough:  # the first conversation alone rules most switches out
            unswitched_score = cache_misses(self._unswitched, self._conversations[:1])
            if cache_misses(trial, switched[:1]) >= unswitched_score:
                return None
        score = cache_misses(trial, switched)
        if score >= self.score or self._does_harm(trial, switched):
            return None
        return score

    def _does_harm(self, trial: Trial, switched: Sequence[Sequence[Chat]]) -> bool:
        """Tell whether a switch changes an early prompt, or loses, doubles or moves a text."""
        for old_requests, new_requests in zip(self._conversations, switched, strict=True):
            for index, (old, new) in enumerate(zip(old_requests, new_requests, strict=True)):
                old_prompt = self._unswitched.prompt(old)
                new_prompt = trial.prompt(new)
                if index < self._unchanged_requests and old_prompt != new_prompt:
                    return True
                if _loses_or_doubles_a_text(old_prompt, new_prompt):
                    return True
                if survives(self._unswitched, old) and not survives(trial, new):
                    return True
        return False


def _with_kwargs(requests: Sequence[Chat], kwargs: Mapping[str, Any]) -> list[Chat]:
    return [replace(request, kwargs={**request.kwargs, **kwargs}) for request in requests]


def _loses_or_doubles_a_text(old_prompt: str, new_prompt: str) -> bool:
    """Tell whether any mark's count has changed, except that a dropped one may now appear once."""
    old_counts = Counter(marks_in(old_prompt))
    new_counts = Counter(marks_in(new_prompt))
    if not old_counts <= new_counts:
        return True
    return any(count > max(old_counts[mark], 1) for mark, count in new_counts.items())


def _forcible(template: ChatTemplate, spans: Sequence[tuple[int, int]]) -> ChatTemplate:
    """Return a copy in which one kwarg can force each condition. `spans` has the last first."""

    def rewritten() -> ChatTemplate:
        text = template.program.text
        for start, end in spans:
            forced = f' (sharp_forced["{start}"] if "{start}" in sharp_forced else ('
            text = f"{text[:start]}{forced}{text[start:end]})){text[end:]}"
        return template.with_texts("{% set sharp_forced = sharp_forced or {} %}\n" + text)

    return _FORCIBLE.get(template, None, rewritten)
