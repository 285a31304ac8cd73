"""How a command that writes ends: with one model's result, a table or JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import typer

from sharp_gguf.cli import reports, result_tables, terminal
from sharp_gguf.cli.next_steps import Selection
from sharp_gguf.cli.result_words import name_of, template_change
from sharp_gguf.cli.terminal import say, show_fields
from sharp_gguf.families.known import owner_of
from sharp_gguf.phrases import command
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.result import Example, Result
from sharp_gguf.runtimes.parsers import parser_in_words
from sharp_gguf.storage.plan import Plan

Verb = Literal["patch", "set", "fix", "restore"]
_NOTHING_TO_DO = {
    "patch": "already holds this template",
    "set": "already has these values",
    "fix": "has nothing left that `fix` can mend",
    "restore": "has no undo record",
}
_ACTIONS = {
    "overwrite": "overwrite in",
    "write": "write",
    "remove": "remove",
    "rename": "rename to",
    "link": "link",
}
_PROMPT_CHARS = 300
_NO_SELECTION = Selection()


def conclude(
    results: Sequence[Result],
    *,
    as_json: bool,
    as_table: bool,
    verb: Verb = "patch",
    selection: Selection = _NO_SELECTION,
) -> None:
    """Show the results, and exit with 1 if any has failed."""
    _warn_once_each(results)
    failed = [result for result in results if result.status == "failed"]
    errors_are_in_the_table = verb == "fix" and as_table
    for result in failed:
        if result.error and not errors_are_in_the_table:
            terminal.show_error(result.error)
    if as_json:
        terminal.print_json({"files": [reports.result(result) for result in results]})
    elif not results:
        say("Nothing to do: no installed model has a change to undo.")
    elif as_table:
        _show_many(results, verb, selection)
    else:
        _show_one(results[0], verb)
    if failed:
        raise typer.Exit(1)


def _warn_once_each(results: Sequence[Result]) -> None:
    """Print each warning once, with the first model that it is about and a count of the others."""
    names_by_warning: dict[str, list[str]] = {}
    for result in results:
        for warning in result.warnings:
            names_by_warning.setdefault(warning, []).append(name_of(result))
    for warning, (first, *others) in names_by_warning.items():
        terminal.warn([warning], f"{first} and {len(others)} more" if others else first)


def _show_many(results: Sequence[Result], verb: Verb, selection: Selection) -> None:
    """Print a table of results. In a dry run of any command but `fix`, the plans come first."""
    if verb == "fix":
        result_tables.show_fix_results(results, selection)
        return
    for result in results:
        if result.status == "planned":
            _show_one(result, verb)
    result_tables.show_results(results)


def _show_one(result: Result, verb: Verb) -> None:
    """Print what was done to one model, or would be. A failure has been shown already."""
    if result.status == "unchanged":
        title = f"Nothing to do: {name_of(result)} {_NOTHING_TO_DO[verb]}. Nothing was written."
        show_fields(title, _status_fields(result) if verb == "fix" else {})
        return
    if result.plan is None:
        return
    show_fields(_title(result, result.plan, verb), _fields(result, result.plan, verb))
    for example in result.examples:
        _show_example(example)
    if result.status == "planned":
        for plan in result.plans:
            _show_plan(plan)
        say("  Dry run: nothing was written.")


def _title(result: Result, plan: Plan, verb: Verb) -> str:
    """Say what was done, to which model, and where the change went."""
    if result.status == "planned":
        action = "Would patch" if verb == "set" else f"Would {verb}"
    elif verb == "fix":
        action = "Wrote the mends for" if _is_not_in_effect(result) else "Mended"
    else:
        action = result.status.capitalize()
    if verb == "restore":
        return f"{action} {name_of(result)}"
    where = "in place" if plan.in_place else f"into {result.published or result.output}"
    return f"{action} {name_of(result)} {result.where or where}"


def _fields(result: Result, plan: Plan, verb: Verb) -> dict[str, object]:
    """Return the lines below the title by their names. Those that are empty are not printed."""
    fields: dict[str, object] = {
        "template": verb != "set" and template_change(result),
        "set": command(*result.settings),
        "mended": ", ".join(result.mended or ()),
        "clients cured": ", ".join(result.cured_clients),
        **_status_fields(result),
        "proven in": result.proven_in,
        "llama.cpp parser": parser_in_words(result.llama_cpp_parser),
        "verified": verb == "patch" and _verified_text(result),
    }
    if not plan.in_place and len(plan.changes) > 1:
        fields["shards"] = len(plan.changes)
    if result.verified:
        what = "tensor data" if _is_a_gguf(plan) else "files"
        fields[what] = "checked on arrival" if result.published else "read back, and identical"
    fields["tensor SHA-256"] = result.tensor_sha256
    fields["note"] = list(result.notes)
    if result.status == "patched":
        fields["to use it"] = _how_to_use(result, plan)
        fields["to undo"] = _undo_command(result, plan)
    return fields


def _status_fields(result: Result) -> dict[str, object]:
    """Return the lines that say whether the mends are in effect, and which are missing."""
    fields: dict[str, object] = {}
    status = result.mend_status
    if status and result.status != "planned":
        fields["status"] = f"{status.name}: {status.reason}"
        fields["to put in effect"] = _is_not_in_effect(result) and status.next_step
    fields["not mended"] = [f"{rule}: {why}" for rule, why in result.unmended.items()]
    fields["or serve it with"] = result.command and command(*result.command)
    return fields


def _is_not_in_effect(result: Result) -> bool:
    """Tell whether the model has mends that a server would not get. One that needs none has not."""
    return result.mend_status is not None and result.mend_status.in_effect is False


def _is_a_gguf(plan: Plan) -> bool:
    return any(change.data_offset is not None for change in plan.changes)


def _verified_text(result: Result) -> str | None:
    """Say what a bundled template was verified to hold, so that llama.cpp reads the replies."""
    if not (result.template and result.template.kind == "sharp"):
        return None
    family = owner_of(result.template.profile)
    return family.guard_summary if family else None


def _how_to_use(result: Result, plan: Plan) -> str | None:
    """Say which model to start the server with, unless another line says how it is served."""
    if result.command or result.published or _is_not_in_effect(result):
        return None
    if plan.in_place and not plan.other_name:
        return f"restart the server with {name_of(result)}"
    if _is_a_gguf(plan):
        return command("llama-server", "-m", result.output)
    return f"start the server with {result.output}"


def _undo_command(result: Result, plan: Plan) -> str | None:
    """Return the `restore` for the model under the name that it has now, if it can be undone."""
    if not (result.command or any(record.new for record in plan.records)):
        return None
    model = Path(result.address or result.path)
    if result.output and not (result.command or plan.in_place):
        model = result.output
    return str(Command("restore", (model,)))


def _show_example(example: Example) -> None:
    """Print a request that a rule failed on, with the end of its prompt before and after."""
    fields = {
        "request": json.dumps(example.request, ensure_ascii=False),
        "before": example.before[-_PROMPT_CHARS:],
        "after": example.after[-_PROMPT_CHARS:],
    }
    show_fields(f"{example.rule}:", fields)


def _show_plan(plan: Plan) -> None:
    """Print each write of a plan, in the order in which it would be made."""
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
    moves_tensors = any(change.action == "write" and change.data_offset for change in plan.work)
    if plan.in_place and moves_tensors:
        say("  The header changes size, so on most disks all of the model is copied.")
        if plan.if_full:
            say("  --split would avoid that, and rename the model.")
