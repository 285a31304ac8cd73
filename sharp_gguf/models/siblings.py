"""Finding the quant that differs from most quants of its model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sharp_gguf.container.shards import quant_in
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.models.gguf_model import GgufModel


class Sibling(NamedTuple):
    """Two models in one folder are siblings if either key is equal. A name may be a build hash."""

    by_shape: Hashable
    by_name: Hashable
    trait: Hashable

    def is_beside(self, other: "Sibling") -> bool:
        return self.by_shape == other.by_shape or self.by_name == other.by_name


def sibling_of(target: Target) -> Sibling | None:
    """Its trait is its template."""
    if not isinstance(target, GgufModel) or target.accessory:
        return None
    folder = target.location.parent
    if (quant_in(f"m-{folder.name}.gguf") or "").lower() == folder.name.lower():
        folder = folder.parent  # publishers give a large quant a folder of its own
    shape = target.architecture, str(folder), target.parameters
    return Sibling(shape, (*shape[:2], target.name), target.templates.get(DEFAULT))


def standing_out(models: Sequence[Sibling]) -> set[Sibling]:
    """Those with a sibling's trait that is at least as common as their own."""
    groups: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for model in models:
        for key in ((0, model.by_shape), (1, model.by_name), (2, model.by_shape, model.by_name)):
            groups[key][model.trait] += 1
    leaders = {key: [held for held, _ in counts.most_common(2)] for key, counts in groups.items()}
    ranked: dict[Hashable, list[tuple[Hashable, int]]] = {}

    def stands_out(model: Sibling) -> bool:
        both = (2, model.by_shape, model.by_name)
        few, many = sorted(
            [(0, model.by_shape), (1, model.by_name)], key=lambda key: len(groups[key])
        )

        def count(held: Hashable) -> int:
            return groups[few][held] + groups[many][held] - groups[both][held]

        if both not in ranked:
            # The commonest two are in the smaller group, or lead the larger one.
            rivals = Counter({held: count(held) for held in (*groups[few], *leaders[many])})
            ranked[both] = rivals.most_common(2)
        return any(held != model.trait and n >= count(model.trait) for held, n in ranked[both])

    return set(filter(stands_out, set(models)))
