"""How the results of the commands that write are shown."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import typer

from sharp_gguf.cli import reports, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.terminal import Cell, say, show_fields, show_table
from sharp_gguf.phrases import command, our_command, size
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.plan import Plan

_COLOURS = {"patched": "green", "restored": "green", "skipped": "yellow", "failed": "red"}
_ACTIONS = {
    "overwrite": "overwrite in",
    "write": "write",
    "remove": "remove",
    "rename": "rename to",
}


Verb = Literal["patch", "set", "fix", "restore"]
_NOTHING_TO_DO = {
    "patch": "already holds this template",
    "set": "already has these values",
    "fix": "has every mend that there is for it",
    "restore": "has no undo record",
}
_FOR_FIX = {"patched": "mended", "unchanged": "left alone", "planned": "to mend"}
_PROMPT_CHARS = 300


def conclude(
    results: Sequence[Result], as_json: bool, as_table: bool, verb: Verb = "patch"
) -> None:
    for result in results:
        terminal.warn(result.warnings, result.path)
        if result.error and result.status == "failed" and not (verb == "fix" and as_table):
            terminal.show_error(result.error)
    if as_json:
        terminal.print_json({"files": [reports.result(result) for result in results]})
    elif not results:
        say("Nothing to do: no installed model has been changed. Nothing was written.")
    elif as_table:
        _table(results, verb)
    else:
        _one(results[0], verb)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def asking(bars: Bars, as_json: bool) -> Callable[[Sequence[Result]], bool]:
    """Show a plan, and ask whether to carry it out."""

    def confirm(plans: Sequence[Result]) -> bool:
        bars.clear()
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            rows = ((plan.path, _bytes_to_write(plan), _detail(plan)) for plan in plans)
            show_table(["model", "to write", "plan"], rows)
        return terminal.ask("Go ahead?")

    return confirm


def _bytes_to_write(result: Result) -> str:
    work = result.plan.work if result.plan else ()
    return size(sum(change.written_bytes for change in work)) if result.has_work else "nothing"


def _one(result: Result, verb: Verb) -> None:
    """One model's result, unless it failed."""
    plan = result.plan
    fields: dict[str, object] = {
        "not mended": [f"{rule}: {why}" for rule, why in result.unmended.items()],
        "serve it with": result.command and command(*result.command),
    }
    if result.status == "unchanged":
        show_fields(
            f"Nothing to do: {result.path} {_NOTHING_TO_DO[verb]}. Nothing was written.",
            fields if verb == "fix" else {},
        )
    if result.status == "unchanged" or plan is None:
        return
    where = " in place" if plan.in_place else f" into {result.published or result.output}"
    done = "Mended" if verb == "fix" else result.status.capitalize()
    title = f"Would {'patch' if verb == 'set' else verb}" if result.status == "planned" else done
    shards = len(plan.changes) if not plan.in_place else 1
    undoable = result.status == "patched" and (result.command or (plan.record and plan.record.new))
    verified = (
        "files" if all(change.data_offset is None for change in plan.changes) else "tensor data"
    )
    show_fields(
        f"{title} {result.path}{'' if verb == 'restore' else where}",
        {
            "template": verb != "set" and _transition(result),
            "set": command(*result.settings),
            "mended": ", ".join(result.mended or ()),
            **fields,
            "llama.cpp parser": result.llama_cpp_parser,
            "shards": shards if shards > 1 else None,
            verified: result.verified
            and ("checked on arrival" if result.published else "read back, and identical"),
            "tensor SHA-256": result.tensor_sha256,
            "note": list(result.notes),
            "to undo": undoable
            and our_command("restore", Path(result.path) if result.command else result.output),
        },
    )
    for rule, request, before, after in result.examples:
        shown = {"before": before[-_PROMPT_CHARS:], "after": after[-_PROMPT_CHARS:]}
        show_fields(f"{rule}:", {"request": json.dumps(request, ensure_ascii=False), **shown})
    if result.status == "planned":
        _plan(plan)


def _detail(result: Result) -> str:
    if result.error:
        return result.error.cause.partition("\n")[0]
    moved = (
        result.plan
        and (result.plan.other_name or not result.plan.in_place)
        and (result.published or result.output)
    )
    details = [
        _transition(result) + (f", in {moved}" if moved else ""),
        result.mended and f"mended: {' '.join(result.mended)}",
        result.settings and f"set: {' '.join(result.settings)}",
        result.unmended and f"not mended: {' '.join(result.unmended)}",
    ]
    return "; ".join(map(str, filter(None, details))).removeprefix(", ")


def _table(results: Sequence[Result], verb: Verb) -> None:
    names = _FOR_FIX if verb == "fix" else {}
    for result in results:
        if result.status == "planned" and (verb != "fix" or len(results) == 1):
            _one(result, verb)
    shows_bytes = verb == "fix" and any(result.status == "planned" for result in results)

    def row(result: Result) -> list[Cell]:
        status = names.get(result.status, result.status), _COLOURS.get(result.status, "")
        return [
            result.path,
            status,
            *([_bytes_to_write(result)] if shows_bytes else []),
            _detail(result),
        ]

    show_table(
        ["model", "result", *(["to write"] if shows_bytes else []), "detail"], map(row, results)
    )
    for result in results if verb == "fix" else ():
        # Outside the table, where a long command is not folded and can be pasted.
        lines = [*result.notes] if result.status == "patched" else []
        lines += [f"serve it with: {command(*result.command)}"] if result.command else []
        lines += [result.error.advice] if result.error and result.error.advice else []
        for line in [result.path, *(f"  {line}" for line in lines)] if lines else ():
            say(line)
    counts = Counter(names.get(result.status, result.status) for result in results)
    say(", ".join(f"{count} {status}" for status, count in counts.items()))
    if verb == "fix" and not any(result.status == "patched" for result in results):
        say("Nothing was written.")


def _transition(result: Result) -> str:
    states = (
        [result.template] if result.status == "unchanged" else [result.previous, result.template]
    )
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
    if plan.in_place and any(
        change.action == "write" and change.data_offset for change in plan.work
    ):
        say("  The header changes size, so on most disks this is a copy of the whole model.")
        if plan.if_full:
            say("  --split would avoid that, and rename the model.")
    say("  Dry run: nothing was written.")
