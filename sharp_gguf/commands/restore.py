"""`restore`: undo every change that was made to a model in place."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharp_gguf.commands.many import Confirm, alone, as_asked, plan_each, planned, require_consent
from sharp_gguf.container.shards import first_shard_name
from sharp_gguf.errors import SharpError, UnsupportedError, concerning
from sharp_gguf.families.known import identify
from sharp_gguf.phrases import command
from sharp_gguf.planning import splitting
from sharp_gguf.planning.in_place import history_of
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore, require_explained, restored
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.hub_cache import Cached, cached_at, recorded_in, unused_blobs
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.plan import Change, Plan, Progress, RecordChange, stamp_of
from sharp_gguf.targets.base import DEFAULT
from sharp_gguf.targets.caches import template_file_for, templates_folder
from sharp_gguf.targets.discovery import Found, select
from sharp_gguf.targets.installed import places
from sharp_gguf.targets.locations import Address, Location
from sharp_gguf.targets.opening import open_model


def restore(
    *targets: Address,
    installed: bool = False,
    force: bool = False,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Give each model its original bytes and name back, and remove its undo record.

    A folder stands for the models below it. One that fails does so alone, as a `failed` result.
    `force` restores even if some other program has changed the template, or another key, since.
    `installed` adds all that `fix` can have changed. `confirm` is shown the plan, and can say no.
    """
    run = Run(dry_run=dry_run, progress=progress)

    def finish(result: Result) -> Result:
        done = carry_out(result, "restored", run)
        if dry_run or not result.plan:
            return done
        if whole := result.plan.other_name:
            return _before_the_split(done, whole, force, run)
        return _rest_of_the_cache(done, Path(result.path), force, run)

    with concerning("restore", UNCHANGED):
        models = list(filter(_is_worth_a_look, select(targets, installed, or_cached=True)))
        jobs = as_asked(models, plan_each(models, partial(_planned, force=force)))
        pairs = zip(models, map(planned, jobs), strict=True)
        plans = [replace(result, listed_as=found.listed_as) for found, result in pairs]
        plans += _left_behind(models) if installed else ()
        require_consent(plans, None if dry_run else confirm, installed)
    return [
        alone(result.path, partial(finish, result)) if result.plan else result for result in plans
    ]


def _rest_of_the_cache(done: Result, location: Path, force: bool, run: Run) -> Result:
    """Go on to the model's other snapshots, and to its template file."""
    cached = cached_at(location)
    with concerning(location, "Some of it was restored already."):
        while (more := _in_a_cache(location, cached, force)) and more.has_work:
            more = carry_out(more, "restored", run)
            done = replace(done, status="restored", warnings=(*done.warnings, *more.warnings))
    return done


def _in_a_cache(location: Path, cached: Cached | None, force: bool) -> Result | None:
    """The next thing to undo for a cached model, its own snapshot first."""
    recorded = cached.with_records() if cached else []
    for other in sorted(recorded, key=lambda other: other != cached):
        if other.path.exists():
            return replace(plan_restore(open_model(other.path), force), path=str(location))
        removal = RecordChange(
            other.record_path, undo.fingerprint(other.record_path.read_bytes()), None
        )
        plan = Plan(other.repository, (), True, record=removal, in_cache=True)
        return Result(str(location), "planned", location, plan=plan)
    if (file := template_file_for(location)) and file.is_file():
        return _removal(str(location), file)
    if cached and _has_leftovers(cached):  # an earlier `restore` was stopped at its very end
        plan = Plan(cached.repository, (), True, in_cache=True)
        return Result(str(location), "planned", location, plan=plan)
    return None


def _has_leftovers(cached: Cached) -> bool:
    return bool(unused_blobs(cached.repository)) or lock_for(cached.repository).exists()


def _before_the_split(done: Result, whole: Path, force: bool, run: Run) -> Result:
    """Go on to undo what was changed before the model was split."""
    try:
        with concerning(whole):
            model = open_model(whole)
            if history_of(model).record is None:
                result = restored(model, done.plan, model.slots, [])
            else:
                result = carry_out(plan_restore(model, force), "restored", run)
                done = replace(done, status="restored")
    except SharpError as error:
        error.state = f"The split was undone, and {whole.name} is as it was before that."
        raise
    return replace(done, template=result.template, warnings=result.warnings)


def _is_worth_a_look(found: Found) -> bool:
    """An installed model that we never changed is nothing to report, even if it is damaged."""
    if found.program is None:
        return True
    if not isinstance(path := found.location, Path):
        return _is_our_copy(path)
    if (file := template_file_for(path)) and os.path.lexists(file):
        return True
    if cached := cached_at(path):
        return bool(cached.with_records()) or _has_leftovers(cached)
    records = (undo.record_for(name) for name in (path.resolve(), splitting.names_for(path).first))
    with suppress(OSError):
        return any(map(os.path.lexists, records))
    return False


def _is_our_copy(location: Location) -> bool:
    from sharp_gguf.targets.ollama import OllamaModel

    if not (isinstance(location, OllamaModel) and location.copied_from()):
        return False
    model = alone(location, partial(open_model, location))
    return not isinstance(model, Result) and identify(model.templates.get(DEFAULT)).is_our_work


def _planned(found: Found, force: bool) -> Result:
    location = found.location
    if isinstance(location, Path) and template_file_for(location):
        location = (
            location.with_name(first_shard_name(location.name)) if location.name else location
        )
        has_its_own = not cached_at(location) and undo.record_for(location).exists()
        if not has_its_own and (first := _in_a_cache(location, cached_at(location), force)):
            return first
    if not isinstance(location, Path) and _is_our_copy(location):
        removal = command("ollama", "rm", found.listed_as or str(location).partition("://")[2])
        raise UnsupportedError(
            f"is a copy, and the original was never changed. To remove it: {removal}"
        )
    if back := splitting.plan_unsplit(location):
        previous = None
        if back.record:
            model = open_model(back.names.first)
            require_explained(model, back.record, force)
            previous = identify(model.templates.get(DEFAULT))
        notes = (f"its name is {back.names.whole.name} again",) if back.plan.work else ()
        return Result(
            str(location), "planned", back.names.whole, previous, plan=back.plan, notes=notes
        )
    if isinstance(location, Path) and not os.path.lexists(location):
        names = splitting.names_for(location)  # a split may have been undone, or never begun
        location = names.whole if location in names and names.whole.is_file() else location
    return plan_restore(open_model(location), force)


def _removal(name: str, file: Path) -> Result:
    plan = Plan(file, (Change(file, stamp_of(file), file, "remove"),), in_place=True)
    warning = (
        f"a command that names the template file {file} will stop working: leave that flag out"
    )
    return Result(name, "planned", file, plan=plan, warnings=(warning,))


def _left_behind(models: Sequence[Found]) -> Iterator[Result]:
    """What we wrote for cached models that are gone, or that a new commit has dropped."""
    files = {template_file_for(found.location) for found in models}
    for cache in (folder for _, folder in places()):
        for cached in recorded_in(cache):
            if (file := template_file_for(cached.path)) not in files:
                files.add(file)
                step = partial(_in_a_cache, cached.path, cached, False)
                yield from filter(None, [alone(cached.path, step)])
    for file in sorted(set(templates_folder().rglob("*.jinja")) - files):
        yield _removal(str(file), file)
