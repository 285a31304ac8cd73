"""A GGUF's keys: listing them, and the bytes that a user's values come to."""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from sharp_gguf.container.arrays import read_value, shape_of, token_at, token_type_offset, value_of
from sharp_gguf.container.constants import TEMPLATE_KEY, Keys, TokenType, ValueType
from sharp_gguf.container.cursor import Cursor, Stream
from sharp_gguf.container.header import SCALARS, Header
from sharp_gguf.container.splices import typed_string
from sharp_gguf.container.writer import EntryType, encode_entry, usual_types
from sharp_gguf.errors import RefusedError
from sharp_gguf.lazy import lazy
from sharp_gguf.models.gguf_values import Scalar, parse_items, parse_scalar, parse_type, type_name
from sharp_gguf.models.gguf_vocabulary import STOP_KEYS, read_vocabulary
from sharp_gguf.models.settings import MAX_ARRAY_ITEMS, Field, Settings, nearest, spelt
from sharp_gguf.phrases import size
from sharp_gguf.storage.undo import KEY, TOKEN_TYPE, Slots

_SHOWN_ITEMS = 8
_MAX_OLD_ARRAY_BYTES = 1 << 20
"""An array's old value goes into the undo record, which is to stay small."""
_TOKEN_TYPES = {token_type.name.lower(): int(token_type) for token_type in TokenType}
_LAYOUT = re.compile(r"general\.(alignment|architecture)|split\..*")
_VOCABULARY = {
    Keys.Tokenizer.LIST,
    Keys.Tokenizer.MERGES,
    Keys.Tokenizer.SCORES,
    Keys.Tokenizer.TOKEN_TYPE,
    Keys.Tokenizer.PRECOMPILED_CHARSMAP,
}
_Edit = tuple[str, bytes | None]
"""A slot's name, and what it is to hold."""


def fields_in(stream: Stream, header: Header) -> Iterator[tuple[str, Field]]:
    """Yield each key with its type and value. An array that `set` can change is given in full."""
    for key, entry in header.entries.items():
        if entry.value_type == ValueType.ARRAY:
            item_type, count = shape_of(stream, header, key)
            is_in_full = count <= MAX_ARRAY_ITEMS and key not in _VOCABULARY
            items = value_of(stream, header, key, count if is_in_full else _SHOWN_ITEMS)
            yield key, Field(f"array of {type_name(EntryType(item_type))}", items, length=count)
        else:
            value = value_of(stream, header, key, most_items=0)
            token = token_at(stream, header, header.integer(key)) if _holds_an_id(key) else None
            yield key, Field(type_name(EntryType(entry.value_type)), value, token=token)


def settings_of(slots: Slots, order: str, tokens: Sequence[str]) -> Settings:
    """Return the settings with which `set` would write these slots."""
    values: dict[str, Any] = {}
    removed = []
    token_types = {}
    for name, stored in slots.items():
        key = name.partition(":")[2]
        if stored is None:
            removed.append(key)
            continue
        cursor = Cursor(io.BytesIO(stored), len(stored), order)
        stored_type = cursor.number("I", key)
        if name.startswith(TOKEN_TYPE):
            token_types[tokens[int(key)]] = TokenType(stored_type).name.lower()
            continue
        if stored_type == ValueType.ARRAY:
            (item_type,) = struct.unpack_from(order + "I", stored, cursor.offset)
            key += f":{type_name(EntryType(stored_type, item_type))}"
        elif not _is_known_to_gguf(key):
            key += f":{type_name(EntryType(stored_type))}"
        values[key] = read_value(cursor, stored_type, key, MAX_ARRAY_ITEMS)
    return Settings(values, removed, token_types)


def _is_known_to_gguf(key: str) -> bool:
    """Tell whether `set` can add this key without being told its type."""
    # Asking the writer loads numpy, which `check` is spared for the keys that it mends.
    return key in STOP_KEYS or key in usual_types(architecture=key.partition(".")[0])


