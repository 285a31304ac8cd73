"""How `inspect`'s answer looks to a person."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sharp_gguf.cli.terminal import Cell, say, show_fields, show_table
from sharp_gguf.commands.inspect import Inspection
from sharp_gguf.phrases import size
from sharp_gguf.targets.settings import Field

_ADDED = {True: ", added", False: ", not added", None: ", and `add_bos_token` is missing"}
_VALUE_CHARS = 100


def inspection(one: Inspection) -> None:
    def kwargs(values: Mapping[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(values[key], ensure_ascii=False)}" for key in values)

    template = one.template
    slot = (
        f" in a slot of {one.slot_bytes}"
        if one.slot_bytes not in (None, template.size_bytes)
        else ""
    )
    guard = None
    if one.guard_problems is not None:
        guard = f"FAILS: {'; '.join(one.guard_problems)}" if one.guard_problems else "passes"
    show_fields(
        one.path,
        {
            "name": one.name,
            "type": one.accessory,
            "architecture": one.architecture,
            "quant": one.quant,
            "size": one.size_bytes and size(one.size_bytes),
            "shards": one.shards if (one.shards or 0) > 1 else None,
            "template": str(template),
            "template size": template.sha256 and f"{template.size_bytes} bytes{slot}",
            "SHA-256": template.sha256,
            "mends": ", ".join(template.mends or ()),
            "beneath it": template.base_sha256,
            "named templates": ", ".join(one.named_templates),
            "baked defaults": kwargs(template.baked.defaults),
            "baked pins": kwargs(template.baked.pins),
            "BOS": one.specials.bos and one.specials.bos + _ADDED[one.specials.adds_bos],
            "EOS": one.specials.eos,
            "llama.cpp parser": one.llama_cpp_parser,
            "guard": guard,
            "undo record": one.format != "file" and ("yes" if one.undo_record else "no"),
            "next": list(one.steps),
        },
    )


def inspection_table(inspections: Sequence[Inspection]) -> None:
    def row(one: Inspection) -> list[Cell]:
        if one.error:
            return [*names(one), "", "", "", "", "", (one.error.cause, "red")]
        notes = {
            "differs from its siblings": one.differs_from_siblings,
            "its BOS or EOS differs from its siblings'": one.tokens_differ_from_siblings,
            "fails the guard": one.guard_problems,
            one.accessory or "": one.accessory,
            f"{one.shards} shards": (one.shards or 0) > 1,
            f"baked: {', '.join(one.template.baked.values)}": one.template.baked.values,
            "undo record": one.undo_record,
        }
        alarming = (
            one.differs_from_siblings or one.tokens_differ_from_siblings or one.guard_problems
        )
        return [
            *names(one),
            one.quant or "",
            size(one.size_bytes) if one.size_bytes else "",
            str(one.template),
            (one.template.sha256 or "")[:8],
            one.llama_cpp_parser or "",
            (
                "; ".join(note for note, holds in notes.items() if holds),
                "yellow" if alarming else "",
            ),
        ]

    def names(one: Inspection) -> list[Cell]:
        return [one.program or "", one.listed_as or one.path] if installed else [one.path]

    installed = any(one.program for one in inspections)
    headings = ["program"] * installed + [
        "model",
        "quant",
        "size",
        "template",
        "SHA-256",
        "parser",
        "notes",
    ]
    show_table(headings, map(row, inspections))
    # Outside the table, where a long command is not folded and can be pasted.
    for one in inspections if installed else ():
        if one.steps:
            say()
            say(f"{one.listed_as or one.path}")
            for step in one.steps:
                say(f"  {step}")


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
        ["key", "type", "value"], ([key, one.type, shown(one)] for key, one in fields.items())
    )


def diff(text: str) -> None:
    for line in (text or "The templates are identical.").split("\n"):
        say(line.expandtabs(4), {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
