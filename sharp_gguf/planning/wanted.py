"""The text that a model is to hold."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from sharp_gguf.families.family import Family
from sharp_gguf.targets.base import Guard


class Wanted(NamedTuple):
    default: str
    tool_use: str | None = None
    """Only if there is a template of its own for requests with tools."""
    guard: Guard | None = None
    """The guard that it passed, which is then run again on the written file."""
    warnings: tuple[str, ...] = ()
    mended: tuple[str, ...] | None = None
    """None unless an overlay was tried."""
    unmended: Mapping[str, str] = MappingProxyType({})


def guard_of(family: Family) -> Guard:
    return lambda text: next((problem.text for problem in family.guard(text)), None)
