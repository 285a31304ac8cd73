"""The models that a reading command is asked about."""

from collections.abc import Sequence

from sharp_gguf.targets.discovery import Found, find_models, once_each
from sharp_gguf.targets.locations import Address


def select(addresses: Sequence[Address], installed: bool) -> list[Found]:
    if not installed:
        return find_models(addresses)
    from sharp_gguf.targets.installed import find_installed

    return once_each([*(find_models(addresses) if addresses else ()), *find_installed()])
