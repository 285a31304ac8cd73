"""How results look to a person."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from sharp_gguf.cli.terminal import Cell, say, show_table
from sharp_gguf.decoding import shell_word, size

if TYPE_CHECKING:
    from sharp_gguf import CheckReport, Identity, Inspection, Mismatch, Result
    from sharp_gguf.storage.plan import Plan

_COLOURS = {"patched": "green", "restored": "green", "skipped": "yellow", "failed": "red"}
_ACTIONS = {"overwrite": "overwrite in", "write": "write", "remove": "remove"}
_CONTEXT_CHARS = 70


def template_words(identity: "Identity") -> str:
    details = [identity.profile] if identity.profile else []
    if identity.terse_default is not None:
        details.append("terse on" if identity.terse_default else "terse off")
    return identity.kind + (f" ({', '.join(details)})" if details else "")


def inspection(one: "Inspection") -> None:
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
    _fields(
        one.path,
        {
            "name": one.name,
            "type": one.accessory,
            "architecture": one.architecture,
            "quant": one.quant,
            "size": one.size_bytes and size(one.size_bytes),
            "shards": one.shards if (one.shards or 0) > 1 else None,
            "template": template_words(template),
            "template size": template.sha256 and f"{template.size_bytes} bytes{slot}",
            "SHA-256": template.sha256,
            "named templates": ", ".join(one.named_templates),
            "baked defaults": kwargs(template.baked.defaults),
            "baked pins": kwargs(template.baked.pins),
            "llama.cpp parser": one.llama_cpp_parser,
            "guard": guard,
            "undo record": one.format != "file" and ("yes" if one.undo_record else "no"),
            "next": one.next_step,
        },
    )


def inspection_table(inspections: Sequence["Inspection"]) -> None:
    def row(one: "Inspection") -> list[Cell]:
        if one.error:
            return [one.path, "", "", "", "", "", (one.error.cause, "red")]
        notes = {
            "differs from its siblings": one.differs_from_siblings,
            "fails the guard": one.guard_problems,
            one.accessory or "": one.accessory,
            f"{one.shards} shards": (one.shards or 0) > 1,
            f"baked: {', '.join(one.template.baked.values)}": one.template.baked.values,
            "undo record": one.undo_record,
        }
        alarming = one.differs_from_siblings or one.guard_problems
        return [
            one.path,
            one.quant or "",
            size(one.size_bytes) if one.size_bytes else "",
            template_words(one.template),
            (one.template.sha256 or "")[:8],
            one.llama_cpp_parser or "",
            (
                "; ".join(note for note, holds in notes.items() if holds),
                "yellow" if alarming else "",
            ),
        ]

    headings = ["model", "quant", "size", "template", "SHA-256", "parser", "notes"]
    show_table(headings, map(row, inspections))


def diff(text: str) -> None:
    for line in (text or "The templates are identical.").split("\n"):
        say(line.expandtabs(4), {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))


def result(one: "Result", restoring: bool) -> None:
    """One model's patch or restore, unless it failed."""
    plan = one.plan
    if plan is None:
        return
    if one.status == "unchanged":
        why = "has no undo record" if restoring else "already holds this template"
        say(f"Nothing to do: {one.path} {why}. Nothing was written.")
        return
    verb = "Would restore" if restoring else "Would patch"
    where = "" if restoring else " in place" if plan.in_place else f" into {one.output}"
    shards = len(plan.changes) if not plan.in_place else 1
    undoable = plan.in_place and one.status == "patched"
    verified = "files" if plan.changes[0].data_offset is None else "tensor data"
    _fields(
        f"{verb if one.status == 'planned' else one.status.capitalize()} {one.path}{where}",
        {
            "template": _transition(one),
            "llama.cpp parser": one.llama_cpp_parser,
            "shards": shards if shards > 1 else None,
            verified: one.verified and "read back, and identical",
            "to undo": undoable and f"sharp-gguf restore {shell_word(one.path)}",
        },
    )
    if one.status == "planned":
        _plan(plan)


def result_table(results: Sequence["Result"], restoring: bool) -> None:
    def detail(one: "Result") -> str:
        if one.error:
            return one.error.cause.partition("\n")[0]
        copied = one.plan and not one.plan.in_place
        return _transition(one) + (f", in {one.output}" if copied else "")

    for one in results:
        if one.status == "planned":
            result(one, restoring)
    rows = ((one.path, (one.status, _COLOURS.get(one.status, "")), detail(one)) for one in results)
    show_table(["model", "result", "detail"], rows)
    counts = Counter(one.status for one in results)
    say(", ".join(f"{count} {status}" for status, count in counts.items()))


def check(report: "CheckReport") -> None:
    say(report.path + (f", judged as the `{report.profile}` profile" if report.profile else ""))
    marks = {True: ("pass", "green"), False: ("FAIL", "red")}
    show_table(["result", "check"], ([marks[one.passed], one.title] for one in report.findings))
    failed = [finding for finding in report.findings if not finding.passed]
    for finding in failed:
        first, *others = finding.mismatches
        say()
        say(
            f"{finding.title} ({first.probe}{f', and {len(others)} more' if others else ''})", "red"
        )
        _mismatch(first)
    say()
    for note in report.notes:
        say(f"Note: {note}.")
    say(f"{len(report.findings) - len(failed)} passed, {len(failed)} failed")


def _mismatch(mismatch: "Mismatch") -> None:
    """Both texts around their first difference. `--json` has them whole."""
    pairs = enumerate(zip_longest(mismatch.expected, mismatch.actual))
    same = next((index for index, (left, right) in pairs if left != right), 0)
    start, end = max(same - _CONTEXT_CHARS // 2, 0), same + 2 * _CONTEXT_CHARS
    for label, text in (("expected:", mismatch.expected), ("actual:  ", mismatch.actual)):
        say(f"  {label} {'...' if start else ''}{text[start:end]}{'...' if text[end:] else ''}")


def _transition(one: "Result") -> str:
    states = [one.template] if one.status == "unchanged" else [one.previous, one.template]
    return " -> ".join(template_words(identity) for identity in states if identity)


def _plan(plan: "Plan") -> None:
    record = plan.record
    if record and record.new:
        say(f"  write {record.path}: {record.size_bytes} bytes")
    for change in plan.work:
        say(f"  {_ACTIONS[change.action]} {change.target}: {change.written_bytes} bytes")
        for splice in change.splices:
            sizes = f"{len(splice.old)} -> {len(splice.new)} bytes"
            say(f"    at offset {splice.offset}, {splice.what}: {sizes}")
    if record and not record.new:
        say(f"  remove {record.path}")
    say("  Dry run: nothing was written.")


def _fields(title: str, fields: Mapping[str, object]) -> None:
    """Without Rich, which takes as long to load as a header does to scan."""
    say(title)
    for label, value in fields.items():
        if value:
            say(f"  {label:<18}{value}")
