"""Progress bars on standard error: only on a terminal, and only once the work proves long."""

import sys
import threading
import time
from typing import TYPE_CHECKING, NamedTuple, Self

from sharp_gguf.cli.terminal import visible
from sharp_gguf.phrases import size

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.2


class _Amount(NamedTuple):
    """How far one piece of work has come."""

    done: int
    total: int
    in_words: str


class ProgressBars:
    """A bar for each file that is being written, and one for the run. Any thread may report."""

    def __init__(self, caption: str = "all models") -> None:
        """Take the caption of the bar for the whole run."""
        self._caption = caption
        # Asked once: a running display swaps the stream for one that Rich 14 calls no terminal.
        self._on_terminal = sys.stderr.isatty()
        self._display: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._not_yet_drawn: dict[str, _Amount] = {}
        self._lock = threading.Lock()
        self._first_report_at: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Take the bars off the screen. The next report brings them back."""
        if self._display:
            self._display.stop()
        self._display = None
        self._tasks = {}

    def file(self, name: str, done_bytes: int, total_bytes: int) -> None:
        """Report how much of one file is done."""
        in_words = f"{size(done_bytes)} of {size(total_bytes)}"
        self._report(name, _Amount(done_bytes, total_bytes, in_words))

    def overall(self, done: int, total: int) -> None:
        """Report how many of the run's models, or requests, are done."""
        self._report(self._caption, _Amount(done, total, f"{done} of {total}"))

    def _report(self, name: str, amount: _Amount) -> None:
        """Note how far one piece of work has come, and draw it unless the work has only begun."""
        if not self._on_terminal:
            return
        with self._lock:
            self._first_report_at = self._first_report_at or time.monotonic()
            self._not_yet_drawn[name] = amount
            if time.monotonic() - self._first_report_at >= _QUIET_SECONDS:
                self._draw()

    def _draw(self) -> None:
        self._display = self._display or _start()
        for name, (done, total, in_words) in self._not_yet_drawn.items():
            if name not in self._tasks:
                caption = visible(name)
                self._tasks[name] = self._display.add_task(caption, total=total, amount=in_words)
            self._display.update(
                self._tasks[name],
                completed=done,
                total=total,
                amount=in_words,
                visible=done < total,
            )
        self._not_yet_drawn.clear()


def _start() -> "Progress":
    """Put Rich's display on the screen. Rich is loaded only now, since that is slow."""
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
