"""Recognising a template that was saved together with what it was copied out of.

Such a file is often valid Jinja, and would put quotes, `\\n` or backticks into every prompt.
"""

import json
import re
from contextlib import suppress

from sharp_gguf.errors import FormatError

_TAG_EDGE = re.compile(r"\{[{%#]|[}%#]\}")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_COPIED_KEY = re.compile(r'"[\w.]*template"\s*:\s*')
_ESCAPED_BREAK_BETWEEN_TAGS = re.compile(r"[}%#]\}(?:\\[nrt]| )*\\n(?:\\[nrt]| )*\{[{%#]")


def refuse_wrapped(text: str) -> None:
    """Refuse text that holds a template in a code fence or in JSON, and say how to unwrap it."""
    text = text.strip()
    if _is_fenced(text):
        raise FormatError(
            "holds a template inside a Markdown code fence",
            advice="Delete the lines with ``` or ~~~ around it, and any text outside them.",
        )
    if _is_json_string(text):
        raise FormatError(
            r"holds a template that was saved as a JSON string, with quotes or escapes such as \n",
            advice="Give the tokenizer_config.json that it was copied from, or save the "
            "template as plain text.",
        )
    if _is_json_with_a_template(text):
        raise FormatError(
            "is JSON with a `chat_template` in it, and not the template itself",
            advice="Give it a name that ends in .json.",
        )


def ends_in_printed_blanks(text: str) -> bool:
    """Tell whether Jinja prints white space that follows the template's last statement."""
    content = text.rstrip()
    if not content.endswith("%}") or content.endswith("-%}"):
        return False
    # Jinja drops the line break behind a statement, and the one that ends the file.
    return bool(text[len(content) :].removesuffix("\n").removeprefix("\n"))


def _is_fenced(text: str) -> bool:
    """Tell whether a fence lies around all the tags. A template may well print fences itself."""
    edges = list(_TAG_EDGE.finditer(text))
    if not edges:
        return False
    opens_before = len(_FENCE.findall(text, 0, edges[0].start())) % 2 == 1
    closes_behind = _FENCE.search(text, edges[-1].end()) is not None
    return opens_before and (closes_behind or _FENCE.match(text) is not None)


def _is_json_string(text: str) -> bool:
    """Tell whether this is a JSON string, copied with its quotes, with its key, or with neither."""
    key = _COPIED_KEY.match(text)
    value = text[key.end() :] if key else text
    if isinstance(_json_in(value.removesuffix(",")), str):
        return _TAG_EDGE.search(value) is not None
    is_escaped = _json_in(f'"{text}"') is not None
    return is_escaped and _ESCAPED_BREAK_BETWEEN_TAGS.search(text) is not None


def _is_json_with_a_template(text: str) -> bool:
    document = _json_in(text)
    return isinstance(document, dict) and "chat_template" in document


def _json_in(text: str) -> object:
    """Parse `text` as JSON, or return None if it is none."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
