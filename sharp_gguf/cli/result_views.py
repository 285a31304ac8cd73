"""How the results of the commands that write are shown."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import typer

from sharp_gguf.cli import next_steps, reports, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.terminal import Cell, say, show_fields, show_table
from sharp_gguf.families.identity import describe_change
from sharp_gguf.phrases import command, size
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Plan

_COLOURS = {"patched": "green", "restored": "green", "skipped": "yellow", "failed": "red"}
_ACTIONS = {
    "overwrite": "overwrite in",
    "write": "write",
    "remove": "remove",
    "rename": "rename to",
    "link": "link",
}


Verb = Literal["patch", "set", "fix", "restore"]
_NOTHING_TO_DO = {
    "patch": "already holds this template",
    "set": "already has these values",
    "fix": "has every mend that there is for it",
    "restore": "has no undo record",
}
_PROMPT_CHARS = 300
_NO_SELECTION = next_steps.Selection()


def conclude(
    results: Sequence[Result],
    as_json: bool,
    as_table: bool,
    verb: Verb = "patch",
    given: next_steps.Selection = _NO_SELECTION,
) -> None:
    """`given` are the words by which the user named the models."""
    warned: dict[str, list[str]] = {}
    for result in results:
        for warning in result.warnings:
            warned.setdefault(warning, []).append(_name(result))
    for warning, (first, *others) in warned.items():
        terminal.warn([warning], f"{first} and {len(others)} more" if others else first)
    for result in results:
        if result.error and result.status == "failed" and not (verb == "fix" and as_table):
            terminal.show_error(result.error)
    if as_json:
        terminal.print_json({"files": [reports.result(result) for result in results]})
    elif not results:
        say("Nothing to do: no installed model has an undo record or a template of ours.")
    elif as_table and verb == "fix":
        _fix_table(results, given)
    elif as_table:
        _table(results, verb)
    else:
        _one(results[0], verb)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def _name(result: Result) -> str:
    return result.listed_as or result.path


def asking(bars: Bars, as_json: bool) -> Callable[[Sequence[Result]], bool]:
    """Show a plan, and ask whether to carry it out."""

    def confirm(plans: Sequence[Result]) -> bool:
        bars.clear()
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            rows = ((_name(plan), _bytes_to_write(plan), _detail(plan)) for plan in plans)
            show_table(["model", "to write", "plan"], rows)
        return terminal.ask("Go ahead?")

    return confirm


def offering_to_relink(bars: Bars) -> Callable[[Sequence[Result]], bool]:
    def offer(plans: Sequence[Result]) -> bool:
        bars.clear()
        subject = f"{_name(plans[0])} is" if len(plans) == 1 else f"{len(plans)} models are"
        for line in (
            f"{subject} in a cache. Without a relink, a server needs a flag to get the mends.",
            f"Relinking writes {_bytes_to_write(*plans)}, and `restore` undoes it.",
            *dict.fromkeys(f"Note: {plan.relink_note}." for plan in plans),
        ):
            say(line, to_stderr=True)
        return terminal.ask("Relink?")

    return offer


def _bytes_to_write(*results: Result) -> str:
    work = [change for result in results for plan in result.plans for change in plan.work]
    has_work = any(result.has_work for result in results)
    return size(sum(change.written_bytes for change in work)) if has_work else "nothing"


def _one(result: Result, verb: Verb) -> None:
    """One model's result, unless it failed."""
    plan, name, status = result.plan, _name(result), result.mend_status
    is_waiting = status is not None and status.in_effect is False and result.status != "planned"
    fields: dict[str, object] = {
        "status": status and result.status != "planned" and f"{status.name}: {status.reason}",
        "to put in effect": is_waiting and status and status.next_step,
        "not mended": [f"{rule}: {why}" for rule, why in result.unmended.items()],
        "or serve it with": result.command and command(*result.command),
    }
    if result.status == "unchanged":
        show_fields(
            f"Nothing to do: {name} {_NOTHING_TO_DO[verb]}. Nothing was written.",
            fields if verb == "fix" else {},
        )
    if result.status == "unchanged" or plan is None:
        return
    where = " in place" if plan.in_place else f" into {result.published or result.output}"
    where = f" {result.where}" if result.where else where
    done = result.status.capitalize()
    if verb == "fix":
        done = "Wrote the mends for" if is_waiting else "Mended"
    title = f"Would {'patch' if verb == 'set' else verb}" if result.status == "planned" else done
    shards = len(plan.changes) if not plan.in_place else 1
    undoable = result.status == "patched" and (
        result.command or any(record.new for record in plan.records)
    )
    verified = (
        "files" if all(change.data_offset is None for change in plan.changes) else "tensor data"
    )
    show_fields(
        f"{title} {name}{'' if verb == 'restore' else where}",
        {
            "template": verb != "set" and _transition(result),
            "set": command(*result.settings),
            "mended": ", ".join(result.mended or ()),
            "clients cured": ", ".join(result.cured_clients),
            **fields,
            "proven in": result.proven_in,
            "llama.cpp parser": result.llama_cpp_parser,
            "shards": shards if shards > 1 else None,
            verified: result.verified
            and ("checked on arrival" if result.published else "read back, and identical"),
            "tensor SHA-256": result.tensor_sha256,
            "note": list(result.notes),
            "to undo": undoable and str(Command("restore", (_address(result),))),
        },
    )
    for rule, request, before, after in result.examples:
        shown = {"before": before[-_PROMPT_CHARS:], "after": after[-_PROMPT_CHARS:]}
        show_fields(f"{rule}:", {"request": json.dumps(request, ensure_ascii=False), **shown})
    if result.status == "planned":
        for step in result.plans:
            _plan(step)
        say("  Dry run: nothing was written.")


