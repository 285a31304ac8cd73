"""`restore`: undo every change that was made to a model in place."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest

from sharp_gguf.commands.many import Confirm, alone, as_asked, plan_each, planned, require_consent
from sharp_gguf.errors import concerning
from sharp_gguf.models.locations import Address
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Progress
from sharp_gguf.stores.hub_cache.store import left_behind
from sharp_gguf.stores.known import place_of
from sharp_gguf.stores.selecting import select
from sharp_gguf.stores.store import Job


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
    `force` restores even if some other program has changed the template, or another key, since,
    and takes an overlay off a model that has no undo record.
    `installed` adds all that `fix` can have changed. `confirm` is shown the plan, and can say no.
    """
    run = Run(dry_run=dry_run, progress=progress)

    with concerning("restore", UNCHANGED):
        found = select(targets, installed, or_cached=True)
        # An installed model that we never changed is nothing to report, even if it is damaged.
        models = [own for own in found if not own.program or place_of(own.location).was_changed]
        jobs = as_asked(
            models, plan_each(models, lambda own: place_of(own.location).restore(force))
        )
        names = [own.listed_as for own in models]
        for path, plan in left_behind([own.location for own in models], force) if installed else ():
            left = alone(path, plan)
            jobs.append(
                Job(left, lambda done, run: carry_out(done, "restored", run)) if left.plan else left
            )
        plans = [replace(planned(job), listed_as=name) for job, name in zip_longest(jobs, names)]
        require_consent(plans, None if dry_run else confirm, installed)
    return [
        alone(plan.path, partial(job.finish, plan, run)) if isinstance(job, Job) else plan
        for job, plan in zip(jobs, plans, strict=True)
    ]
