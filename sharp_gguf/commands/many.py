"""Many models: plan each, refuse what cannot all be written, then change each on its own."""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError, concerning
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result, Status
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.stores.discovery import Found, for_each
from sharp_gguf.stores.store import Job

ModelProgress = Callable[[str, int, int], None]
"""Told a model's path, its bytes done and its bytes in all. It may be called from any thread."""
Overall = Callable[[int, int], None]
"""Told the models done and the models in all. It may be called from any thread."""
Confirm = Callable[[Sequence[Result]], bool]
"""Shown what is planned, it says whether to go on."""
Value = TypeVar("Value")


def plan_each(
    models: Sequence[Found],
    plan: Callable[[Found], Job | Result],
    overall: Overall | None = None,
    helped: bool = False,
) -> list[Job | Result]:
    """Plan each model. One that cannot be planned gets a result with the error."""
    return for_each(
        models, plan, lambda found, error: _failure(found.location, error), overall, helped
    )


def alone(path: object, step: Callable[[], Value]) -> Value | Result:
    """Take one model through one more step. An error ends that model alone, as a result."""
    try:
        with concerning(path):
            return step()
    except SharpError as error:
        return _failure(path, error)


def _failure(path: object, error: SharpError) -> Result:
    error.state = error.state or UNCHANGED
    was_left_alone = isinstance(error, UnsupportedError) and error.state == UNCHANGED
    status: Status = "skipped" if was_left_alone else "failed"
    return Result(str(path), status, warnings=error.warnings, error=error)


def as_asked(models: Sequence[Found], jobs: Sequence[Job | Result]) -> list[Job | Result]:
    """Make it a failure to skip a model that was named, and not just found in a folder."""
    return [
        replace(job, status="failed")
        if isinstance(job, Result) and job.error and not found.searched
        else job
        for found, job in zip(models, jobs, strict=True)
    ]


def planned(job: Job | Result) -> Result:
    """Return what a job plans, or the result of a model that has no job."""
    return job.planned if isinstance(job, Job) else job


def require_room(jobs: Sequence[Job | Result], at_once: int, run: Run) -> None:
    """Refuse jobs that the disks have no room for, before any is begun."""
    plans = [plan for result in map(planned, jobs) if not result.published for plan in result.plans]
    could_split = not run.split and any(plan.in_place and plan.if_full for plan in plans)
    advice = (
        "With --split next to none is needed, but the models are renamed." if could_split else ""
    )
    require_space([change for plan in plans for change in plan.changes], advice, at_once)


def require_consent(plans: Sequence[Result], confirm: Confirm | None, installed: bool) -> None:
    """Ask before changing several models, or installed ones. One that was named needs no asking."""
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
    """Carry out the jobs, `at_once` at a time. An error ends its model alone."""
    workers, finished = Workers(at_once), itertools.count(1)
    # The models of one repository share a lock, which turns a second holder away.
    turns = {_subject_of(job): threading.Lock() for job in jobs}

    def report(path: str, done_bytes: int, total_bytes: int) -> None:
        workers.stop_if_asked()
        if progress:
            progress(path, done_bytes, total_bytes)

    def finish(job: Job | Result) -> Result:
        result = planned(job)
        if isinstance(job, Job):
            told = partial(report, result.path)
            in_a_worker = run._replace(progress=told, before_commit=workers.wait_for_go_ahead)
            with turns[_subject_of(job)]:
                result = alone(result.path, partial(job.finish, result, in_a_worker))
        if overall:
            overall(next(finished), len(jobs))
        return result

    if overall:
        overall(0, len(jobs))
    return workers.map(finish, jobs)


def _subject_of(job: Job | Result) -> object:
    result = planned(job)
    return result.plan.subject if result.plan else result.path


Item = TypeVar("Item")
_LOOK_SECONDS = 0.1  # Windows does not interrupt a wait


def _notes_of_others(futures: Sequence[Future[Value]], stop: BaseException) -> list[str]:
    """Return what the workers that were stopped say about the state of their models."""
    errors = [future.exception() for future in futures if not future.cancelled()]
    return [
        note for error in errors if error is not stop for note in getattr(error, "__notes__", ())
    ]


class Workers:
    """Working on several models at once, so that none is committed after Ctrl-C.

    Python handles a signal in the main thread only, and only when that thread next runs, so a flag
    can come too late. A worker therefore asks the main thread before it commits, and a main thread
    with a signal waiting is interrupted before it can answer.
    """

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._stopping = threading.Event()
        self._asking: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """Return what `work` makes of each item, in the items' order."""
        pool = ThreadPoolExecutor(self._jobs)
        futures: list[Future[Value]] = []
        try:
            futures += (pool.submit(work, item) for item in items)
            for future in futures:
                future.add_done_callback(lambda _: self._asking.put(None))
            for future in futures:
                while not future.done():
                    with suppress(queue.Empty):
                        if leave := self._asking.get(timeout=_LOOK_SECONDS):
                            leave.set()
                future.result()
            return [future.result() for future in futures]
        except BaseException as stop:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)
            for note in _notes_of_others(futures, stop):
                stop.add_note(note)
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def stop_if_asked(self) -> None:
        """Interrupt the calling worker if the main thread has been interrupted."""
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def wait_for_go_ahead(self) -> None:
        """Hold a worker until the main thread is known not to have been interrupted."""
        leave = threading.Event()
        self._asking.put(leave)
        while not leave.wait(_LOOK_SECONDS):
            self.stop_if_asked()