def _address(result: Result) -> Path:
    """What to type for the model, now that it has been changed."""
    is_the_model_itself = result.command or (result.plan and result.plan.in_place)
    if result.output and not is_the_model_itself:
        return result.output
    return Path(result.address or result.path)


def _detail(result: Result) -> str:
    if result.error:
        return result.error.cause.partition("\n")[0]
    plan = result.plan
    is_moved = plan and (plan.other_name or not plan.in_place) and not result.command
    moved = result.published or (is_moved and result.output)
    details = [
        _transition(result),
        f"in {moved}" if moved else "in a template file" if result.command else None,
        result.mended and f"{len(result.mended)} mended",
        result.settings and f"set: {' '.join(result.settings)}",
        result.unmended and f"not mended: {' '.join(result.unmended)}",
    ]
    return "; ".join(map(str, filter(None, details)))


def _table(results: Sequence[Result], verb: Verb) -> None:
    for result in results:
        if result.status == "planned":
            _one(result, verb)
    rows: list[list[Cell]] = [
        [_name(result), (result.status, _COLOURS.get(result.status, "")), _detail(result)]
        for result in results
    ]
    show_table(["model", "result", "detail"], rows)
    _say_counts(result.status for result in results)


def _fix_table(results: Sequence[Result], given: next_steps.Selection) -> None:
    is_a_plan = any(result.status == "planned" for result in results)

    def row(result: Result) -> list[Cell]:
        cost = [_bytes_to_write(result)] if is_a_plan else []
        return [_name(result), _standing(result), *cost, _detail(result)]

    show_table(
        ["model", "result", *(["to write"] if is_a_plan else []), "detail"], map(row, results)
    )
    notes = (note for result in results if result.status == "patched" for note in result.notes)
    for note in dict.fromkeys(notes):
        say(f"Note: {note}.")
    for advice in dict.fromkeys(result.error.advice for result in results if result.error):
        for line in (advice or "").splitlines():
            say(line)
    waiting = [
        next_steps.Row(
            result.path,
            result.mend_status.advice if result.command and result.mend_status else None,
            is_skipped=result.status == "skipped",
        )
        for result in results
    ]
    next_steps.show("To put them in effect under their usual names", waiting, given)
    commands = [f"  {command(*result.command)}" for result in results if result.command]
    for line in ["Or serve them with:", *commands] if commands and not is_a_plan else ():
        say(line)
    _say_counts(_standing(result)[0] for result in results)
    stopped = [
        result.error for result in results if result.error and result.error.state != UNCHANGED
    ]
    for error in stopped:
        say(f"{error.path}: {error.state}")
    if not (stopped or any(result.status == "patched" for result in results)):
        say("Nothing was written.")


def _standing(result: Result) -> tuple[str, str]:
    """Only a mend that is in effect counts as one."""
    status = result.mend_status
    if result.status == "planned":
        return "to mend", ""
    if result.status in ("skipped", "failed") or not status:
        return result.status, _COLOURS.get(result.status, "")
    if status.in_effect:
        return "mended" if result.status == "patched" else "mended already", "green"
    return status.name, "" if status.in_effect is None else "yellow"


def _say_counts(words: Iterable[str]) -> None:
    say(", ".join(f"{count} {word}" for word, count in Counter(words).items()))


def _transition(result: Result) -> str:
    before = None if result.status == "unchanged" else result.previous
    return describe_change(before, result.template)


def _plan(plan: Plan) -> None:
    for record in plan.records:
        if record.new:
            say(f"  write {record.path}: {record.size_bytes} bytes")
    for change in plan.work:
        say(f"  {_ACTIONS[change.action]} {change.target}: {change.written_bytes} bytes")
        for splice in change.splices:
            sizes = f"{len(splice.old)} -> {len(splice.new)} bytes"
            say(f"    at offset {splice.offset}, {splice.what}: {sizes}")
    for record in plan.records:
        if not record.new:
            say(f"  remove {record.path}")
    if plan.in_place and any(
        change.action == "write" and change.data_offset for change in plan.work
    ):
        say("  The header changes size, so on most disks this is a copy of the whole model.")
        if plan.if_full:
            say("  --split would avoid that, and rename the model.")
