"""Users' text files and JSON, from bytes."""

import json
import re
from typing import Any

from sharp_gguf.errors import FormatError, TooDeepError

MAX_JSON_DEPTH = 100
MAX_TEXT_BYTES = 256 << 10
"""The most of a user's own text that goes into one template."""


def decode(data: bytes) -> str:
    """A UTF-8 text file's content, without its BOM and with plain newlines."""
    advice = "Save it as UTF-8. UTF-16 and Windows code pages are not read."
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8 text: it has byte {data[error.start]:#04x} at offset {error.start}"
        raise FormatError(cause, advice=advice) from None
    if "\0" in text:
        raise FormatError("is not UTF-8 text: it holds NUL bytes", advice=advice)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(data: bytes) -> Any:
    """UTF-8, as the programs that load a model need it."""
    return _loaded(decode(data))


def _loaded(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise FormatError(f"is not valid JSON: {error}") from None
    except RecursionError:
        raise TooDeepError(f"is JSON nested more than {MAX_JSON_DEPTH} deep") from None
    if is_deeper(value, MAX_JSON_DEPTH):
        raise TooDeepError(f"is JSON nested more than {MAX_JSON_DEPTH} deep")
    return value


def is_deeper(value: object, depth: int) -> bool:
    """Whether lists and objects nest more than `depth` deep. It needs no stack, and so no limit."""
    level = [value]
    for _ in range(depth + 1):
        holders = {
            id(item): item for item in level if isinstance(item, dict | list | tuple)
        }.values()
        if not holders:
            return False
        level = [
            x
            for holder in holders
            for x in (holder.values() if isinstance(holder, dict) else holder)
        ]
    return True


def json_records(data: bytes) -> list[tuple[str, Any]]:
    """A file that is one JSON value, or one a line. Each comes with its place, for messages.

    It may be UTF-16, as PowerShell saves it.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise FormatError(f"is not UTF-8 or UTF-16 text: {error}") from None
    try:
        return [("", _loaded(text))] if text.strip() else []
    except FormatError as whole:
        records = []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                records += [(f"line {number} ", _loaded(line))] if line.strip() else []
            except FormatError as error:
                if not records:
                    raise whole from None
                cause = re.sub(r": line 1 (column \d+).*", r" at \1", error.cause)
                raise FormatError(f"line {number} {cause}") from None
        return records
