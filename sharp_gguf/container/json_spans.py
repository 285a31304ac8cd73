"""Where a value lies in a JSON file, so that all else in it can stay byte for byte."""

import json
import re
from dataclasses import dataclass
from typing import Any

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import FormatError

_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class JsonString:
    """A JSON string as the file spells it, quotes included."""

    offset: int
    raw: bytes
    value: bytes


def encode(template: bytes) -> bytes:
    """Return a template as a JSON string, with letters outside ASCII left as they are."""
    return json.dumps(template.decode(), ensure_ascii=False).encode()


def template_literals(data: bytes) -> dict[str, JsonString]:
    """Return the templates under `chat_template` by name. A lone string is called `default`."""
    document = parse_json(data)
    held = document.get("chat_template") if isinstance(document, dict) else None
    if held is None:
        return {}
    text = data.decode()

    start = _members(text, _skip(text, 0))["chat_template"]
    if isinstance(held, str):
        starts = {"default": start}
    elif isinstance(held, dict) and all(isinstance(template, str) for template in held.values()):
        starts = _members(text, start)
    elif isinstance(held, list) and all(map(_is_named_template, held)):
        starts = {}
        for item, item_start in zip(held, _items(text, start), strict=True):
            starts[str(item["name"])] = _members(text, item_start)["template"]
    else:
        cause = "has a `chat_template` that is neither a string nor a list of named templates"
        raise FormatError(cause)
    return {name: _literal_at(text, position) for name, position in starts.items()}


def member(data: bytes, key: str) -> bytes | None:
    """Return a top-level value as the file spells it, or None if there is no such key."""
    text = data.decode()
    start = _members(text, _skip(text, 0)).get(key)
    return None if start is None else text[start : _end_of(text, start)].encode()


def with_member(data: bytes, key: str, raw: bytes | None) -> bytes:
    """Return the file with a top-level key set to the JSON in `raw`, or removed if that is None.

    A new member goes first. Taking it away again gives the very bytes that there were.
    """
    text = data.decode()
    opening = _skip(text, 0)
    start = _members(text, opening).get(key)
    if start is None:
        return _with_first_member(text, opening, key, raw.decode()).encode() if raw else data
    if raw is None:
        return _without_member(text, opening, start).encode()
    return (text[:start] + raw.decode() + text[_end_of(text, start) :]).encode()


def _with_first_member(text: str, opening: int, key: str, value: str) -> str:
    """Put a member into the object at `opening`, indented like the one that was first."""
    inside = opening + 1
    new = f"{json.dumps(key)}: {value}"
    starts = _items(text, opening)
    if starts:
        new = f"{text[inside : starts[0]]}{new},"
    return text[:inside] + new + text[inside:]


def _without_member(text: str, opening: int, value_start: int) -> str:
    """Take a member out of the object at `opening`, with one of the commas beside it."""
    value_starts = _items(text, opening)[1::2]
    index = value_starts.index(value_start)
    end = _end_of(text, value_start)
    if index:
        return text[: _end_of(text, value_starts[index - 1])] + text[end:]
    if len(value_starts) > 1:
        end = text.index(",", end) + 1
    return text[: opening + 1] + text[end:]


def _literal_at(text: str, start: int) -> JsonString:
    value, end = _DECODER.raw_decode(text, start)
    return JsonString(
        offset=len(text[:start].encode()),
        raw=text[start:end].encode(),
        value=value.encode(errors="surrogatepass"),
    )


def _end_of(text: str, start: int) -> int:
    return _DECODER.raw_decode(text, start)[1]


def _is_named_template(item: object) -> bool:
    return isinstance(item, dict) and "name" in item and isinstance(item.get("template"), str)


def _skip(text: str, position: int) -> int:
    """Return where the next value or bracket begins, past any spaces, commas and colons."""
    between = _BETWEEN.match(text, position)
    assert between is not None
    return between.end()


def _items(text: str, start: int) -> list[int]:
    """Return where each item of the list at `start` begins, or each key and value of an object."""
    starts = []
    position = _skip(text, start + 1)
    while text[position] not in "]}":
        starts.append(position)
        position = _skip(text, _end_of(text, position))
    return starts


def _members(text: str, start: int) -> dict[Any, int]:
    """Return where each value of the object at `start` begins, by its key."""
    starts = _items(text, start)
    keys = (_DECODER.raw_decode(text, position)[0] for position in starts[::2])
    return dict(zip(keys, starts[1::2], strict=True))
