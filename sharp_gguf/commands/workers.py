"""Threads that work on several models at once, and commit none of them after Ctrl-C."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
_POLL_SECONDS = 0.1  # Windows does not interrupt a wait


class Workers:
    """A pool of threads, each of which asks the main thread before it commits a change.

    Python handles a signal in the main thread only, and only when that thread next runs, so a flag
    can come too late. A main thread with a signal waiting is interrupted before it can answer.
    """

    def __init__(self, jobs: int) -> None:
        self._thread_count = jobs
        self._stopping = threading.Event()
        # An event asks for a go-ahead. None only wakes the main thread.
        self._requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """Return what `work` makes of each item, in the items' order."""
        pool = ThreadPoolExecutor(self._thread_count)
        futures: list[Future[Value]] = []
        try:
            for item in items:
                futures.append(pool.submit(work, item))
                futures[-1].add_done_callback(lambda _: self._requests.put(None))
            return [self._answer_until_done(future) for future in futures]
        except BaseException as stop:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)
            for note in _notes_of_others(futures, stop):
                stop.add_note(note)
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _answer_until_done(self, future: Future[Value]) -> Value:
        """Give a go-ahead to each worker that asks, until this future has its result."""
        while not future.done():
            with suppress(queue.Empty):
                go_ahead = self._requests.get(timeout=_POLL_SECONDS)
                if go_ahead:
                    go_ahead.set()
        return future.result()

    def stop_if_asked(self) -> None:
        """Interrupt the calling worker if the main thread has been interrupted."""
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def wait_for_go_ahead(self) -> None:
        """Hold a worker until the main thread is known not to have been interrupted."""
        go_ahead = threading.Event()
        self._requests.put(go_ahead)
        while not go_ahead.wait(_POLL_SECONDS):
            self.stop_if_asked()


def _notes_of_others(futures: Sequence[Future[Value]], stop: BaseException) -> list[str]:
    """Return what the workers that were stopped say about the state of their models."""
    notes: list[str] = []
    for future in futures:
        if not future.cancelled() and future.exception() is not stop:
            notes += getattr(future.exception(), "__notes__", ())
    return notes
