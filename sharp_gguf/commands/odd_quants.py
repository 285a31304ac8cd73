"""Finding the quants that differ from their siblings, but not by being a patched copy of one."""

from collections.abc import Mapping

from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.siblings import Sibling, standing_out
from sharp_gguf.stores.known import store_of


def odd_quants(siblings: Mapping[Target, Sibling]) -> set[Target]:
    """Return the models whose trait, which is usually the template, sets them apart.

    A kept original and its patched copy differ on purpose, so neither is odd. Any other model is
    odd only if it fits neither with the originals nor with the copies.
    """
    odd = _odd_among(siblings)
    if not odd:
        return odd
    by_location = {str(target.location): target for target in siblings}
    originals, copies = set[Target](), set[Target]()
    for target in siblings:
        copy = store_of(target.location).patched_copy(target) if isinstance(target, Model) else None
        if copy and str(copy) in by_location:
            originals.add(target)
            copies.add(by_location[str(copy)])
    for left_out in (originals, copies):
        rest = {target: sibling for target, sibling in siblings.items() if target not in left_out}
        odd &= _odd_among(rest)
    return odd


def _odd_among(siblings: Mapping[Target, Sibling]) -> set[Target]:
    odd = standing_out(list(siblings.values()))
    return {target for target, sibling in siblings.items() if sibling in odd}
