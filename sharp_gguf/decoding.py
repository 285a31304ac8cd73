"""Users' text files and JSON, from bytes."""

import json
import re
from typing import Any

from sharp_gguf.errors import FormatError, TooDeepError

MAX_JSON_DEPTH = 100
MAX_TEXT_BYTES = 256 << 10
"""The most of a user's own text that goes into one template."""


def decode(data: bytes) -> str:
    """Return a UTF-8 file's text, without its BOM and with plain newlines."""
    advice = "Save it as UTF-8. UTF-16 and Windows code pages are not read."
    try:
        text = data.decode().removeprefix("\ufeff")  # "utf-8-sig" would shift an error's offset
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8 text: it has byte {data[error.start]:#04x} at offset {error.start}"
        raise FormatError(cause, advice=advice) from None
    if "\0" in text:
        raise FormatError("is not UTF-8 text: it holds NUL bytes", advice=advice)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(data: bytes) -> Any:
    """Return the value in a JSON file, which must be UTF-8, as a model's loaders need it."""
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
    """Tell whether lists and objects nest more than `depth` deep, without using recursion."""
    level = [value]
    for _ in range(depth + 1):
        # By identity, so that a list which holds itself many times does not multiply.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = []
        for container in containers.values():
            level.extend(container.values() if isinstance(container, dict) else container)
    return True


def json_records(data: bytes) -> list[tuple[str, Any]]:
    """Return the values in a file that is one JSON value, or one a line.

    Each is paired with its position, such as "line 3", which is empty for a lone value.
    The file may be UTF-16, as PowerShell saves it.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise FormatError(f"is not UTF-8 or UTF-16 text: {error}") from None
    if not text.strip():
        return []
    try:
        return [("", _loaded(text))]
    except FormatError as error:
        return _json_lines(text, as_one_value=error)


def _json_lines(text: str, as_one_value: FormatError) -> list[tuple[str, Any]]:
    """Read one value a line. If not even the first is JSON, raise the error for the whole file."""
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records.append((f"line {number}", _loaded(line)))
        except FormatError as error:
            if not records:
                raise as_one_value from None
            # `json` was given one line, and so calls it line 1.
            cause = re.sub(r": line 1 (column \d+).*", r" at \1", error.cause)
            raise FormatError(f"line {number} {cause}") from None
    return records
