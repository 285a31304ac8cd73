"""What a model's header says about its tokens."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple


class Vocabulary(NamedTuple):
    """A model's tokens, and which of them start a prompt and end a reply."""

    variables: Mapping[str, str] = MappingProxyType({})
    """The special tokens that a template can name: `bos_token`, `eos_token` and so on."""
    tokens: frozenset[str] = frozenset()
    """All tokens, or none if they are unknown. A folder gives only its added tokens."""
    never_split: frozenset[str] | None = None
    """The tokens that are found in a prompt as they stand, and never split. None if unknown."""
    stops: frozenset[str] | None = None
    """The tokens that a stop id names. None if unknown."""
    adds_bos: bool | None = None
    """What `add_bos_token` says. None if it is missing."""
    stops_in: Mapping[str, frozenset[str]] = MappingProxyType({})
    """For a folder, those of `stops` that each file names, since each host reads only one."""
    pre_tokenizer: str | None = None
    """A GGUF's pre-tokenizer. It is empty if the key is missing, and None if none is needed."""
    by_id: Sequence[str] = ()
    """A GGUF's tokens, in the order of their ids."""
    stop_keys: Mapping[str, Mapping[int, str | None]] = MappingProxyType({})
    """The stop ids in each key that `set` can name, with their tokens. An unknown one is None."""


class Specials(NamedTuple):
    """How a model starts and stops. None stands for what it does not say."""

    bos: str | None = None
    eos: str | None = None
    adds_bos: bool | None = None


def specials_in(vocabulary: Vocabulary) -> Specials:
    """Return what a vocabulary says about the start of a prompt and the end of a reply."""
    return Specials(
        bos=vocabulary.variables.get("bos_token"),
        eos=vocabulary.variables.get("eos_token"),
        adds_bos=vocabulary.adds_bos,
    )
