"""How `inspect`'s answer looks to a person."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sharp_gguf.cli import next_steps
from sharp_gguf.cli.terminal import Cell, say, show_fields, show_table, text_of, width
from sharp_gguf.commands.inspect import Inspection
from sharp_gguf.models.settings import Field
from sharp_gguf.phrases import size
from sharp_gguf.runtimes.parsers import parser_in_words

_IS_BOS_ADDED = {True: "added", False: "not added", None: "and `add_bos_token` is missing"}
_VALUE_CHARS = 100
_HASH = "template SHA-256"
_HEADINGS = ("program", "model", "quant", "size", "template", _HASH, "parser", "status", "notes")
_FIRST_TO_LEAVE_OUT = (_HASH, "parser", "program", "size", "quant")
_FOLDED_NOTES_CHARS = 30
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show_inspection(inspected: Inspection) -> None:
    """Print all that is known of one target, a fact on each line."""
    template, specials, status = inspected.template, inspected.specials, inspected.mend_status
    fields: dict[str, object] = {
        "path": inspected.listed_as and inspected.path,
        "name": inspected.name,
        "type": inspected.accessory,
        "architecture": inspected.architecture,
        "quant": inspected.quant,
        "size": inspected.size_bytes and size(inspected.size_bytes),
        "shards": _is_split(inspected) and inspected.shards,
        "template": str(template),
        "template size": template.sha256 and _template_size(inspected),
        _HASH: template.sha256,
        "mends": ", ".join(template.mends or ()),
        "without the mends": template.base_sha256 and f"SHA-256 {template.base_sha256}",
        "named templates": ", ".join(inspected.named_templates),
        "defaults": _pairs(template.baked.defaults),
        "pinned": _pairs(template.baked.pins),
        "BOS": specials.bos and f"{specials.bos}, {_IS_BOS_ADDED[specials.adds_bos]}",
        "EOS": specials.eos,
        "llama.cpp parser": parser_in_words(inspected.llama_cpp_parser),
        "verified": inspected.guard_problems == () and inspected.guard_summary,
        "FAULT": list(inspected.guard_problems or ()),
        "status": status and f"{status.name}: {status.reason}",
    }
    if inspected.format != "file":
        fields["undo record"] = "yes" if inspected.undo_record else "no"
    fields["next"] = list(inspected.steps)
    show_fields(inspected.listed_as or inspected.path, fields)


def _is_split(inspected: Inspection) -> bool:
    return (inspected.shards or 0) > 1


def _template_size(inspected: Inspection) -> str:
    used_bytes, room_bytes = inspected.template.size_bytes, inspected.slot_bytes
    if room_bytes in (None, used_bytes):
        return f"{used_bytes} bytes"
    return f"{used_bytes} bytes, padded to {room_bytes}"


def _pairs(values: Mapping[str, Any]) -> str:
    """Spell template variables as `key=value`, with each value in JSON."""
    spelt = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    return ", ".join(spelt)


def show_inspections(inspections: Sequence[Inspection], selection: next_steps.Selection) -> None:
    """Print a row for each target, and below the table the commands that would mend them."""
    rows = [_row(inspected) for inspected in inspections]
    headings = _headings_that_fit(rows)
    show_table(headings, [[row.get(heading, "") for heading in headings] for row in rows])
    steps = [
        next_steps.AdvisedModel(
            inspected.path,
            inspected.mend_status.advice if inspected.mend_status else None,
            inspected.mend_status,
            is_skipped=inspected.accessory is not None,
        )
        for inspected in inspections
    ]
    next_steps.show("To mend them", steps, selection)


def _row(inspected: Inspection) -> dict[str, Cell]:
    """Return a target's cells by their headings."""
    row: dict[str, Cell] = {
        "program": inspected.program or "",
        "model": inspected.listed_as or inspected.path,
    }
    if inspected.error:
        return row | {"notes": (inspected.error.cause, "red")}
    return row | {
        "quant": inspected.quant or "",
        "size": size(inspected.size_bytes) if inspected.size_bytes else "",
        "template": str(inspected.template),
        _HASH: (inspected.template.sha256 or "")[:8],
        "parser": parser_in_words(inspected.llama_cpp_parser),
        "status": inspected.mend_status.name if inspected.mend_status else "",
        "notes": _notes(inspected),
    }


def _notes(inspected: Inspection) -> Cell:
    """Return what sets a target apart, with what is wrong first and in colour."""
    alarms = []
    if inspected.differs_from_siblings:
        alarms.append("differs from its siblings")
    if inspected.tokens_differ_from_siblings:
        alarms.append("its BOS or EOS differs from its siblings'")
    if inspected.guard_problems:
        alarms.append("llama.cpp would misread its replies")
    facts = [inspected.accessory] if inspected.accessory else []
    if _is_split(inspected):
        facts.append(f"{inspected.shards} shards")
    if inspected.undo_record:
        facts.append("undo record")
    return "; ".join([*alarms, *facts]), "yellow" if alarms else ""


def _headings_that_fit(rows: Sequence[Mapping[str, Cell]]) -> list[str]:
    """Leave out the empty columns and, on a narrow terminal, those that tell least."""
    widths = {}
    for heading in _HEADINGS:
        widest = max(len(text_of(row.get(heading, ""))) for row in rows)
        if widest:
            widths[heading] = max(widest, len(heading))
    if "notes" in widths:
        widths["notes"] = min(widths["notes"], _FOLDED_NOTES_CHARS)
    for heading in _FIRST_TO_LEAVE_OUT:
        table_chars = sum(widths.values()) + 2 * len(widths)
        if sys.stdout.isatty() and table_chars > width(sys.stdout):
            widths.pop(heading, None)
    return list(widths)


def show_metadata(path: str, fields: Mapping[str, Field]) -> None:
    """Print every key of a model's header, with its type and the start of its value."""
    say()
    say(path)
    rows = [[key, field.type, _value_of(field)] for key, field in fields.items()]
    show_table(["key", "type", "value"], rows)


def _value_of(field: Field) -> str:
    """Spell a key's value, cut short if it is long, with an array's length or an id's token."""
    text = json.dumps(field.value, ensure_ascii=False)
    has_more_items = field.length and field.length > len(field.value)
    if len(text) > _VALUE_CHARS or has_more_items:
        text = f"{text[:-1][:_VALUE_CHARS]}..."  # without the closing bracket or quote
    if field.length is not None:
        return f"{field.length} items: {text}"
    return text if field.token is None else f"{text} {field.token}"


def show_diff(text: str) -> None:
    """Print a unified diff in colour, or say that there is no difference."""
    for line in (text or "The templates are identical.").split("\n"):
        say(line.expandtabs(4), _DIFF_COLOURS.get(line[:1]), folds=False)
