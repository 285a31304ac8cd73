"""Working on several models at once, so that none is committed after Ctrl-C.

Python handles a signal in the main thread only, and only when that thread next runs. A flag that
it sets can therefore come too late. So a worker asks the main thread for leave to commit, and a
main thread with a signal waiting is interrupted before it can answer.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_LOOK_SECONDS = 0.1  # Windows does not interrupt a wait


class Workers:
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._stopping = threading.Event()
        self._asking: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()

    def map(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        pool = ThreadPoolExecutor(self._jobs)
        try:
            futures = [pool.submit(work, item) for item in items]
            for future in futures:
                future.add_done_callback(lambda _: self._asking.put(None))
            for future in futures:
                while not future.done():
                    with suppress(queue.Empty):
                        if leave := self._asking.get(timeout=_LOOK_SECONDS):
                            leave.set()
                future.result()
            return [future.result() for future in futures]
        except BaseException:
            self._stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def stop_if_asked(self) -> None:
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def ask_leave(self) -> None:
        """For a worker: returns once the main thread is known not to have been interrupted."""
        leave = threading.Event()
        self._asking.put(leave)
        while not leave.wait(_LOOK_SECONDS):
            self.stop_if_asked()
