"""A GGUF's vocabulary, from its header."""

from functools import lru_cache

from sharp_gguf.container.arrays import integers_in, raw_items, strings_in
from sharp_gguf.container.constants import Keys, TokenType, ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import Header
from sharp_gguf.targets.vocabulary import Vocabulary

_SPECIAL_TOKENS = {
    "bos_token": Keys.Tokenizer.BOS_ID,
    "eos_token": Keys.Tokenizer.EOS_ID,
    "unk_token": Keys.Tokenizer.UNK_ID,
    "sep_token": Keys.Tokenizer.SEP_ID,
    "pad_token": Keys.Tokenizer.PAD_ID,
    "mask_token": Keys.Tokenizer.MASK_ID,
}
_STOPS = (Keys.Tokenizer.EOS_ID, Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)
_WHOLE = frozenset(map(int, (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)))


def read_vocabulary(stream: Stream, header: Header) -> Vocabulary:
    texts = raw_items(stream, header, Keys.Tokenizer.LIST, ValueType.STRING)
    types = raw_items(stream, header, Keys.Tokenizer.TOKEN_TYPE, ValueType.INT32, ValueType.UINT32)
    by_id, tokens, whole = _decode(texts, types, header.order)

    def token(key: str) -> str | None:
        index = header.integer(key)
        return by_id[index] if index is not None and 0 <= index < len(by_id) else None

    named = {name: token(key) for name, key in _SPECIAL_TOKENS.items()}
    adds_bos = header.integer(Keys.Tokenizer.ADD_BOS)
    return Vocabulary(
        {name: text for name, text in named.items() if text is not None},
        tokens,
        whole,
        frozenset(filter(None, map(token, _STOPS))) if tokens else None,
        None if adds_bos is None else bool(adds_bos),
    )


@lru_cache(maxsize=1)  # the quants of one model share a vocabulary
def _decode(
    texts: bytes, types: bytes, order: str
) -> tuple[list[str], frozenset[str], frozenset[str] | None]:
    by_id = strings_in(texts, order)
    typed = zip(by_id, integers_in(types, order), strict=False)
    whole = frozenset(text for text, kind in typed if kind in _WHOLE) if types else None
    return by_id, frozenset(by_id), whole