def ways_to_stop(header: Header, index: int) -> Iterator[Settings]:
    """Yield the ways to make a token a stop and keep every other stop, the best first.

    Most hosts know only EOS, so it is best there. The old EOS then takes a free key.
    """
    eos_key = STOP_KEYS[0]
    old_eos = header.integer(eos_key)
    free_keys = _free_stop_keys(header)
    if not header.integer(Keys.Tokenizer.ADD_EOS):  # or a new EOS would change every prompt
        if old_eos is None:
            yield Settings({eos_key: index})
        elif free_keys:
            yield Settings({eos_key: index, free_keys[0]: old_eos})
    if free_keys:
        yield Settings({free_keys[0]: index})


def spare_stop(header: Header, index: int, beside: Settings) -> Settings:
    """Return the setting that makes a token one more stop, in a key that `beside` leaves free.

    `eom_token_id` is the key for the end of a call, so it is taken first.
    """
    free_keys = [key for key in _free_stop_keys(header) if key not in beside.values]
    return Settings({free_keys[-1]: index}) if free_keys else Settings()


def _free_stop_keys(header: Header) -> list[str]:
    """Return the keys for further stops that are missing, or only repeat EOS."""
    eos_key, *other_keys = STOP_KEYS
    return [key for key in other_keys if header.integer(key) in (None, header.integer(eos_key))]


