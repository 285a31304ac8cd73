"""A 95% interval for a ratio of two sums over tasks, by a seeded bootstrap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

_RESAMPLES, _SEED, _CELLS = 4000, 0, 1 << 20


@dataclass(frozen=True)
class Estimate:
    """A measured figure, with the two ends of its 95% interval."""

    estimate: float
    low: float | None
    high: float | None
    """Both are None for a single task, which gives no interval."""

    @property
    def is_clear(self) -> bool:
        """Whether there is an interval, and zero lies outside it."""
        if self.low is None or self.high is None:
            return False
        return not self.low <= 0 <= self.high


def ratio_of_sums(above: Sequence[float], below: Sequence[float]) -> Estimate | None:
    """Estimate the sum of `above` divided by that of `below`, or return None if that is zero.

    Each holds one number a task. Tasks are drawn whole, since a task's repeats are alike.
    """
    import numpy as np

    if not sum(below):
        return None
    task_count = len(above)
    estimate = sum(above) / sum(below)
    if task_count < 2:
        return Estimate(estimate, low=None, high=None)
    rng = np.random.default_rng(_SEED)
    numerators, denominators = np.array(above), np.array(below)
    resamples_at_once = max(1, min(_RESAMPLES, _CELLS // task_count))  # which bounds the memory
    ratios = []
    for _ in range(math.ceil(_RESAMPLES / resamples_at_once)):
        drawn = rng.integers(task_count, size=(resamples_at_once, task_count))
        top = numerators[drawn].sum(axis=1)
        bottom = denominators[drawn].sum(axis=1)
        ratios.append(top[bottom > 0] / bottom[bottom > 0])
    tail = _tail(task_count)
    low, high = np.quantile(np.concatenate(ratios), [tail, 1 - tail])
    return Estimate(estimate, float(low), float(high))


def _tail(count: int) -> float:
    """Return the share of resamples to leave out at each end, which is less than 2.5%.

    With few tasks a plain percentile interval is too narrow.
    It is widened by as much as Student's t exceeds the normal quantile (taken from its series),
    and for the bootstrap's dividing by n in place of n - 1.
    """
    z, freedom = NormalDist().inv_cdf(0.975), count - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * math.sqrt(count / freedom))
