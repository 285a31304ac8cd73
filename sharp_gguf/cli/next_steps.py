"""The commands that are advised below a table, with one command for many models where it can."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.cli.terminal import can_ask, say
from sharp_gguf.planning.advice import Command
from sharp_gguf.status import Advice, MendStatus

_AIMS = {
    "outdated": "To renew what an earlier release wrote",
    "lost": "To bring back what a download has replaced",
    "edited": "To discard the edits",
    "needs its copy": "To use the mended copies",
}
"""By status, the heading of those models' commands. They are never merged with others."""


class AdvisedModel(NamedTuple):
    """One model of a table, and the command that is advised for it alone."""

    path: str
    advice: Advice | None
    status: MendStatus | None = None
    is_skipped: bool = False
    """Whether `fix` would pass over it, as it does over a projector."""


class Selection(NamedTuple):
    """How the user named the models of a table."""

    words: Sequence[str] = ()
    """The paths and names that were typed."""
    installed: bool = False


class _Group(NamedTuple):
    """Models whose commands all want the same thing."""

    wanted: Command
    """What the commands have in common. It names no model."""
    commands: dict[str, Command]
    """Each model's own command, by the model's path."""


def show(aim: str, rows: Sequence[AdvisedModel], selection: Selection) -> None:
    """Print the advice for a table's models. `aim` heads all that has no heading of its own."""
    by_aim: dict[str, list[AdvisedModel]] = {aim: []}
    for row in rows:
        if row.advice:
            heading = _AIMS.get(row.status.name, aim) if row.status else aim
            by_aim.setdefault(heading, []).append(row)
    for heading, advised in by_aim.items():
        # Only the usual aim may name a folder. Discarding an edit, above all, names each model.
        may_stand_for_them = selection if heading == aim else Selection()
        lines = [str(advice) for advice in _merged(advised, rows, may_stand_for_them)]
        _say_steps(heading, list(dict.fromkeys(lines)))


def _say_steps(heading: str, lines: Sequence[str]) -> None:
    """Print one command on its heading's line, and several below it."""
    if len(lines) == 1:
        say(f"{heading}: {lines[0]}")
    elif lines:
        say(f"{heading}:")
        for line in lines:
            say(f"  {line}")


def _merged(
    advised: Sequence[AdvisedModel], table: Sequence[AdvisedModel], selection: Selection
) -> list[Advice]:
    """Join the commands that differ only in their model. The others follow as they are."""
    groups: list[_Group] = []
    single: list[Advice] = []
    for row in advised:
        if isinstance(row.advice, Command) and _takes_many(row.advice):
            _group_for(row.advice, groups).commands[row.path] = row.advice
        elif row.advice:
            single.append(row.advice)
    groups.sort(key=lambda group: group.wanted.verb != "patch")  # the main job comes first
    return [*(_for_all(group, table, selection) for group in groups), *single]


def _takes_many(command: Command) -> bool:
    """Tell whether it changes the model itself, and so could change several at once."""
    return command.verb in ("patch", "fix") and not (command.output or command.copied_from)


def _group_for(command: Command, groups: list[_Group]) -> _Group:
    """Return the group whose commands want the same as this one. It is added if there is none."""
    wanted = _without_a_model(command)
    for group in groups:
        if group.wanted == wanted:
            return group
    groups.append(_Group(wanted, {}))
    return groups[-1]


def _without_a_model(command: Command) -> Command:
    """Leave out what depends on the model. `--relink` changes one outside a cache in place."""
    return replace(command, targets=()).with_run(relink=False)


def _for_all(
    group: _Group,
    table: Sequence[AdvisedModel],
    selection: Selection,
) -> Command:
    """Return the one command that does what the group's commands do, and touches nothing else."""
    commands = list(group.commands.values())
    if len({command.targets for command in commands}) == 1:
        return commands[0]
    merged = commands[0].with_run(relink=any(command.run.relink for command in commands))
    others = [row for row in table if row.path not in group.commands]
    if merged.verb == "fix":
        others = [row for row in others if not row.is_skipped]
        # `fix` asks before it changes several models, and fails if there is nobody to ask.
        merged = replace(merged, yes=not can_ask())
        if selection.installed and not (others or selection.words):
            return replace(merged, targets=(), installed=True)
    else:
        merged = replace(merged, verb="batch")
    folders = _folders_without(others, selection)
    targets = [
        _folder_of(path, folders) or command.targets[0] for path, command in group.commands.items()
    ]
    return replace(merged, targets=tuple(dict.fromkeys(targets)))


def _folders_without(others: Sequence[AdvisedModel], selection: Selection) -> list[Path]:
    """Return the folders that the user named, unless they hold one of the other models."""
    folders = [Path(word) for word in selection.words if Path(word).is_dir()]
    if not folders:
        return []
    # A model that can be reached in two ways is in the table under only one of them.
    has_links = any(path.is_symlink() for folder in folders for path in folder.rglob("*"))
    if has_links and others:
        return []
    spared = [Path(row.path).resolve() for row in others]
    return [
        folder
        for folder in folders
        if not any(path.is_relative_to(folder.resolve()) for path in spared)
    ]


def _folder_of(path: str, folders: Sequence[Path]) -> Path | None:
    """Return the first of the folders that holds the model at this path."""
    if not Path(path).exists():  # an address, which `.` would seem to hold
        return None
    return next((folder for folder in folders if Path(path).is_relative_to(folder)), None)
