"""`restore`: undo every change that was made to a model in place."""

from functools import partial

from sharp_gguf.commands.apply import with_names
from sharp_gguf.commands.many import (
    Confirm,
    failing_if_named,
    named_results,
    plan_each,
    require_consent,
    run_or_fail,
)
from sharp_gguf.errors import concerning
from sharp_gguf.models.locations import Address
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Progress
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import left_behind, store_of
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
        models = list(filter(_is_of_interest, select(targets, installed, hub_as_cache=True)))
        jobs = plan_each(models, lambda found: store_of(found.location).restore(force))
        jobs = failing_if_named(models, jobs)
        if installed:
            locations = [found.location for found in models]
            for path, plan_undoing in left_behind(locations, force):
                job = run_or_fail(path, plan_undoing)
                if job:
                    models.append(FoundModel(path, path))
                    jobs.append(job)
        plans = named_results(models, jobs)
        require_consent(plans, None if dry_run else confirm, installed)

    results = []
    for found, job, plan in zip(models, jobs, plans, strict=True):
        result = plan
        if isinstance(job, Job):
            result = run_or_fail(plan.path, partial(job.finish, plan, run))
        results.append(with_names(found, result))
    return results


def _is_of_interest(found: FoundModel) -> bool:
    """Tell whether a model was named, or was changed by us.

    Of the many models that `--installed` finds, the others get no line, even if they are damaged.
    """
    was_not_named = found.program and found.searched
    return not was_not_named or store_of(found.location).was_changed
