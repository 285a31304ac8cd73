"""Turning the text that a user gives for a GGUF's key into a value of that key's type."""

import math
import struct
from typing import Any

from sharp_gguf.container.constants import ValueType, enumeration_for
from sharp_gguf.container.header import SCALARS
from sharp_gguf.container.writer import ITEM_TYPES, EntryType
from sharp_gguf.decoding import MAX_TEXT_BYTES
from sharp_gguf.errors import RefusedError
from sharp_gguf.models.settings import parse_array, spelt
from sharp_gguf.phrases import size

Scalar = bytes | int | float
_TYPES = {value_type.name.lower(): int(value_type) for value_type in ValueType}
_FLOATS = (ValueType.FLOAT32, ValueType.FLOAT64)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def type_name(entry_type: EntryType) -> str:
    """Return a type as it is written after a key's colon, such as `uint32` or `uint32[]`."""
    if entry_type.item_type is None:
        return ValueType(entry_type.value_type).name.lower()
    return f"{ValueType(entry_type.item_type).name.lower()}[]"


def parse_type(name: str) -> EntryType:
    """Return the type that a user has written after a key's colon."""
    value_type = _TYPES.get(name.lower().removesuffix("[]"))
    if value_type is None:
        advice = "For an array, put [] behind the type of its items, as in int32[]."
        raise RefusedError(f"no type `{name}`; there are: {', '.join(_TYPES)}", advice=advice)
    if name.endswith("[]"):
        return EntryType(ValueType.ARRAY, value_type)
    return EntryType(value_type)


def parse_scalar(key: str, value_type: int, text: str) -> Scalar:
    """Return the number, boolean or string in `text`, or refuse what the key cannot hold."""
    try:
        value = _converted(value_type, text)
    except ValueError:
        cause = f"`{key}` has the type {type_name(EntryType(value_type))}, which cannot hold"
        raise RefusedError(f"{cause} {text[:80]!r}") from None
    if isinstance(value, bytes) and len(value) > MAX_TEXT_BYTES:
        raise RefusedError(f"the value of `{key}` is over the limit of {size(MAX_TEXT_BYTES)}")
    _require_enumerated(key, value)
    return value


def parse_items(key: str, item_type: int | None, text: str) -> tuple[int, list[Scalar]]:
    """Return the type of an array's items, and the items that `text` lists as JSON.

    Without `item_type`, they get the type that `gguf`'s writer gives such values.
    """
    if item_type == ValueType.ARRAY:
        raise RefusedError(f"`{key}` is an array of arrays, and those are not changed")
    items = parse_array(key, text)
    if not items:
        advice = f"To take the key out, use --remove {key}"
        raise RefusedError(f"`{key}` cannot be an empty array", advice=advice)
    if item_type is None:
        has_fractions = any(isinstance(item, float) for item in items)
        item_type = ITEM_TYPES["float" if has_fractions else type(items[0]).__name__]
    values = []
    for number, item in enumerate(items, 1):
        try:
            values.append(_converted_item(item_type, item))
        except ValueError:
            raise RefusedError(
                f"`{key}` is an array of {type_name(EntryType(item_type))}, "
                f"which cannot hold item {number}, {repr(item)[:80]}"
            ) from None
    return item_type, values


def _converted_item(item_type: int, item: Any) -> Scalar:
    """Convert one item of a JSON array. JSON has types, so `"1"` and `true` are no numbers."""
    if isinstance(item, str) != (item_type == ValueType.STRING):
        raise ValueError
    return _converted(item_type, spelt(item))


def _converted(value_type: int, text: str) -> Scalar:
    """Return `text` as a value of this type, or raise ValueError if it is none."""
    if value_type == ValueType.STRING:
        if "\0" in text:
            raise ValueError
        return text.encode()
    if value_type == ValueType.BOOL:
        if text.lower() not in _BOOLEANS:
            raise ValueError
        return _BOOLEANS[text.lower()]
    number = float(text) if value_type in _FLOATS else int(text)
    layout = "<" + SCALARS[value_type]
    try:
        (stored,) = struct.unpack(layout, struct.pack(layout, number))
    except (struct.error, OverflowError):
        raise ValueError from None
    is_rounded_to_zero = number != 0 and stored == 0
    if is_rounded_to_zero or not math.isfinite(stored):
        raise ValueError
    return number


def _require_enumerated(key: str, value: Scalar) -> None:
    """Refuse a value that the key's enumeration lacks, since llama.cpp aborts on some of those."""
    enumeration = enumeration_for(key)
    wanted = value.decode() if isinstance(value, bytes) else value
    if enumeration is None or any(member.value == wanted for member in enumeration):
        return
    choices = [
        member.value if isinstance(member.value, str) else f"{member.value} ({member.name})"
        for member in enumeration
    ]
    raise RefusedError(f"`{key}` cannot be `{wanted}`", advice=f"It takes: {', '.join(choices)}")
