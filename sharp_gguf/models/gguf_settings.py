"""A GGUF's keys: listing them, and the bytes that a user's values come to."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sharp_gguf.container.arrays import shape_of, token_at, token_type_offset, value_of
from sharp_gguf.container.constants import TEMPLATE_KEY, Keys, TokenType, ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import SCALARS, Header
from sharp_gguf.container.splices import typed_string
from sharp_gguf.container.writer import encode_entries, usual_types
from sharp_gguf.decoding import MAX_TEXT_BYTES
from sharp_gguf.errors import RefusedError
from sharp_gguf.lazy import lazy
from sharp_gguf.models.gguf_vocabulary import STOP_KEYS, read_vocabulary
from sharp_gguf.models.settings import Field, Settings, nearest, spelt
from sharp_gguf.phrases import size
from sharp_gguf.storage.undo import KEY, TOKEN_TYPE, Slots

_SHOWN_ITEMS = 8
_TYPES = {kind.name.lower(): int(kind) for kind in ValueType}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_TOKEN_TYPES = {kind.name.lower(): int(kind) for kind in TokenType}
_LAYOUT = re.compile(r"general\.(alignment|architecture)|split\..*")


def fields_in(stream: Stream, header: Header) -> Iterator[tuple[str, Field]]:
    for key, entry in header.entries.items():
        field = Field(_NAMES[entry.value_type], value_of(stream, header, key, _SHOWN_ITEMS))
        if entry.value_type == ValueType.ARRAY:
            kind, count = shape_of(stream, header, key)
            field = field._replace(type=f"array of {_NAMES[kind]}", length=count)
        elif _holds_an_id(key):
            field = field._replace(token=token_at(stream, header, header.integer(key)))
        yield key, field


def settings_of(slots: Slots, order: str, tokens: Sequence[str]) -> Settings:
    """What `set` takes to write these slots."""
    values, removed, types = {}, [], {}
    for name, raw in slots.items():
        key = name.partition(":")[2]
        number = int.from_bytes((raw or b"")[:4], "little" if order == "<" else "big")
        if raw is None:
            removed.append(key)
        elif name.startswith(TOKEN_TYPE):
            types[tokens[int(key)]] = TokenType(number).name.lower()
        elif number == ValueType.STRING:
            values[key] = raw[12:].decode(errors="replace")
        elif number in SCALARS:
            (values[key],) = struct.unpack(order + SCALARS[number], raw[4:])
    return Settings(values, removed, types)


def ways_to_stop(header: Header, index: int) -> Iterator[Settings]:
    """Most hosts know only EOS, so it is best there. The old EOS then takes a free key."""
    eos, *others = STOP_KEYS
    old = header.integer(eos)
    free = [key for key in others if header.integer(key) in (None, old)]
    if not header.integer(Keys.Tokenizer.ADD_EOS):  # or else every prompt would end otherwise
        if old is None:
            yield Settings({eos: index})
        yield from (Settings({eos: index, key: old}) for key in free[:1] if old is not None)
    yield from (Settings({key: index}) for key in free[:1])


def spare_stop(header: Header, index: int, beside: Settings) -> Settings:
    """`eom_token_id` is the key for the end of a call, so it is taken first."""
    eos, *others = STOP_KEYS
    free = [
        key
        for key in others
        if header.integer(key) in (None, header.integer(eos)) and key not in beside.values
    ]
    return Settings(dict.fromkeys(free[-1:], index))


class Editor:
    def __init__(self, stream: Stream, header: Header) -> None:
        self._stream, self._header = stream, header

    def slots(self, settings: Settings) -> Slots:
        edits = [self._set(name, spelt(value)) for name, value in settings.values.items()]
        edits += map(self._removed, settings.removed)
        edits += (self._retyped(*pair) for pair in settings.token_types.items())
        names = [name for name, _ in edits]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise RefusedError(f"`{twice.partition(':')[2]}` is given twice")
        return dict(edits)

    def _set(self, name: str, text: str) -> tuple[str, bytes | None]:
        key, has_type, named = name.partition(":")
        entry, order = self._header.entries.get(key), self._header.order
        kind = entry.value_type if entry else self._usual.get(key)
        self._require_changeable(key, _TYPES.get(named.lower()) if kind is None else kind)
        if has_type and named.lower() not in _TYPES:
            raise RefusedError(f"no type `{named}`; there are: {', '.join(_TYPES)}")
        if has_type and kind not in (None, _TYPES[named.lower()]):
            raise RefusedError(f"`{key}` keeps its type, which is {_NAMES[kind or 0]}")
        if kind is None and not has_type:
            advice = f"To add a key of your own, give its type: {key}:string=VALUE"
            raise RefusedError(
                f"has no key `{key}`", advice=f"{self._nearest(key)} {advice}".strip()
            )
        kind = _TYPES[named.lower()] if kind is None else kind
        value = self._id_of(text) if _holds_an_id(key) else _parsed(key, kind, text)
        try:
            typed = (
                typed_string(value, order)
                if isinstance(value, bytes)
                else struct.pack(f"{order}I{SCALARS[kind]}", kind, value)
            )
        except (struct.error, OverflowError, KeyError):
            raise _cannot_hold(key, kind, text) from None
        # An overwrite changes no structure. Whatever else goes into a file comes from the writer.
        if not (entry and len(typed) == entry.end_offset - entry.value_offset + 4):
            typed = encode_entries({key: (kind, value)}, order)[key]
        return KEY + key, typed

    def _removed(self, key: str) -> tuple[str, bytes | None]:
        entry = self._header.entries.get(key)
        self._require_changeable(key, entry.value_type if entry else None)
        if not entry and key not in self._usual and (advice := self._nearest(key)):
            raise RefusedError(f"has no key `{key}`", advice=advice)
        return KEY + key, None

    def _retyped(self, token: str, named: str) -> tuple[str, bytes | None]:
        if (kind := _TOKEN_TYPES.get(spelt(named).lower().replace("-", "_"))) is None:
            raise RefusedError(f"no token type `{named}`; there are: {', '.join(_TOKEN_TYPES)}")
        index, header = self._id_of(spelt(token)), self._header
        if token_type_offset(self._stream, header, index) is None:
            raise RefusedError(f"has no type for that token in `{Keys.Tokenizer.TOKEN_TYPE}`")
        return f"{TOKEN_TYPE}{index}", struct.pack(header.order + "i", kind)

    def _id_of(self, text: str) -> int:
        """Digits are an id, and anything else is a token's text."""
        if not self._header.token_offsets:
            raise RefusedError("has no vocabulary, so a token id means nothing")
        if re.fullmatch(r"-?[0-9]{1,20}", text):
            count = shape_of(self._stream, self._header, Keys.Tokenizer.LIST)[1]
            if not 0 <= int(text) < count:
                raise RefusedError(f"the id {text} is outside the vocabulary of {count} tokens")
            return int(text)
        known = read_vocabulary(self._stream, self._header, {})
        if text not in known.tokens:
            advice = nearest(text, sorted(known.whole or ()))
            raise RefusedError(f"the vocabulary has no token `{text}`", advice=advice)
        return known.by_id.index(text)

    def _require_changeable(self, key: str, kind: int | None) -> None:
        if f"{key}.".startswith(f"{TEMPLATE_KEY}.") or key == Keys.Tokenizer.CHAT_TEMPLATES:
            raise RefusedError(f"`{key}` holds a template", advice="Use `patch --template`.")
        if _LAYOUT.fullmatch(key):
            raise RefusedError(f"`{key}` describes the file's layout, and cannot be changed")
        if kind == ValueType.ARRAY:
            advice = "One token's type is changed with --token-type." if "token_type" in key else ""
            raise RefusedError(f"`{key}` is an array, and those are not changed", advice=advice)
        if not re.fullmatch(r"[!-~]{1,255}", key):
            raise RefusedError(f"`{key}` cannot be a key: those are ASCII, without spaces")

    def _nearest(self, key: str) -> str:
        return nearest(key, {**self._header.entries, **self._usual})

    @lazy
    def _usual(self) -> dict[str, int]:
        return usual_types(self._header.text(Keys.General.ARCHITECTURE) or "unknown")


def _holds_an_id(key: str) -> bool:
    return key.startswith("tokenizer.") and key.endswith("_token_id")


def _parsed(key: str, kind: int, text: str) -> bytes | int | float:
    with suppress(ValueError, KeyError):
        if kind == ValueType.BOOL:
            return {"true": True, "false": False, "1": True, "0": False}[text.lower()]
        if kind in (ValueType.FLOAT32, ValueType.FLOAT64):
            number = float(text)
            stored = (
                struct.unpack("f", struct.pack("f", number))[0]
                if kind == ValueType.FLOAT32 and abs(number) < 1
                else number
            )
            if math.isfinite(number) and bool(stored) == bool(number):
                return number
        elif kind != ValueType.STRING:
            return int(text)
        elif len(data := text.encode()) > MAX_TEXT_BYTES:
            raise RefusedError(f"the value of `{key}` is over the limit of {size(MAX_TEXT_BYTES)}")
        elif b"\0" not in data:
            return data
    raise _cannot_hold(key, kind, text)


def _cannot_hold(key: str, kind: int, text: str) -> RefusedError:
    return RefusedError(f"`{key}` has the type {_NAMES[kind]}, which cannot hold {text[:80]!r}")
