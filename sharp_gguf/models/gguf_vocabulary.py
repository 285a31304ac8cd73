"""A GGUF's vocabulary, from its header."""

import struct
from functools import lru_cache
from itertools import compress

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
_WHOLE = frozenset(map(int, (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)))


def read_vocabulary(stream: Stream, header: Header, slots: Slots) -> Vocabulary:
    """`slots` take the place of what the header holds."""
    texts = raw_items(stream, header, Keys.Tokenizer.LIST, ValueType.STRING)
    types = raw_items(stream, header, Keys.Tokenizer.TOKEN_TYPE, ValueType.INT32, ValueType.UINT32)
    for name, new in slots.items():
        if name.startswith(TOKEN_TYPE) and new:
            at = 4 * int(name.removeprefix(TOKEN_TYPE))
            types = types[:at] + new + types[at + 4 :]
    by_id, tokens, whole = _decode(texts, types, header.order)

    def value(key: str) -> object:
        if (new := slots.get(KEY + key)) is None:
            return (
                None
                if KEY + key in slots or key not in header.entries
                else header.entries[key].value
            )
        (kind,) = struct.unpack_from(header.order + "I", new)
        return (
            struct.unpack_from(header.order + SCALARS[kind], new, 4)[0]
            if kind in SCALARS
            else new[12:]
        )

    def token(key: str) -> str | None:
        index = value(key)
        return by_id[index] if isinstance(index, int) and 0 <= index < len(by_id) else None

    named = {name: token(key) for name, key in _SPECIAL_TOKENS.items()}
    adds_bos, pre = value(Keys.Tokenizer.ADD_BOS), value(Keys.Tokenizer.PRE)
    pre = pre.decode(errors="replace") if isinstance(pre, bytes) else ""
    return Vocabulary(
        {name: text for name, text in named.items() if text is not None},
        tokens,
        whole,
        frozenset(filter(None, map(token, STOP_KEYS))) if tokens else None,
        bool(adds_bos) if isinstance(adds_bos, int) else None,
        pre_tokenizer=pre if value(Keys.Tokenizer.MODEL) == b"gpt2" else None,
        by_id=by_id,
        stop_keys={key: {int(str(value(key))): stop} for key in STOP_KEYS if (stop := token(key))},
    )


@lru_cache(maxsize=2)  # the quants of one model share a vocabulary
def _decode(
    texts: bytes, types: bytes, order: str
) -> tuple[list[str], frozenset[str], frozenset[str] | None]:
    by_id = strings_in(texts, order)
    is_whole = map(_WHOLE.__contains__, integers_in(types, order))
    whole = frozenset(compress(by_id, is_whole)) if types else None
    return by_id, frozenset(by_id), whole
