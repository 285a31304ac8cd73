"""Finding the quant that differs from most quants of its model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Sibling(NamedTuple):
    """Two models are siblings if either key is equal. Some vendors' names are a build hash."""

    by_shape: Hashable
    by_name: Hashable
    trait: Hashable


def standing_out(models: Sequence[Sibling]) -> set[Sibling]:
    """Those with a sibling's trait that is at least as common as their own."""
    groups: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for one in models:
        for key in ((0, one.by_shape), (1, one.by_name), (2, one.by_shape, one.by_name)):
            groups[key][one.trait] += 1
    leaders = {key: [held for held, _ in counts.most_common(2)] for key, counts in groups.items()}
    ranked: dict[Hashable, list[tuple[Hashable, int]]] = {}

    def stands_out(one: Sibling) -> bool:
        both = (2, one.by_shape, one.by_name)
        few, many = sorted([(0, one.by_shape), (1, one.by_name)], key=lambda key: len(groups[key]))

        def count(held: Hashable) -> int:
            return groups[few][held] + groups[many][held] - groups[both][held]

        if both not in ranked:
            # The commonest two are in the smaller group, or lead the larger one.
            rivals = Counter({held: count(held) for held in (*groups[few], *leaders[many])})
            ranked[both] = rivals.most_common(2)
        return any(held != one.trait and n >= count(one.trait) for held, n in ranked[both])

    return set(filter(stands_out, set(models)))
