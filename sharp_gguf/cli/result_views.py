"""How the results of the commands that write are shown."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Literal

import typer

from sharp_gguf.cli import reports, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.terminal import Cell, say, show_fields, show_table
from sharp_gguf.phrases import command, shell_word, size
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
            rows = ((one.path, _bytes_to_write(one), _detail(one)) for one in plans)
            show_table(["model", "to write", "plan"], rows)
        return terminal.ask("Go ahead?")

    return confirm


def _bytes_to_write(one: Result) -> str:
    work = one.plan.work if one.plan else ()
    return size(sum(change.written_bytes for change in work)) if one.has_work else "nothing"


def _one(one: Result, verb: Verb) -> None:
    """One model's result, unless it failed."""
    plan = one.plan
    fields: dict[str, object] = {
        "not mended": [f"{rule}: {why}" for rule, why in one.unmended.items()],
        "serve it with": one.command and command(*one.command),
    }
    if one.status == "unchanged":
        show_fields(
            f"Nothing to do: {one.path} {_NOTHING_TO_DO[verb]}. Nothing was written.",
            fields if verb == "fix" else {},
        )
    if one.status == "unchanged" or plan is None:
        return
    where = " in place" if plan.in_place else f" into {one.published or one.output}"
    done = "Mended" if verb == "fix" else one.status.capitalize()
    title = f"Would {'patch' if verb == 'set' else verb}" if one.status == "planned" else done
    shards = len(plan.changes) if not plan.in_place else 1
    undoable = one.status == "patched" and (one.command or (plan.record and plan.record.new))
    verified = (
        "files" if all(change.data_offset is None for change in plan.changes) else "tensor data"
    )
    show_fields(
        f"{title} {one.path}{'' if verb == 'restore' else where}",
        {
            "template": verb != "set" and _transition(one),
            "set": command(*one.settings),
            "mended": ", ".join(one.mended or ()),
            **fields,
            "llama.cpp parser": one.llama_cpp_parser,
            "shards": shards if shards > 1 else None,
            verified: one.verified
            and ("checked on arrival" if one.published else "read back, and identical"),
            "tensor SHA-256": one.tensor_sha256,
            "note": list(one.notes),
            "to undo": undoable
            and f"sharp-gguf restore {shell_word(one.path if one.command else one.output)}",
        },
    )
    for rule, request, before, after in one.examples:
        shown = {"before": before[-_PROMPT_CHARS:], "after": after[-_PROMPT_CHARS:]}
        show_fields(f"{rule}:", {"request": json.dumps(request, ensure_ascii=False), **shown})
    if one.status == "planned":
        _plan(plan)


def _detail(one: Result) -> str:
    if one.error:
        return one.error.cause.partition("\n")[0]
    moved = (
        one.plan
        and (one.plan.other_name or not one.plan.in_place)
        and (one.published or one.output)
    )
    details = [
        _transition(one) + (f", in {moved}" if moved else ""),
        one.mended and f"mended: {' '.join(one.mended)}",
        one.settings and f"set: {' '.join(one.settings)}",
        one.unmended and f"not mended: {' '.join(one.unmended)}",
    ]
    return "; ".join(map(str, filter(None, details))).removeprefix(", ")


def _table(results: Sequence[Result], verb: Verb) -> None:
    names = _FOR_FIX if verb == "fix" else {}
    for one in results:
        if one.status == "planned" and (verb != "fix" or len(results) == 1):
            _one(one, verb)
    shows_bytes = verb == "fix" and any(one.status == "planned" for one in results)

    def row(one: Result) -> list[Cell]:
        status = names.get(one.status, one.status), _COLOURS.get(one.status, "")
        return [one.path, status, *[_bytes_to_write(one)] * shows_bytes, _detail(one)]

    show_table(["model", "result", *["to write"] * shows_bytes, "detail"], map(row, results))
    for one in results if verb == "fix" else ():
        # Outside the table, where a long command is not folded and can be pasted.
        lines = [*one.notes] if one.status == "patched" else []
        lines += [f"serve it with: {command(*one.command)}"] if one.command else []
        lines += [one.error.advice] if one.error and one.error.advice else []
        for line in [one.path, *(f"  {line}" for line in lines)] if lines else ():
            say(line)
    counts = Counter(names.get(one.status, one.status) for one in results)
    say(", ".join(f"{count} {status}" for status, count in counts.items()))
    if verb == "fix" and not any(one.status == "patched" for one in results):
        say("Nothing was written.")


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
        if plan.if_full:
            say("  --split would avoid that, and rename the model.")
    say("  Dry run: nothing was written.")
