"""`batch`: plan every model, refuse what cannot all be written, then patch each on its own."""

import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError, UsageError, concerning
from sharp_gguf.planning.options import Template
from sharp_gguf.planning.outputs import settle_existing
from sharp_gguf.planning.patching import plan_patch
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result, Status, carry_out
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.workers import Workers
from sharp_gguf.targets.discovery import Found, find_models
from sharp_gguf.targets.locations import Address, locate, plain_path
from sharp_gguf.targets.opening import looks_like_gguf, open_model


def batch(
    inputs: Address | Iterable[Address],
    out_dir: Address | None = None,
    *,
    in_place: bool = False,
    template: Template = None,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    pad: bool | None = None,
    jobs: int = 2,
    progress: Callable[[str, int, int], None] | None = None,
    overall: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """Patch the models among files, folders and wildcards. One that fails does so alone.

    Name clashes and too little space raise `SharpError` before anything is written. `progress`
    is told a model's path, its bytes done and its bytes in all; `overall` is told the models
    done and the models in all. Both may be called from worker threads.
    """
    if in_place == (out_dir is not None):
        raise UsageError("give either --out-dir or --in-place")
    if jobs < 1:
        raise UsageError("--jobs must be at least 1")
    folder = None if out_dir is None else plain_path(locate(out_dir))
    workers, finished = Workers(jobs), itertools.count(1)

    def report(path: str, done_bytes: int, total_bytes: int) -> None:
        workers.stop_if_asked()
        if progress:
            progress(path, done_bytes, total_bytes)

    def settle(result: Result) -> Result:
        assert result.plan is not None
        told = partial(report, result.path)
        return replace(
            result, plan=settle_existing(result.plan, force=force, resume=True, progress=told)
        )

    def write(result: Result) -> Result:
        if folder and result.output and not dry_run:
            result.output.parent.mkdir(parents=True, exist_ok=True)
        told = partial(report, result.path)
        return carry_out(
            result,
            "patched",
            dry_run=dry_run,
            verify=verify,
            progress=told,
            before_commit=workers.ask_leave,
        )

    def finish(result: Result) -> Result:
        result = _alone(write, result)
        if overall:
            overall(next(finished), len(results))
        return result

    with concerning(folder or "batch", UNCHANGED):
        recipe = Recipe(template)
        results = [_plan(one, folder, recipe, pad) for one in find_models(inputs, avoid=folder)]
        if overall:
            overall(0, len(results))
        if folder:
            _refuse_clashes(results, folder)
            results = workers.map(partial(_alone, settle), results)
        plans = [one.plan for one in results if one.plan and one.status == "planned"]
        require_space([change for plan in plans for change in plan.changes], at_once=jobs)
        return workers.map(finish, results)


def _plan(found: Found, folder: Path | None, recipe: Recipe, pad: bool | None) -> Result:
    def plan(_: Result) -> Result:
        location = found.location
        if found.error:
            raise found.error
        if location.is_file() and not looks_like_gguf(location):
            raise UnsupportedError("is not a GGUF file")
        return plan_patch(open_model(location), folder and folder / found.relative, recipe, pad)

    return _alone(plan, Result(str(found.location), "planned"))


def _alone(step: Callable[[Result], Result], result: Result) -> Result:
    """Take a model through one step, if it is still in the running. An error ends it alone."""
    if result.status != "planned":
        return result
    try:
        with concerning(result.path, UNCHANGED):
            return step(result)
    except SharpError as error:
        status: Status = "skipped" if isinstance(error, UnsupportedError) else "failed"
        return Result(result.path, status, warnings=result.warnings, error=error)


def _refuse_clashes(results: list[Result], folder: Path) -> None:
    def key(path: str | Path) -> str:
        # Most disks on Windows and macOS ignore case.
        return os.path.join(os.path.realpath(Path(path).parent), Path(path).name).casefold()

    if folder.exists() and not folder.is_dir():
        raise RefusedError("is not a folder", advice="Choose another --out-dir.")
    changes = [change for one in results if one.plan for change in one.plan.changes]
    inputs = [one.path for one in results] + [str(change.source) for change in changes]
    taken = {key(name): "an input" for path in inputs for name in (path, os.path.realpath(path))}
    clashes = []
    for change in changes:
        if earlier := taken.get(key(change.target)):
            clashes.append(
                f"{change.source} would be written to {change.target}, which is {earlier}"
            )
        taken[key(change.target)] = f"also the output of {change.source}"
    if clashes:
        advice = "Give their common parent folder, whose subfolders are kept, or another --out-dir."
        raise RefusedError("names clash:\n" + "\n".join(clashes), advice=advice)
