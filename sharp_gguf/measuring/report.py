"""What the replies add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sharp_gguf.measuring.bootstrap import Estimate, ratio_of_sums
from sharp_gguf.measuring.log import Answer, Ask

_ENOUGH_TASKS, _TOO_MANY_CUT = 30, 0.05
Pair = tuple[Answer, Answer]


@dataclass(frozen=True)
class Side:
    """Means over the replies that have a partner on the other side. None where there are none."""

    completion_tokens: float | None
    reasoning_tokens: float | None
    """None unless the server counts them apart."""
    answer_tokens: float | None
    correct: float | None
    cut: float | None
    failed: int
    """Requests that got no reply."""


@dataclass(frozen=True)
class Measurement:
    model: str | None
    tasks: int
    """Those with at least one pair of replies."""
    pairs: int
    pairs_planned: int
    on: Side
    off: Side
    token_change: Estimate | None
    """On divided by off, less 1."""
    correct_change: Estimate | None
    """On less off. None if no task has an `expect`."""
    prompt_tokens: float | None
    """What the terseness prompt adds to each request."""
    warnings: tuple[str, ...] = ()
    stopped: str | None = None
    """Why the run ended early: `interrupted`, or `failing`."""

    @property
    def summary(self) -> str:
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
    asks: Sequence[Ask],
    answers: Mapping[Ask, Answer],
    failures: Mapping[Ask, str],
) -> Measurement:
    by_task: dict[int, list[Pair]] = defaultdict(list)
    for ask in sorted(asks):
        if ask.terse and ask in answers and (partner := ask._replace(terse=False)) in answers:
            by_task[ask.task].append((answers[ask], answers[partner]))
    tasks = list(by_task.values())
    pairs = [pair for task in tasks for pair in task]
    judged = [task for task in tasks if task[0][0].correct is not None]
    failed = Counter(ask.terse for ask in failures)
    measurement = Measurement(
        model,
        len(tasks),
        len(pairs),
        len(asks) // 2,
        _side([on for on, _ in pairs], failed[True]),
        _side([off for _, off in pairs], failed[False]),
        ratio_of_sums(
            [
                sum(on.completion_tokens - off.completion_tokens for on, off in task)
                for task in tasks
            ],
            [sum(off.completion_tokens for _, off in task) for task in tasks],
        ),
        ratio_of_sums(
            [sum(bool(on.correct) - bool(off.correct) for on, off in task) for task in judged],
            list(map(len, judged)),
        ),
        _mean(on.prompt_tokens - off.prompt_tokens for on, off in pairs),
    )
    return replace(
        measurement, warnings=tuple(_warnings(measurement, pairs, len(judged), failures))
    )


def _side(answers: Sequence[Answer], failed: int) -> Side:
    tokens = _mean(answer.completion_tokens for answer in answers)
    told = all(answer.reasoning_tokens is not None for answer in answers)
    reasoning = _mean(answer.reasoning_tokens for answer in answers) if told else None
    answer = None if tokens is None or reasoning is None else tokens - reasoning
    correct, cut = (
        _mean(answer.correct for answer in answers),
        _mean(answer.cut for answer in answers),
    )
    return Side(tokens, reasoning, answer, correct, cut, failed)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _warnings(
    found: Measurement, pairs: Sequence[Pair], judged: int, failures: Mapping[Ask, str]
) -> Iterator[str]:
    for cause, count in Counter(failures.values()).most_common(3):
        yield f"{count} of the requests failed, and their pairs are left out: {cause}"
    if (cut := max(found.on.cut or 0, found.off.cut or 0)) > _TOO_MANY_CUT:
        yield (
            f"{cut:.0%} of one side's replies were cut at the limit, which hides their true "
            "length, so the figures are unsafe: raise --max-tokens"
        )
    if found.tasks < _ENOUGH_TASKS:
        yield f"too few tasks ({found.tasks}) for a safe interval: use at least {_ENOUGH_TASKS}"
    elif 0 < judged < _ENOUGH_TASKS:
        yield f"too few tasks have an `expect` ({judged}) for a safe figure on right answers"
    if same := sum(on.prompt_tokens == off.prompt_tokens for on, off in pairs):
        yield f"in {same} of the pairs the switch did not change the prompt"