class GgufEditor:
    """One GGUF's header, against which a user's settings are checked and encoded."""

    def __init__(self, stream: Stream, header: Header) -> None:
        self._stream = stream
        self._header = header

    def slots(self, settings: Settings) -> Slots:
        """Return what each changed slot is to hold. One bad key, value or token refuses all."""
        edits = [self._set(name, spelt(value)) for name, value in settings.values.items()]
        edits += [self._removed(key) for key in settings.removed]
        edits += [self._retyped(token, name) for token, name in settings.token_types.items()]
        slots: dict[str, bytes | None] = {}
        for name, stored in edits:
            if name in slots:
                raise RefusedError(f"`{name.partition(':')[2]}` is given twice")
            slots[name] = stored
        return slots

    def _set(self, name: str, text: str) -> _Edit:
        """Return the edit that gives the key in `KEY` or `KEY:TYPE` the value in `text`."""
        key, has_type, type_text = name.partition(":")
        self._require_changeable(key)
        entry_type = self._type_for(key, parse_type(type_text) if has_type else None, text)
        if entry_type.value_type == ValueType.ARRAY:
            item_type, items = parse_items(key, entry_type.item_type, text)
            array_type = EntryType(ValueType.ARRAY, item_type)
            return KEY + key, encode_entry(array_type, items, self._header.order)
        if _holds_an_id(key):
            text = str(self._id_of(text))
        value = parse_scalar(key, entry_type.value_type, text)
        return KEY + key, self._encoded(key, entry_type.value_type, value)

    def _type_for(self, key: str, asked_type: EntryType | None, text: str) -> EntryType:
        """Return the type that a key is to have: its present one, the usual one or the user's."""
        allowed = self._allowed_types(key)
        is_a_list = text.lstrip().startswith("[")
        if asked_type is None:
            if not allowed:
                example = f"{key}:array=[1,2]" if is_a_list else f"{key}:string=VALUE"
                advice = f"{self._nearest(key)} To add a key of your own, give its type: {example}"
                raise RefusedError(f"has no key `{key}`", advice=advice.strip())
            arrays = [usual for usual in allowed if usual.value_type == ValueType.ARRAY]
            return arrays[0] if arrays and is_a_list else allowed[0]
        is_new_array = asked_type.item_type is not None and key not in self._header.entries
        for usual in allowed:
            if usual.value_type != asked_type.value_type:
                continue
            if is_new_array:
                return asked_type
            if asked_type.item_type in (None, usual.item_type):
                return usual
        if allowed:
            raise RefusedError(f"`{key}` keeps its type, which is {type_name(allowed[0])}")
        return asked_type

    def _allowed_types(self, key: str) -> list[EntryType]:
        """Return the type that a key has, or else those that `gguf`'s writer gives it."""
        entry = self._header.entries.get(key)
        if entry is None:
            return self._usual.get(key, [])
        if entry.value_type != ValueType.ARRAY:
            return [EntryType(entry.value_type)]
        item_type, _ = shape_of(self._stream, self._header, key)
        return [EntryType(ValueType.ARRAY, item_type)]

    def _encoded(self, key: str, value_type: int, value: Scalar) -> bytes:
        """Return a number's or a string's type and value as the header stores them."""
        order = self._header.order
        entry = self._header.entries.get(key)
        if isinstance(value, bytes):
            typed = typed_string(value, order)
        else:
            typed = struct.pack(f"{order}I{SCALARS[value_type]}", value_type, value)
        # An overwrite changes no structure. Whatever else goes into a file comes from the writer.
        if entry and len(typed) == entry.end_offset - entry.type_offset:
            return typed
        return encode_entry(EntryType(value_type), value, order)

    def _removed(self, key: str) -> _Edit:
        """Return the edit that takes a key out. Only a mistyped key is refused for being absent."""
        self._require_changeable(key)
        if key not in self._header.entries and key not in self._usual:
            advice = self._nearest(key)
            if advice:
                raise RefusedError(f"has no key `{key}`", advice=advice)
        return KEY + key, None

    def _retyped(self, token: str, name: str) -> _Edit:
        """Return the edit that gives a token the type of this name, such as `control`."""
        token_type = _TOKEN_TYPES.get(spelt(name).lower().replace("-", "_"))
        if token_type is None:
            raise RefusedError(f"no token type `{name}`; there are: {', '.join(_TOKEN_TYPES)}")
        index = self._id_of(spelt(token))
        if token_type_offset(self._stream, self._header, index) is None:
            raise RefusedError(f"has no type for that token in `{Keys.Tokenizer.TOKEN_TYPE}`")
        return f"{TOKEN_TYPE}{index}", struct.pack(self._header.order + "i", token_type)

    def _id_of(self, text: str) -> int:
        """Return a token's id. Digits are an id already, and anything else is a token's text."""
        if not self._header.token_offsets:
            raise RefusedError("has no vocabulary, so a token id means nothing")
        if re.fullmatch(r"-?[0-9]{1,20}", text):
            _, count = shape_of(self._stream, self._header, Keys.Tokenizer.LIST)
            if not 0 <= int(text) < count:
                raise RefusedError(f"the id {text} is outside the vocabulary of {count} tokens")
            return int(text)
        vocabulary = read_vocabulary(self._stream, self._header, {})
        if text not in vocabulary.tokens:
            advice = nearest(text, sorted(vocabulary.never_split or ()))
            raise RefusedError(f"the vocabulary has no token `{text}`", advice=advice)
        return vocabulary.by_id.index(text)

    def _require_changeable(self, key: str) -> None:
        """Refuse a template, a key of the layout or the vocabulary, and a very large array."""
        if f"{key}.".startswith(f"{TEMPLATE_KEY}.") or key == Keys.Tokenizer.CHAT_TEMPLATES:
            raise RefusedError(f"`{key}` holds a template", advice="Use `patch --template`.")
        if _LAYOUT.fullmatch(key):
            raise RefusedError(f"`{key}` describes the file's layout, and cannot be changed")
        if key in _VOCABULARY:
            cause = f"`{key}` is an array of the vocabulary, and those are not changed"
            advice = "One token's type is changed with --token-type." if "token_type" in key else ""
            raise RefusedError(cause, advice=advice)
        if not re.fullmatch(r"[!-~]{1,255}", key):
            raise RefusedError(f"`{key}` cannot be a key: those are ASCII, without spaces")
        entry = self._header.entries.get(key)
        if entry and entry.value_type == ValueType.ARRAY:
            _, count = shape_of(self._stream, self._header, key)
            size_bytes = entry.end_offset - entry.value_offset
            if count > MAX_ARRAY_ITEMS or size_bytes > _MAX_OLD_ARRAY_BYTES:
                raise RefusedError(
                    f"`{key}` has {count} items in {size(size_bytes)}, over the limit of "
                    f"{MAX_ARRAY_ITEMS} items or {size(_MAX_OLD_ARRAY_BYTES)}"
                )

    def _nearest(self, key: str) -> str:
        return nearest(key, {**self._header.entries, **self._usual})

    @lazy
    def _usual(self) -> dict[str, list[EntryType]]:
        """Ask `gguf`'s writer for the types of the keys that it knows for this architecture."""
        return usual_types(self._header.text(Keys.General.ARCHITECTURE) or "unknown")


def _holds_an_id(key: str) -> bool:
    return key.startswith("tokenizer.") and key.endswith("_token_id")
