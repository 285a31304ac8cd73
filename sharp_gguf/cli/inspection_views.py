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

_ADDED = {True: ", added", False: ", not added", None: ", and `add_bos_token` is missing"}
_VALUE_CHARS = 100


def inspection(inspected: Inspection) -> None:
    def kwargs(values: Mapping[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(values[key], ensure_ascii=False)}" for key in values)

    template = inspected.template
    slot = (
        f" in a slot of {inspected.slot_bytes}"
        if inspected.slot_bytes not in (None, template.size_bytes)
        else ""
    )
    guard = None
    if inspected.guard_problems is not None:
        guard = (
            f"FAILS: {'; '.join(inspected.guard_problems)}"
            if inspected.guard_problems
            else "passes"
        )
    status = inspected.mend_status
    show_fields(
        inspected.listed_as or inspected.path,
        {
            "path": inspected.listed_as and inspected.path,
            "name": inspected.name,
            "type": inspected.accessory,
            "architecture": inspected.architecture,
            "quant": inspected.quant,
            "size": inspected.size_bytes and size(inspected.size_bytes),
            "shards": inspected.shards if (inspected.shards or 0) > 1 else None,
            "template": str(template),
            "template size": template.sha256 and f"{template.size_bytes} bytes{slot}",
            "SHA-256": template.sha256,
            "mends": ", ".join(template.mends or ()),
            "beneath it": template.base_sha256,
            "named templates": ", ".join(inspected.named_templates),
            "baked defaults": kwargs(template.baked.defaults),
            "baked pins": kwargs(template.baked.pins),
            "BOS": inspected.specials.bos
            and inspected.specials.bos + _ADDED[inspected.specials.adds_bos],
            "EOS": inspected.specials.eos,
            "llama.cpp parser": inspected.llama_cpp_parser,
            "guard": guard,
            "status": status and f"{status.name}: {status.reason}",
            "undo record": inspected.format != "file"
            and ("yes" if inspected.undo_record else "no"),
            "next": list(inspected.steps),
        },
    )


def inspection_table(inspections: Sequence[Inspection], given: next_steps.Selection) -> None:
    def row(inspected: Inspection) -> list[Cell]:
        if inspected.error:
            return [*names(inspected), "", "", "", "", "", "", (inspected.error.cause, "red")]
        notes = {
            "differs from its siblings": inspected.differs_from_siblings,
            "its BOS or EOS differs from its siblings'": inspected.tokens_differ_from_siblings,
            "fails the guard": inspected.guard_problems,
            inspected.accessory or "": inspected.accessory,
            f"{inspected.shards} shards": (inspected.shards or 0) > 1,
            f"baked: {', '.join(inspected.template.baked.values)}": inspected.template.baked.values,
            "undo record": inspected.undo_record,
        }
        alarming = (
            inspected.differs_from_siblings
            or inspected.tokens_differ_from_siblings
            or inspected.guard_problems
        )
        return [
            *names(inspected),
            inspected.quant or "",
            size(inspected.size_bytes) if inspected.size_bytes else "",
            str(inspected.template),
            (inspected.template.sha256 or "")[:8],
            inspected.llama_cpp_parser or "",
            inspected.mend_status.name if inspected.mend_status else "",
            (
                "; ".join(note for note, holds in notes.items() if holds),
                "yellow" if alarming else "",
            ),
        ]

    def names(inspected: Inspection) -> list[Cell]:
        return (
            [inspected.program or "", inspected.listed_as or inspected.path]
            if installed
            else [inspected.listed_as or inspected.path]
        )

    installed = any(inspection.program for inspection in inspections)
    headings = (["program"] if installed else []) + [
        "model",
        "quant",
        "size",
        "template",
        "SHA-256",
        "parser",
        "status",
        "notes",
    ]
    columns = dict(zip(headings, zip(*map(row, inspections), strict=True), strict=True))
    widths = {name: max(len(text_of(cell)) for cell in cells) for name, cells in columns.items()}
    shown = [name for name in headings if widths[name]]
    for name in ("SHA-256", "parser", "program", "size", "quant"):  # the least telling goes first
        room = width(sys.stdout) - sum(
            min(max(widths[own], len(own)), 30 if own == "notes" else 200) + 2 for own in shown
        )
        shown = [own for own in shown if own != name or room >= 0 or not sys.stdout.isatty()]
    show_table(shown, zip(*(columns[name] for name in shown), strict=True))
    waiting = [
        next_steps.Row(
            inspected.path,
            inspected.mend_status.advice if inspected.mend_status else None,
            inspected.mend_status,
            is_skipped=inspected.accessory is not None,
        )
        for inspected in inspections
    ]
    next_steps.show("To mend them", waiting, given)


def metadata(path: str, fields: Mapping[str, Field]) -> None:
    def shown(field: Field) -> str:
        text = json.dumps(field.value, ensure_ascii=False)
        if len(text) > _VALUE_CHARS or (field.length or 0) > len(
            field.value if field.length else ""
        ):
            text = f"{text[:-1][:_VALUE_CHARS]}..."
        if field.length is not None:
            return f"{field.length} items: {text}"
        return text if field.token is None else f"{text} {field.token}"

    say()
    say(path)
    show_table(
        ["key", "type", "value"], ([key, value.type, shown(value)] for key, value in fields.items())
    )


def diff(text: str) -> None:
    for line in (text or "The templates are identical.").split("\n"):
        say(line.expandtabs(4), {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]), folds=False)
