"""`fix`: every mend that can be proven, for each model in the way that its place allows."""

from collections.abc import Iterable
from dataclasses import replace

from sharp_gguf.commands.fix_places import job_for
from sharp_gguf.commands.many import (
    Confirm,
    ModelProgress,
    Overall,
    as_asked,
    finish_all,
    plan_each,
    planned,
    require_consent,
    require_room,
)
from sharp_gguf.errors import concerning
from sharp_gguf.families.findings import rule_ids
from sharp_gguf.jinja import sandbox
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.targets.discovery import select
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_model


def fix(
    *targets: Address,
    installed: bool = False,
    terse: bool = False,
    base: Address | None = None,
    ignore: str | Iterable[str] = (),
    split: bool = False,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    progress: ModelProgress | None = None,
    overall: Overall | None = None,
) -> list[Result]:
    """Mend each model's template and token settings. One that fails does so alone.

    No prompt is added unless `terse` is true. `base` first takes another model's template and
    token settings. The rules in `ignore` get no mends.
    `confirm` is shown the plan for several models or installed ones.
    Too little space for the whole plan raises `SharpError` before anything is written.
    """
    sandbox.start()
    edit, run = Fixing(terse, base, rule_ids(ignore)), Run(dry_run=dry_run, split=split)

    with concerning("fix", UNCHANGED):
        models = select(targets, installed)
        jobs = plan_each(models, lambda found: job_for(found.location, edit, run), overall)
        jobs = as_asked(models, jobs) if len(models) == 1 else jobs
        require_room(jobs, 1, run)
        require_consent(list(map(planned, jobs)), None if dry_run else confirm, installed)
        results = finish_all(jobs, run, 1, progress, overall)
        if dry_run and [result.status for result in results] == ["planned"]:
            model = open_model(locate(results[0].path))
            return [replace(results[0], examples=tuple(edit.examples(model, edit.build(model)[0])))]
        return results
