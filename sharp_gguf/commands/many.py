"""Many models: plan each, refuse what cannot all be written, then change each on its own."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from sharp_gguf.commands.route import Job
from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError, concerning
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result, Status
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.workers import Workers

ModelProgress = Callable[[str, int, int], None]
"""Told a model's path, its bytes done and its bytes in all. It may be called from any thread."""
Overall = Callable[[int, int], None]
"""Told the models done and the models in all. It may be called from any thread."""
Confirm = Callable[[Sequence[Result]], bool]
"""Shown what is planned, it says whether to go on."""
Value = TypeVar("Value")


def alone(path: object, step: Callable[[], Value]) -> Value | Result:
    """Take one model through one step. An error ends that model alone, as a result."""
    try:
        with concerning(path, UNCHANGED):
            return step()
    except SharpError as error:
        status: Status = "skipped" if isinstance(error, UnsupportedError) else "failed"
        return Result(str(path), status, warnings=error.warnings, error=error)


def planned(job: Job | Result) -> Result:
    return job.planned if isinstance(job, Job) else job


def require_room(jobs: Sequence[Job | Result], at_once: int, run: Run) -> None:
    plans = [one.plan for one in map(planned, jobs) if one.plan and not one.published]
    could_split = not run.split and any(plan.in_place and plan.if_full for plan in plans)
    advice = "With --split next to none is needed, but the models are renamed." * could_split
    require_space([change for plan in plans for change in plan.changes], advice, at_once)


def require_leave(plans: Sequence[Result], confirm: Confirm | None, installed: bool) -> None:
    """One model that the user has named is changed without a question."""
    asks = (installed or len(plans) > 1) and any(plan.has_work for plan in plans)
    if confirm and asks and not confirm(plans):
        raise RefusedError("the plan was not accepted")


def finish_all(
    jobs: Sequence[Job | Result],
    run: Run,
    at_once: int,
    progress: ModelProgress | None,
    overall: Overall | None,
) -> list[Result]:
    workers, finished = Workers(at_once), itertools.count(1)

    def report(path: str, done_bytes: int, total_bytes: int) -> None:
        workers.stop_if_asked()
        if progress:
            progress(path, done_bytes, total_bytes)

    def finish(job: Job | Result) -> Result:
        result = planned(job)
        if isinstance(job, Job):
            told = partial(report, result.path)
            own = run._replace(progress=told, before_commit=workers.ask_leave)
            result = alone(result.path, partial(job.finish, result, own))
        if overall:
            overall(next(finished), len(jobs))
        return result

    if overall:
        overall(0, len(jobs))
    return workers.map(finish, jobs)
