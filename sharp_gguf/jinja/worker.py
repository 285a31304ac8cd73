"""The child process that runs `child.py`, and the watch that is kept on it."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharp_gguf.errors import TemplateError

# Linux enforces the first limit. Elsewhere we look at the child's memory, and stop it well below
# the promised 1 GiB, since it grows between two looks.
_HARD_BYTES, _WATCHED_BYTES, _ANSWER_BYTES = 900 << 20, 512 << 20, 64 << 20
_LOOK_SECONDS = 0.01
_CLOCK_FACTOR = 20
"""A template is limited by the processor's time, so that a busy machine does not fail it. This
many times that limit may pass on the clock."""
_MAX_TEXTS, _AHEAD_SECONDS = 96, 120
_START = (
    "import gc, sys; gc.disable(); sys.path.insert(0, sys.argv[1]); import sharp_gguf; "
    "del sys.path[0]; from sharp_gguf.jinja.child import main; gc.freeze(); "
    "gc.set_threshold(200_000); gc.enable(); main()"
)


class Worker:
    """It costs as much to start as a hundred renderings do, so one serves every template."""

    def __init__(self) -> None:
        root, limits = Path(__file__).parents[2], (_HARD_BYTES, _ANSWER_BYTES)
        command = [sys.executable, "-P", "-c", _START, *map(str, (root, *limits))]
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._owner_id, self._engine_id = os.getpid(), 0
        self._keys: dict[str, str] = {}
        self._busy, self._stopped_for = threading.Event(), ""
        self._began = self._allowed_seconds = self._used_seconds = 0.0
        atexit.register(self.stop)

    @property
    def usable(self) -> bool:
        return self._owner_id == os.getpid() and self._child.poll() is None

    def ask(
        self,
        text: str,
        way: Mapping[str, Any],
        asked: Sequence[str],
        seconds: float,
    ) -> tuple[list[dict[str, Any]], float]:
        """An answer for each context, and the processor's time that they took.

        Raises `TimeoutError` after `seconds` of that. After any error the worker is gone.
        Waking the child costs more than a rendering does, so it pays to ask for many at once.
        """
        child = self._child
        assert child.stdin is not None
        assert child.stdout is not None
        self._wait_until_ready()
        order = {**way, **self._order(text, way["steps"]), "asked": asked}
        request = json.dumps(order | {"seconds": seconds * _CLOCK_FACTOR + 2}).encode() + b"\n"
        answers, line = list[dict[str, Any]](), b""
        self._began, self._allowed_seconds = time.monotonic(), seconds
        self._busy.set()
        try:
            with suppress(OSError):  # it has ended, which is explained below
                child.stdin.write(request)
                child.stdin.flush()
            for _ in asked:
                line = child.stdout.readline()
                if not line.endswith(b"\n") or (answer := json.loads(line)) is None:
                    break
                answers.append(answer)
        finally:
            self._busy.clear()
            log = self.stop() if len(answers) < len(asked) else ""
        if len(answers) == len(asked):
            before, self._used_seconds = self._used_seconds, answers[-1]["cpu_seconds"]
            return answers, self._used_seconds - before
        if line.rstrip() == b"null" or self._stopped_for == "memory":
            raise TemplateError("the template runs away: stopped for using too much memory")
        if self._stopped_for:
            raise TimeoutError
        last_line = log.strip().rpartition("\n")[2]
        raise TemplateError(
            f"the template renderer ended with code {child.returncode}: {last_line}"
        )

    def compile_ahead(self, text: str, steps: Sequence[tuple[str, str, Any]]) -> None:
        """It gives no answer. The next question waits for it, and is charged its time."""
        assert self._child.stdin is not None
        order = self._order(text, steps) | {"asked": [], "seconds": _AHEAD_SECONDS}
        with suppress(OSError):
            self._child.stdin.write(json.dumps(order).encode() + b"\n")
            self._child.stdin.flush()

    def _order(self, text: str, steps: Sequence[tuple[str, str, Any]]) -> dict[str, Any]:
        """A text is sent once. When the child holds too many, it starts afresh."""
        if forget := len(self._keys) > _MAX_TEXTS:
            self._keys.clear()
        new = {}
        for unsent in (text, *(source for step in steps for source in step[:2])):
            if unsent not in self._keys:
                new[self._keys.setdefault(unsent, str(len(self._keys)))] = unsent
        keyed = [(self._keys[start], self._keys[own], given) for start, own, given in steps]
        return {"forget": forget, "texts": new, "key": self._keys[text], "steps": keyed}

    def _wait_until_ready(self) -> None:
        assert self._child.stdout is not None
        # On Windows, a virtual environment's `python` only launches the real one.
        if not self._engine_id and len(words := self._child.stdout.readline().split()) == 2:
            self._engine_id, self._used_seconds = int(words[0]), float(words[1])
            threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> str:
        """End the child, and return what it wrote to standard error."""
        atexit.unregister(self.stop)
        if self._owner_id != os.getpid():
            return ""
        self._child.kill()
        log = self._child.communicate()[1]
        self._busy.set()  # lets the watcher end
        return log.decode(errors="replace")

    def _watch(self) -> None:
        while self._busy.wait() and self._child.returncode is None:
            if excess := self._excess():
                self._stopped_for = excess
                with suppress(OSError):
                    os.kill(self._engine_id, signal.SIGTERM)
                return
            time.sleep(_LOOK_SECONDS)

    def _excess(self) -> str:
        began, allowed_seconds = self._began, self._allowed_seconds
        passed_seconds = time.monotonic() - began
        if sys.platform == "linux" and passed_seconds < allowed_seconds:
            return ""
        import psutil

        used_seconds = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self._engine_id)
            if sys.platform != "linux" and process.memory_info().rss > _WATCHED_BYTES:
                return "memory"
            used_seconds = sum(process.cpu_times()[:2]) - self._used_seconds
        is_late = max(used_seconds, passed_seconds / _CLOCK_FACTOR) > allowed_seconds
        return "time" if is_late and self._busy.is_set() and began == self._began else ""
