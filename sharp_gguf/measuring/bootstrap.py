"""A 95% interval for a ratio of two sums over tasks, by a seeded bootstrap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

_RESAMPLES, _SEED, _CELLS = 4000, 0, 1 << 20


@dataclass(frozen=True)
class Estimate:
    estimate: float
    low: float | None
    high: float | None
    """Both are None for a single task, which gives no interval."""

    @property
    def is_clear(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def ratio_of_sums(above: Sequence[float], below: Sequence[float]) -> Estimate | None:
    """Each holds one number a task. Tasks are drawn whole, since a task's repeats are alike."""
    import numpy as np

    if not sum(below):
        return None
    count, estimate = len(above), sum(above) / sum(below)
    if count < 2:
        return Estimate(estimate, None, None)
    rng, tops, bottoms = np.random.default_rng(_SEED), np.array(above), np.array(below)
    ratios, rows = [], max(1, min(_RESAMPLES, _CELLS // count))
    for _ in range(math.ceil(_RESAMPLES / rows)):
        drawn = rng.integers(count, size=(rows, count))
        top, bottom = tops[drawn].sum(axis=1), bottoms[drawn].sum(axis=1)
        ratios.append(top[bottom > 0] / bottom[bottom > 0])
    tail = _tail(count)
    low, high = np.quantile(np.concatenate(ratios), [tail, 1 - tail])
    return Estimate(estimate, float(low), float(high))


def _tail(count: int) -> float:
    """Less than 2.5%: with few tasks a plain percentile interval is too narrow.

    It is widened by as much as Student's t exceeds the normal quantile (taken from its series),
    and for the bootstrap's dividing by n in place of n - 1.
    """
    z, freedom = NormalDist().inv_cdf(0.975), count - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * math.sqrt(count / freedom))
