"""Finding the quant that differs from most quants of its model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sharp_gguf.container.shards import quant_in
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.models.gguf_model import GgufModel


class Sibling(NamedTuple):
    """A quant, as far as it is compared with the others of its model.

    Two models are siblings if either key is equal. The name alone will not do, since some
    publishers put a build's hash there.
    """

    by_shape: Hashable
    """Its architecture, its folder and its number of parameters."""
    by_name: Hashable
    """Its architecture, its folder and the name in its header."""
    trait: Hashable
    """What siblings should have in common, such as their template."""

    def is_sibling_of(self, other: "Sibling") -> bool:
        """Tell whether the two are quants of one model."""
        return self.by_shape == other.by_shape or self.by_name == other.by_name


def sibling_of(target: Target) -> Sibling | None:
    """Describe a GGUF model with its template as the trait. Anything else has no siblings."""
    if not isinstance(target, GgufModel) or target.accessory:
        return None
    folder = target.location.parent
    quant = quant_in(f"m-{folder.name}.gguf")  # which reads a quant only in a file's name
    if (quant or "").lower() == folder.name.lower():
        folder = folder.parent  # publishers give a large quant a folder of its own
    return Sibling(
        by_shape=(target.architecture, str(folder), target.parameters),
        by_name=(target.architecture, str(folder), target.name),
        trait=target.templates.get(DEFAULT),
    )


def standing_out(models: Sequence[Sibling]) -> set[Sibling]:
    """Return the odd ones out: those whose siblings have another trait at least as often."""
    census = _Census(models)
    return {model for model in set(models) if census.has_a_rival(model)}


class _Census:
    """How often each trait occurs in each group, so that no two models need be compared."""

    def __init__(self, models: Sequence[Sibling]) -> None:
        self._by_shape: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)
        self._by_name: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)
        self._by_both: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)
        for model in models:
            self._by_shape[model.by_shape][model.trait] += 1
            self._by_name[model.by_name][model.trait] += 1
            self._by_both[model.by_shape, model.by_name][model.trait] += 1
        self._shape_leaders = {key: _top_two(counts) for key, counts in self._by_shape.items()}
        self._name_leaders = {key: _top_two(counts) for key, counts in self._by_name.items()}
        self._leaders: dict[Hashable, list[Hashable]] = {}

    def has_a_rival(self, model: Sibling) -> bool:
        """Tell whether another trait is as common among the model's siblings as its own is."""
        own_count = self._count(model, model.trait)
        rivals = [trait for trait in self._commonest_beside(model) if trait != model.trait]
        return any(self._count(model, trait) >= own_count for trait in rivals)

    def _count(self, model: Sibling, trait: Hashable) -> int:
        """Count the model's siblings with this trait. One that shares both keys counts once."""
        twice = self._by_both[model.by_shape, model.by_name][trait]
        return self._by_shape[model.by_shape][trait] + self._by_name[model.by_name][trait] - twice

    def _commonest_beside(self, model: Sibling) -> list[Hashable]:
        """Return the two commonest traits among the model's siblings."""
        key = model.by_shape, model.by_name
        if key not in self._leaders:
            # They are in the smaller of its two groups, or else they lead the larger one.
            same_shape, same_name = self._by_shape[model.by_shape], self._by_name[model.by_name]
            if len(same_shape) <= len(same_name):
                candidates = [*same_shape, *self._name_leaders[model.by_name]]
            else:
                candidates = [*same_name, *self._shape_leaders[model.by_shape]]
            counts = Counter({trait: self._count(model, trait) for trait in candidates})
            self._leaders[key] = _top_two(counts)
        return self._leaders[key]


def _top_two(counts: Counter[Hashable]) -> list[Hashable]:
    return [trait for trait, _ in counts.most_common(2)]
