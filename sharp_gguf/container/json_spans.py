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
class Literal:
    """A JSON string as the file spells it, quotes included."""

    offset: int
    raw: bytes
    value: bytes


def encode(template: bytes) -> bytes:
    return json.dumps(template.decode(), ensure_ascii=False).encode()


def template_literals(data: bytes) -> dict[str, Literal]:
    """The templates under `chat_template`, by name. A lone string is called `default`."""
    document = parse_json(data)
    held = document.get("chat_template") if isinstance(document, dict) else None
    if held is None:
        return {}
    text = data.decode()

    def literal(start: int) -> Literal:
        value, end = _DECODER.raw_decode(text, start)
        raw = text[start:end].encode()
        return Literal(len(text[:start].encode()), raw, value.encode(errors="surrogatepass"))

    start = _members(text, _skip(text, 0))["chat_template"]
    if isinstance(held, str):
        starts = {"default": start}
    elif isinstance(held, dict) and all(isinstance(template, str) for template in held.values()):
        starts = _members(text, start)
    elif isinstance(held, list) and all(map(_is_named_template, held)):
        items = zip(held, _items(text, start), strict=True)
        starts = {str(item["name"]): _members(text, at)["template"] for item, at in items}
    else:
        cause = "has a `chat_template` that is neither a string nor a list of named templates"
        raise FormatError(cause)
    return {name: literal(at) for name, at in starts.items()}


def member(data: bytes, key: str) -> bytes | None:
    """A top-level value as the file spells it."""
    text = data.decode()
    start = _members(text, _skip(text, 0)).get(key)
    return None if start is None else text[start : _DECODER.raw_decode(text, start)[1]].encode()


def with_member(data: bytes, key: str, raw: bytes | None) -> bytes:
    """A new member goes first. Taking it away again gives the very bytes that there were."""
    text, new = data.decode(), (raw or b"").decode()
    opening = _skip(text, 0)
    starts = _items(text, opening)
    ends = [_DECODER.raw_decode(text, at)[1] for at in starts[1::2]]
    start = _members(text, opening).get(key)
    if start is None:
        layout = text[opening + 1 : starts[0]] if starts else ""
        new = f"{layout}{json.dumps(key)}: {new}{',' if starts else ''}" if new else ""
        start = end = opening + 1
    else:
        end = ends[index := starts.index(start) // 2]
        if raw is None and index:
            start = ends[index - 1]
        elif raw is None:
            start, end = opening + 1, text.index(",", end) + 1 if ends[1:] else end
    return (text[:start] + new + text[end:]).encode()


def _is_named_template(item: object) -> bool:
    return isinstance(item, dict) and "name" in item and isinstance(item.get("template"), str)


def _skip(text: str, position: int) -> int:
    between = _BETWEEN.match(text, position)
    assert between is not None
    return between.end()


def _items(text: str, start: int) -> list[int]:
    """Where each item of the list at `start` begins; for an object, each key and each value."""
    starts = []
    position = _skip(text, start + 1)
    while text[position] not in "]}":
        starts.append(position)
        position = _skip(text, _DECODER.raw_decode(text, position)[1])
    return starts


def _members(text: str, start: int) -> dict[Any, int]:
    starts = _items(text, start)
    keys = (_DECODER.raw_decode(text, at)[0] for at in starts[::2])
    return dict(zip(keys, starts[1::2], strict=True))
