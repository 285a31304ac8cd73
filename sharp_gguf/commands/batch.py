"""`batch`: plan every model, refuse what cannot all be written, then patch each on its own."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from sharp_gguf.commands.apply import prepare, settled
from sharp_gguf.commands.editing import open_source
from sharp_gguf.commands.many import (
    Confirm,
    ModelProgress,
    OverallProgress,
    after_planning,
    finish_all,
    named_results,
    plan_each,
    planned,
    require_consent,
    require_room_for_all,
    run_or_fail,
)
from sharp_gguf.errors import RefusedError, UnsupportedError, UsageError, concerning
from sharp_gguf.models.locations import Address, looks_like_gguf, on_disk, plain_path
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import Run, Template, as_options
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.template_edit import TemplateEdit
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import locate, store_of
from sharp_gguf.stores.selecting import find_models, select
from sharp_gguf.stores.store import Job


def batch(
    inputs: Address | Iterable[Address] = (),
    out_dir: Address | None = None,
    *,
    in_place: bool = False,
    installed: bool = False,
    template: Template = None,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    pad: bool | None = None,
    split: bool = False,
    relink: bool = False,
    jobs: int = 2,
    confirm: Confirm | None = None,
    progress: ModelProgress | None = None,
    overall: OverallProgress | None = None,
) -> list[Result]:
    """Patch the models among files, folders and wildcards. One that fails does so alone.

    `installed` takes the models of Ollama, LM Studio and the caches instead, and changes each as
    its store allows. `confirm` is shown that plan first.
    Name clashes and too little space raise `SharpError` before anything is written. `progress`
    is told a model's path, its bytes done and its bytes in all; `overall` is told the models
    done and the models in all. Both may be called from worker threads.
    """
    if installed and (inputs or out_dir is not None):
        raise UsageError("--installed changes models where they are: give no path with it")
    run = Run(
        force=force,
        dry_run=dry_run,
        verify=verify,
        pad=pad,
        split=split,
        relink=relink or installed,
    )
    _refuse_contradictions(run, jobs, in_place=in_place, copies=out_dir is not None)
    folder = None if out_dir is None else plain_path(locate(out_dir))
    options = as_options(template)
    edit = TemplateEdit(Command("batch", template=options, run=run), open_source(options))
    with concerning(folder or "batch", UNCHANGED):
        if installed:
            models = select((), installed=True)
            work = plan_each(
                models, lambda found: store_of(found.location).change_installed(edit, run)
            )
        else:
            models = find_models(inputs, avoid=folder, hub_as_cache=relink)
            work = plan_each(models, partial(_plan, edit, folder))
        if folder:
            _refuse_clashes(list(map(planned, work)), folder)
            work = [_with_outputs_settled(job, run, progress) for job in work]
        with after_planning("batch", work):
            require_room_for_all(work, jobs, run)
            if installed and not dry_run:
                plans = named_results(models, work)
                require_consent(plans, confirm, installed=True)
        return named_results(models, finish_all(work, run, jobs, progress, overall))


def _refuse_contradictions(run: Run, jobs: int, *, in_place: bool, copies: bool) -> None:
    """Refuse options that do not say in exactly one way where the changes go."""
    if (in_place or run.relink) == copies:
        raise UsageError("give either --out-dir, or --in-place or --relink")
    if run.split and copies:
        raise UsageError("--split goes with --in-place")
    if jobs < 1:
        raise UsageError("--jobs must be at least 1")


def _plan(edit: TemplateEdit, folder: Path | None, found: FoundModel) -> Job:
    """Plan one model's change in place, or its copy below `folder`."""
    location = found.location
    if location.is_file() and not looks_like_gguf(location):
        raise UnsupportedError("is not a GGUF file")
    on_disk(location)  # a whole repository is never downloaded
    return prepare(location, folder / found.relative if folder else None, edit)


def _with_outputs_settled(
    job: Job | Result, run: Run, progress: ModelProgress | None
) -> Job | Result:
    """Decide about a job's outputs that exist already. One that is right is left as it is."""
    if not isinstance(job, Job):
        return job
    path = job.planned.path

    def settle() -> Job:
        report = partial(progress, path) if progress else None
        result = settled(job.planned, force=run.force, resume=True, progress=report)
        return job._replace(planned=result)

    return run_or_fail(path, settle)


def _refuse_clashes(results: list[Result], folder: Path) -> None:
    """Refuse the whole run if any output would land on an input, or on another output."""
    if folder.exists() and not folder.is_dir():
        raise RefusedError("is not a folder", advice="Choose another --out-dir.")
    changes = [change for result in results if result.plan for change in result.plan.changes]
    inputs = [result.path for result in results] + [str(change.source) for change in changes]
    uses = {}
    for path in inputs:
        uses[_name_on_disk(path)] = "an input"
        uses[_name_on_disk(os.path.realpath(path))] = "an input"
    clashes = []
    for change in changes:
        name = _name_on_disk(change.target)
        if name in uses:
            clashes.append(
                f"{change.source} would be written to {change.target}, which is {uses[name]}"
            )
        uses[name] = f"also the output of {change.source}"
    if clashes:
        advice = "Give their common parent folder, whose subfolders are kept, or another --out-dir."
        raise RefusedError("names clash:\n" + "\n".join(clashes), advice=advice)


def _name_on_disk(path: str | Path) -> str:
    """Return what all spellings of one name share. Most disks on Windows and macOS ignore case."""
    folder = os.path.realpath(Path(path).parent)
    return os.path.join(folder, Path(path).name).casefold()
