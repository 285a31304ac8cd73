"""What a model's header says about its tokens."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Vocabulary(NamedTuple):
    variables: Mapping[str, str] = MappingProxyType({})
    """The special tokens that a template can name: `bos_token`, `eos_token` and so on."""
    tokens: frozenset[str] = frozenset()
    """Empty if unknown. A folder gives only its added tokens, which hold the control tokens."""
    whole: frozenset[str] | None = None
    """The tokens that are found in a prompt as they stand, and never split. None if unknown."""
    stops: frozenset[str] | None = None
    """The tokens that a stop id names. None if unknown."""
    adds_bos: bool | None = None
    """What `add_bos_token` says. None if it is missing."""
