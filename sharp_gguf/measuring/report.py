"""This module adds a measurement's replies up to its figures and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sharp_gguf.measuring.bootstrap import Estimate, ratio_of_sums
from sharp_gguf.measuring.log import PlannedRequest, ScoredReply

_ENOUGH_TASKS, _TOO_MANY_CUT = 30, 0.05


class ReplyPair(NamedTuple):
    """The two replies to one task, with terseness on and off."""

    on: ScoredReply
    off: ScoredReply


@dataclass(frozen=True)
class Side:
    """The means for terseness on, or for off, over the replies that have a partner.

    A mean is None where there are no such replies.
    """

    completion_tokens: float | None
    reasoning_tokens: float | None
    """None unless the server counts them apart."""
    answer_tokens: float | None
    correct: float | None
    cut: float | None
    failed: int
    """This many requests got no reply."""


@dataclass(frozen=True)
class Measurement:
    """What terseness did to the length and the rightness of a model's replies."""

    model: str | None
    tasks: int
    """This many tasks have at least one pair of replies."""
    pairs: int
    pairs_planned: int
    on: Side
    off: Side
    token_change: Estimate | None
    """The relative change in length: -0.3 means that terseness made replies 30% shorter."""
    correct_change: Estimate | None
    """The change in the share of right answers. It is None if no task has an `expect`."""
    prompt_tokens: float | None
    """What the terseness prompt adds to each request."""
    warnings: tuple[str, ...] = ()
    stopped: str | None = None
    """Why the run ended early: `interrupted`, or `failing`."""

    @property
    def summary(self) -> str:
        """The result in one sentence, which claims only the differences that are clear."""
        tokens, right = self.token_change, self.correct_change
        if tokens is None:
            return "Nothing could be measured."
        length = "no clear difference in length"
        if tokens.is_clear:
            way = "shorter" if tokens.estimate < 0 else "longer"
            length = f"replies {abs(tokens.estimate):.0%} {way}"
        if right is None:
            return f"Terseness gave {length}; no task says what a right answer is."
        rightness = "no clear difference in right answers"
        if right.is_clear:
            way = "fewer" if right.estimate < 0 else "more"
            rightness = f"{abs(right.estimate) * 100:.0f} percentage points {way} right answers"
        return f"Terseness gave {length}, and {rightness}."


def summed_up(
    model: str | None,
    asks: Sequence[PlannedRequest],
    answers: Mapping[PlannedRequest, ScoredReply],
    failures: Mapping[PlannedRequest, str],
) -> Measurement:
    """Work out the measurement from the replies so far. `failures` gives each one's cause."""
    tasks = _pairs_by_task(asks, answers)
    pairs = [pair for task in tasks for pair in task]
    judged = [task for task in tasks if task[0].on.correct is not None]
    failed_on = sum(ask.terse for ask in failures)
    measurement = Measurement(
        model=model,
        tasks=len(tasks),
        pairs=len(pairs),
        pairs_planned=len(asks) // 2,
        on=_side([pair.on for pair in pairs], failed_on),
        off=_side([pair.off for pair in pairs], len(failures) - failed_on),
        token_change=_token_change(tasks),
        correct_change=_correct_change(judged),
        prompt_tokens=_mean(on.prompt_tokens - off.prompt_tokens for on, off in pairs),
    )
    warnings = _warnings(measurement, pairs, len(judged), failures)
    return replace(measurement, warnings=tuple(warnings))


def _pairs_by_task(
    asks: Sequence[PlannedRequest], answers: Mapping[PlannedRequest, ScoredReply]
) -> list[list[ReplyPair]]:
    """Return each task's pairs, one for each repeat. A reply without its partner is left out."""
    by_task: dict[int, list[ReplyPair]] = defaultdict(list)
    for ask in sorted(asks):
        partner = ask._replace(terse=False)
        if ask.terse and ask in answers and partner in answers:
            by_task[ask.task].append(ReplyPair(on=answers[ask], off=answers[partner]))
    return list(by_task.values())


def _token_change(tasks: Sequence[Sequence[ReplyPair]]) -> Estimate | None:
    """Estimate the tokens that terseness adds, as a share of those without it."""
    added_tokens, usual_tokens = [], []
    for pairs in tasks:
        added_tokens.append(sum(on.completion_tokens - off.completion_tokens for on, off in pairs))
        usual_tokens.append(sum(pair.off.completion_tokens for pair in pairs))
    return ratio_of_sums(added_tokens, usual_tokens)


def _correct_change(tasks: Sequence[Sequence[ReplyPair]]) -> Estimate | None:
    """Estimate the right answers that terseness gains, as a share of all pairs."""
    gained = [sum(bool(on.correct) - bool(off.correct) for on, off in pairs) for pairs in tasks]
    return ratio_of_sums(gained, [len(pairs) for pairs in tasks])


def _side(answers: Sequence[ScoredReply], failed: int) -> Side:
    """Work out the means of the replies with terseness on, or of those with it off."""
    completion_tokens = _mean(answer.completion_tokens for answer in answers)
    reasoning_tokens = answer_tokens = None
    if all(answer.reasoning_tokens is not None for answer in answers):
        reasoning_tokens = _mean(answer.reasoning_tokens for answer in answers)
    if completion_tokens is not None and reasoning_tokens is not None:
        answer_tokens = completion_tokens - reasoning_tokens
    return Side(
        completion_tokens=completion_tokens,
        reasoning_tokens=reasoning_tokens,
        answer_tokens=answer_tokens,
        correct=_mean(answer.correct for answer in answers),
        cut=_mean(answer.cut for answer in answers),
        failed=failed,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    """Average the values that are known, or return None if none is."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _warnings(
    found: Measurement,
    pairs: Sequence[ReplyPair],
    judged: int,
    failures: Mapping[PlannedRequest, str],
) -> Iterator[str]:
    """Yield each reason not to trust the figures. `judged` counts the tasks with an `expect`."""
    for cause, count in Counter(failures.values()).most_common(3):
        yield f"{count} of the requests failed, and their pairs are left out: {cause}"
    cut = max(found.on.cut or 0, found.off.cut or 0)
    if cut > _TOO_MANY_CUT:
        side = "on" if cut == found.on.cut else "off"
        yield (
            f"{cut:.0%} of the replies with terseness {side} were cut at the limit, which hides "
            "their true length, so the figures are unsafe: raise --max-tokens"
        )
    if found.tasks < _ENOUGH_TASKS:
        yield f"too few tasks ({found.tasks}) for a safe interval: use at least {_ENOUGH_TASKS}"
    elif 0 < judged < _ENOUGH_TASKS:
        yield f"too few tasks have an `expect` ({judged}) for a safe figure on right answers"
    same = sum(on.prompt_tokens == off.prompt_tokens for on, off in pairs)
    if same:
        yield f"in {same} of the pairs the switch did not change the prompt"
