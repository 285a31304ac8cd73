"""Many models: plan each, refuse what cannot all be written, then change each on its own."""

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sharp_gguf.commands.apply import with_names
from sharp_gguf.commands.workers import Workers
from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError, concerning
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result, Status
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED, already_changed
from sharp_gguf.stores.discovery import FoundModel, for_each
from sharp_gguf.stores.store import TAKEN_BACK, Job

ModelProgress = Callable[[str, int, int], None]
"""A function that is told a model's path, its bytes done and its bytes in all, from any thread."""
OverallProgress = Callable[[int, int], None]
"""A function that is told the models done and the models in all, from any thread."""
Confirm = Callable[[Sequence[Result]], bool]
"""A function that is shown what is planned, and says whether to go on."""
Value = TypeVar("Value")


def plan_each(
    models: Sequence[FoundModel],
    plan: Callable[[FoundModel], Job | Result],
    overall: OverallProgress | None = None,
    *,
    in_two_threads: bool = False,
) -> list[Job | Result]:
    """Plan each model. One that cannot be planned gets a result with the error."""
    return for_each(
        models,
        plan,
        lambda found, error: _failure(found.location, error),
        overall,
        in_two_threads=in_two_threads,
    )


def run_or_fail(path: object, step: Callable[[], Value]) -> Value | Result:
    """Take one model through one more step. An error is returned as that model's result."""
    try:
        with concerning(path):
            return step()
    except SharpError as error:
        return _failure(path, error)


def _failure(path: object, error: SharpError) -> Result:
    """Turn an error into the model's result. A model that the change is not for is skipped."""
    error.state = error.state or UNCHANGED
    was_left_alone = isinstance(error, UnsupportedError) and error.state == UNCHANGED
    status: Status = "skipped" if was_left_alone else "failed"
    return Result(str(path), status, warnings=error.warnings, error=error)


def failing_if_named(
    models: Sequence[FoundModel], jobs: Sequence[Job | Result]
) -> list[Job | Result]:
    """Make it a failure to skip a model that was named, and not just found in a folder."""
    marked: list[Job | Result] = []
    for found, job in zip(models, jobs, strict=True):
        if isinstance(job, Result) and job.error and not found.searched:
            marked.append(replace(job, status="failed"))
        else:
            marked.append(job)
    return marked


def planned(job: Job | Result) -> Result:
    """Return what a job plans, or the result of a model that has no job."""
    return job.planned if isinstance(job, Job) else job


def named_results(models: Sequence[FoundModel], jobs: Sequence[Job | Result]) -> list[Result]:
    """Return each job's result as it stands, under the name by which its model was found."""
    return [with_names(found, planned(job)) for found, job in zip(models, jobs, strict=True)]


def after_planning(command: str, jobs: Sequence[Job | Result]) -> AbstractContextManager[None]:
    """Keep a refusal of all the jobs from saying "Nothing was changed" if planning has written."""
    if any(map(_took_back_a_split, jobs)):
        return already_changed(command, TAKEN_BACK)
    return nullcontext()


def _took_back_a_split(job: Job | Result) -> bool:
    if isinstance(job, Job):
        return job.took_back_a_split
    return job.error is not None and job.error.state == TAKEN_BACK


def require_room_for_all(jobs: Sequence[Job | Result], at_once: int, run: Run) -> None:
    """Refuse jobs that the disks have no room for, before any is begun."""
    plans = [plan for result in map(planned, jobs) if not result.published for plan in result.plans]
    could_split = not run.split and any(plan.in_place and plan.if_full for plan in plans)
    advice = ""
    if could_split:
        advice = "With --split next to none is needed, but the models are renamed."
    require_space([change for plan in plans for change in plan.changes], advice, at_once)


def require_consent(plans: Sequence[Result], confirm: Confirm | None, installed: bool) -> None:
    """Ask before changing several models, or installed ones. One that was named needs no asking."""
    asks = (installed or len(plans) > 1) and any(plan.has_work for plan in plans)
    if confirm and asks and not confirm(plans):
        raise RefusedError("you did not accept the plan")


def finish_all(
    jobs: Sequence[Job | Result],
    run: Run,
    at_once: int,
    progress: ModelProgress | None,
    overall: OverallProgress | None,
) -> list[Result]:
    """Carry out the jobs, `at_once` at a time. An error ends its model alone."""
    workers = Workers(at_once)
    done_counter = itertools.count(1)
    # The models of one repository share a lock, which turns a second holder away.
    locks = {_subject_of(job): threading.Lock() for job in jobs}

    def report(path: str, done_bytes: int, total_bytes: int) -> None:
        workers.stop_if_asked()
        if progress:
            progress(path, done_bytes, total_bytes)

    def finish(job: Job | Result) -> Result:
        result = planned(job)
        if isinstance(job, Job):
            in_a_worker = run._replace(
                progress=partial(report, result.path), before_commit=workers.wait_for_go_ahead
            )
            with locks[_subject_of(job)]:
                result = run_or_fail(result.path, partial(job.finish, result, in_a_worker))
        if overall:
            overall(next(done_counter), len(jobs))
        return result

    if overall:
        overall(0, len(jobs))
    return workers.map(finish, jobs)


def _subject_of(job: Job | Result) -> object:
    """Return what a job locks while it writes."""
    result = planned(job)
    return result.plan.subject if result.plan else result.path
