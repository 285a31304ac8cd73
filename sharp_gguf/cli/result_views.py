"""How the results of `patch`, `batch` and `restore` are shown."""

from collections import Counter
from collections.abc import Sequence

import typer

from sharp_gguf.cli import reports, terminal
from sharp_gguf.cli.terminal import say, show_fields, show_table
from sharp_gguf.phrases import shell_word
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.plan import Plan

_COLOURS = {"patched": "green", "restored": "green", "skipped": "yellow", "failed": "red"}
_ACTIONS = {
    "overwrite": "overwrite in",
    "write": "write",
    "remove": "remove",
    "rename": "rename to",
}


def conclude(
    results: Sequence[Result], as_json: bool, as_table: bool, restoring: bool = False
) -> None:
    for result in results:
        terminal.warn(result.warnings, result.path)
        if result.error and result.status == "failed":
            terminal.show_error(result.error)
    if as_json:
        terminal.print_json({"files": [reports.result(result) for result in results]})
    elif as_table:
        _table(results, restoring)
    else:
        _one(results[0], restoring)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def _one(one: Result, restoring: bool) -> None:
    """One model's patch or restore, unless it failed."""
    plan = one.plan
    if plan is None:
        return
    if one.status == "unchanged":
        why = "has no undo record" if restoring else "already holds this template"
        say(f"Nothing to do: {one.path} {why}. Nothing was written.")
        return
    verb = "Would restore" if restoring else "Would patch"
    where = (
        ""
        if restoring
        else " in place"
        if plan.in_place
        else f" into {one.published or one.output}"
    )
    shards = len(plan.changes) if not plan.in_place else 1
    undoable = plan.record and plan.record.new and one.status == "patched"
    verified = "files" if plan.changes[0].data_offset is None else "tensor data"
    show_fields(
        f"{verb if one.status == 'planned' else one.status.capitalize()} {one.path}{where}",
        {
            "template": _transition(one),
            "mended": ", ".join(one.mended or ()),
            "not mended": [f"{rule}: {why}" for rule, why in one.unmended.items()],
            "llama.cpp parser": one.llama_cpp_parser,
            "shards": shards if shards > 1 else None,
            verified: one.verified
            and ("checked on arrival" if one.published else "read back, and identical"),
            "tensor SHA-256": one.tensor_sha256,
            "note": list(one.notes),
            "to undo": undoable and f"sharp-gguf restore {shell_word(one.output)}",
        },
    )
    if one.status == "planned":
        _plan(plan)


def _table(results: Sequence[Result], restoring: bool) -> None:
    def detail(one: Result) -> str:
        if one.error:
            return one.error.cause.partition("\n")[0]
        copied = one.plan and not one.plan.in_place
        details = [
            _transition(one) + (f", in {one.output}" if copied else ""),
            one.mended and f"mended: {' '.join(one.mended)}",
            one.unmended and f"not mended: {' '.join(one.unmended)}",
        ]
        return "; ".join(map(str, filter(None, details)))

    for one in results:
        if one.status == "planned":
            _one(one, restoring)
    rows = ((one.path, (one.status, _COLOURS.get(one.status, "")), detail(one)) for one in results)
    show_table(["model", "result", "detail"], rows)
    counts = Counter(one.status for one in results)
    say(", ".join(f"{count} {status}" for status, count in counts.items()))


def _transition(one: Result) -> str:
    states = [one.template] if one.status == "unchanged" else [one.previous, one.template]
    return " -> ".join(str(identity) for identity in states if identity)


def _plan(plan: Plan) -> None:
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
    if plan.in_place and any(one.action == "write" and one.data_offset for one in plan.work):
        say("  The header changes size, so on most disks this is a copy of the whole model.")
    say("  Dry run: nothing was written.")
