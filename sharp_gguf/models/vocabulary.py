"""What a model's header says about its tokens."""

from collections.abc import Mapping, Sequence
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
    stops_in: Mapping[str, frozenset[str]] = MappingProxyType({})
    """For a folder, those of `stops` that each file names, since each host reads only one."""
    pre_tokenizer: str | None = None
    """Of a GGUF's BPE vocabulary. Empty if the key is missing, and None if it needs none."""
    by_id: Sequence[str] = ()
    """A GGUF's tokens."""
    stop_keys: Mapping[str, Mapping[int, str | None]] = MappingProxyType({})
    """By key, as `set` names it: each stop id with its token. None if that is no added token."""


class Specials(NamedTuple):
    """How a model starts and stops. None stands for what it does not say."""

    bos: str | None = None
    eos: str | None = None
    adds_bos: bool | None = None


def specials_in(known: Vocabulary) -> Specials:
    return Specials(
        known.variables.get("bos_token"), known.variables.get("eos_token"), known.adds_bos
    )
