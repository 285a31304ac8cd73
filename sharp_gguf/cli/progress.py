"""Progress bars on standard error: only on a terminal, and only once the work proves long."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from sharp_gguf.cli.terminal import visible
from sharp_gguf.phrases import size

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.2


class Bars:
    def __init__(self, counted: str = "all models") -> None:
        self._counted = counted
        # Asked once: a running display swaps the stream for one that Rich 14 calls no terminal.
        self._on_terminal = sys.stderr.isatty()
        self._display: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._latest: dict[str, tuple[int, int, str]] = {}
        self._guard = threading.Lock()
        self._first_report: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._display:
            self._display.stop()
        self._display, self._tasks = None, {}

    def file(self, name: str, done_bytes: int, total_bytes: int) -> None:
        self._show(name, done_bytes, total_bytes, f"{size(done_bytes)} of {size(total_bytes)}")

    def overall(self, done: int, total: int) -> None:
        self._show(self._counted, done, total, f"{done} of {total}")

    def _show(self, name: str, done: int, total: int, amount: str) -> None:
        if not self._on_terminal:
            return
        with self._guard:
            self._first_report = self._first_report or time.monotonic()
            self._latest[name] = done, total, amount
            if time.monotonic() - self._first_report < _QUIET_SECONDS:
                return
            display = self._display = self._display or _start()
            for key, (done, total, amount) in self._latest.items():
                if key not in self._tasks:
                    self._tasks[key] = display.add_task(visible(key), total=total, amount=amount)
                task = self._tasks[key]
                display.update(
                    task, completed=done, total=total, amount=amount, visible=done < total
                )
            self._latest.clear()


def _start() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
