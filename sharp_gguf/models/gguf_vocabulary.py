"""A GGUF's vocabulary, from its header."""

import struct
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from sharp_gguf.container.arrays import integers_in, raw_items, strings_in
from sharp_gguf.container.constants import Keys, TokenType, ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import SCALARS, Header
from sharp_gguf.models.vocabulary import Vocabulary
from sharp_gguf.storage.undo import KEY, TOKEN_TYPE, Slots

_SPECIAL_TOKENS = {
    "bos_token": Keys.Tokenizer.BOS_ID,
    "eos_token": Keys.Tokenizer.EOS_ID,
    "unk_token": Keys.Tokenizer.UNK_ID,
    "sep_token": Keys.Tokenizer.SEP_ID,
    "pad_token": Keys.Tokenizer.PAD_ID,
    "mask_token": Keys.Tokenizer.MASK_ID,
}
STOP_KEYS = (Keys.Tokenizer.EOS_ID, Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)
_NEVER_SPLIT = frozenset(map(int, (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)))
"""The types of the tokens that llama.cpp finds in a prompt as they stand."""
_TYPE_BYTES = 4
_LENGTH_BYTES = 8


class _Tokens(NamedTuple):
    """A vocabulary's tokens, in the three forms that `Vocabulary` gives them in."""

    by_id: list[str]
    texts: frozenset[str]
    never_split: frozenset[str] | None


def read_vocabulary(stream: Stream, header: Header, slots: Slots) -> Vocabulary:
    """Read a GGUF's vocabulary, as it would be with the settings in `slots`."""
    texts = raw_items(stream, header, Keys.Tokenizer.LIST, ValueType.STRING)
    tokens = _decode(texts, _token_types(stream, header, slots), header.order)

    def token_id_in(key: str) -> int | None:
        token_id = _value_of(header, slots, key)
        if isinstance(token_id, int) and 0 <= token_id < len(tokens.by_id):
            return token_id
        return None

    variables = {}
    for name, key in _SPECIAL_TOKENS.items():
        token_id = token_id_in(key)
        if token_id is not None:
            variables[name] = tokens.by_id[token_id]
    stops = set()
    stop_keys = {}
    for key in STOP_KEYS:
        token_id = token_id_in(key)
        if token_id is not None and tokens.by_id[token_id]:
            stops.add(tokens.by_id[token_id])
            stop_keys[key] = {token_id: tokens.by_id[token_id]}
    adds_bos = _value_of(header, slots, Keys.Tokenizer.ADD_BOS)
    return Vocabulary(
        variables=variables,
        tokens=tokens.texts,
        never_split=tokens.never_split,
        stops=frozenset(stops) if tokens.texts else None,
        adds_bos=bool(adds_bos) if isinstance(adds_bos, int) else None,
        pre_tokenizer=_pre_tokenizer(header, slots),
        by_id=tokens.by_id,
        stop_keys=stop_keys,
    )


def _token_types(stream: Stream, header: Header, slots: Slots) -> bytes:
    """Return the bytes of the array of token types, with those in `slots` put in."""
    types = raw_items(stream, header, Keys.Tokenizer.TOKEN_TYPE, ValueType.INT32, ValueType.UINT32)
    for name, new_type in slots.items():
        if name.startswith(TOKEN_TYPE) and new_type:
            offset = _TYPE_BYTES * int(name.removeprefix(TOKEN_TYPE))
            types = types[:offset] + new_type + types[offset + _TYPE_BYTES :]
    return types


def _value_of(header: Header, slots: Slots, key: str) -> object:
    """Return a key's number or bytes, from `slots` or else from the header. None if absent."""
    if KEY + key not in slots:
        entry = header.entries.get(key)
        return entry.value if entry else None
    typed = slots[KEY + key]
    if typed is None:
        return None
    (value_type,) = struct.unpack_from(header.order + "I", typed)
    if value_type not in SCALARS:
        return typed[_TYPE_BYTES + _LENGTH_BYTES :]
    (number,) = struct.unpack_from(header.order + SCALARS[value_type], typed, _TYPE_BYTES)
    return number


def _pre_tokenizer(header: Header, slots: Slots) -> str | None:
    """Return a BPE vocabulary's pre-tokenizer, or "" if it names none. Others give None."""
    if _value_of(header, slots, Keys.Tokenizer.MODEL) != b"gpt2":
        return None
    name = _value_of(header, slots, Keys.Tokenizer.PRE)
    return name.decode(errors="replace") if isinstance(name, bytes) else ""


@lru_cache(maxsize=2)  # the quants of one model share a vocabulary
def _decode(texts: bytes, types: bytes, order: str) -> _Tokens:
    """Decode the arrays of the tokens' texts and of their types."""
    by_id = strings_in(texts, order)
    is_never_split = map(_NEVER_SPLIT.__contains__, integers_in(types, order))
    never_split = frozenset(compress(by_id, is_never_split)) if types else None
    return _Tokens(by_id, frozenset(by_id), never_split)
