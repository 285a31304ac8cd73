"""`fix`: every mend that can be proven, for each model in the way that its place allows."""

from dataclasses import replace
from functools import partial

from sharp_gguf.commands.fix_places import job_for
from sharp_gguf.commands.many import (
    Confirm,
    ModelProgress,
    Overall,
    alone,
    finish_all,
    planned,
    require_leave,
    require_room,
)
from sharp_gguf.commands.route import Job
from sharp_gguf.errors import concerning
from sharp_gguf.jinja import sandbox
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.targets.discovery import Found, select
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_model


def fix(
    *targets: Address,
    installed: bool = False,
    terse: bool = False,
    base: Address | None = None,
    split: bool = False,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    progress: ModelProgress | None = None,
    overall: Overall | None = None,
) -> list[Result]:
    """Mend each model's template and token settings. One that fails does so alone.

    No prompt is added unless `terse` is true. `base` first takes another model's template and
    token settings. `confirm` is shown the plan for several models or installed ones.
    Too little space for the whole plan raises `SharpError` before anything is written.
    """
    sandbox.start()
    wish, run = Fixing(terse, base), Run(dry_run=dry_run, split=split)

    def plan(found: Found) -> Job | Result:
        if found.error:
            raise found.error
        return job_for(found.location, wish, run)

    with concerning("fix", UNCHANGED):
        models, jobs = select(targets, installed), []
        for found in models:
            job = alone(found.location, partial(plan, found))
            if (
                isinstance(job, Result)
                and job.status == "skipped"
                and not found.searched
                and len(models) == 1
            ):
                job = replace(job, status="failed")  # it was asked for by name
            jobs.append(job)
            if overall:
                overall(len(jobs), len(models))
        require_room(jobs, 1, run)
        require_leave(list(map(planned, jobs)), None if dry_run else confirm, installed)
        results = finish_all(jobs, run, 1, progress, overall)
        if dry_run and [one.status for one in results] == ["planned"]:
            model = open_model(locate(results[0].path))
            return [
                replace(results[0], examples=tuple(wish.examples(model, wish.wanted_for(model)[0])))
            ]
        return results
