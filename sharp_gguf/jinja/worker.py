"""Starting the child process that runs `child.py`, talking to it, and stopping it at its limits."""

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
from enum import Enum, auto
from pathlib import Path
from typing import Any

from sharp_gguf.errors import TemplateError

Step = tuple[str, str, tuple[str, ...]]
"""One pass of the overlay, to run alone: the source of its set-up, its own, and its arguments."""

_ENFORCED_MEMORY_BYTES = 900 << 20
"""Linux refuses the child more than this."""
_WATCHED_MEMORY_BYTES = 512 << 20
"""Other systems get this limit, well below 1 GiB, since the child grows between two looks."""
_ANSWER_BYTES = 64 << 20
_LOOK_SECONDS = 0.01
_CLOCK_FACTOR = 20
"""A template is limited by the processor's time, so that a busy machine does not fail it. This
many times that limit may pass on the clock."""
_MOST_TEXTS = 96
_COMPILE_AHEAD_SECONDS = 120

# The child imports this very package, but nothing else from the folder that holds it.
_CHILD_PROGRAM = """
import gc, sys
gc.disable()
sys.path.insert(0, sys.argv[1])
import sharp_gguf
del sys.path[0]
from sharp_gguf.jinja.child import main
gc.freeze()
gc.set_threshold(200_000)
gc.enable()
main()
"""


class _Limit(Enum):
    """What the child can be stopped for using too much of."""

    TIME = auto()
    MEMORY = auto()


class Worker:
    """One child process. It costs a hundred renderings to start, so it serves every template."""

    def __init__(self) -> None:
        package_root = Path(__file__).parents[2]
        arguments = [str(package_root), str(_ENFORCED_MEMORY_BYTES), str(_ANSWER_BYTES)]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD_PROGRAM, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._parent_pid = os.getpid()
        self._python_pid = 0
        """The child reports this once it is ready. On Windows, `_child` may only be a launcher."""
        self._keys: dict[str, str] = {}
        """The key by which the child knows each text that it has been sent."""
        self._is_answering = threading.Event()
        self._asked_at = 0.0
        self._allowed_seconds = 0.0
        self._used_seconds = 0.0
        """The child's processor time, up to the end of its last answer."""
        self._passed_limit: _Limit | None = None
        atexit.register(self.stop)

    @property
    def usable(self) -> bool:
        """Whether the child still runs, and belongs to this process and not to one that forked."""
        return self._parent_pid == os.getpid() and self._child.poll() is None

    def ask(
        self,
        text: str,
        steps: Sequence[Step],
        settings: Mapping[str, Any],
        contexts: Sequence[str],
        allowed_seconds: float,
    ) -> tuple[list[dict[str, Any]], float]:
        """Return an answer for each context, and the processor time that they took together.

        `answering.Order` describes the contexts, and the fields that go into `settings`.
        `TimeoutError` is raised after `allowed_seconds`. After any error the child is gone.
        Waking the child costs more than a rendering does, so it pays to ask for many at once.
        """
        assert self._child.stdout is not None
        self._wait_until_ready()
        answers: list[dict[str, Any]] = []
        error_output = ""
        self._asked_at = time.monotonic()
        self._allowed_seconds = allowed_seconds
        self._is_answering.set()
        try:
            clock_seconds = allowed_seconds * _CLOCK_FACTOR + 2
            self._send(text, steps, {**settings, "asked": contexts, "seconds": clock_seconds})
            for _ in contexts:
                line = self._child.stdout.readline()
                if line.rstrip() == b"null":
                    self._passed_limit = _Limit.MEMORY
                    break
                if not line.endswith(b"\n"):
                    break
                answers.append(json.loads(line))
        finally:
            self._is_answering.clear()
            # Answers that are left unread, as after Ctrl-C, would be taken for the next order's.
            if len(answers) < len(contexts):
                error_output = self.stop()
        if len(answers) < len(contexts):
            raise self._why_it_ended(error_output)
        used_before = self._used_seconds
        self._used_seconds = answers[-1]["cpu_seconds"]
        return answers, self._used_seconds - used_before

    def compile_ahead(self, text: str, steps: Sequence[Step]) -> None:
        """Have these compiled, without waiting. The next question is charged for the time."""
        self._send(text, steps, {"asked": [], "seconds": _COMPILE_AHEAD_SECONDS})

    def stop(self) -> str:
        """End the child, and return what it wrote to standard error."""
        atexit.unregister(self.stop)
        if self._parent_pid != os.getpid():
            return ""
        self._child.kill()
        _, error_output = self._child.communicate()
        self._is_answering.set()  # wakes the watching thread, so that it ends
        return error_output.decode(errors="replace")

    def _send(self, text: str, steps: Sequence[Step], fields: Mapping[str, Any]) -> None:
        """Write an order. Each text is sent once, and a child that holds too many starts afresh."""
        assert self._child.stdin is not None
        forget = len(self._keys) > _MOST_TEXTS
        if forget:
            self._keys.clear()
        new_texts = {}

        def key_of(source: str) -> str:
            if source not in self._keys:
                self._keys[source] = str(len(self._keys))
                new_texts[self._keys[source]] = source
            return self._keys[source]

        key = key_of(text)
        keyed_steps = [
            (key_of(set_up), key_of(source), arguments) for set_up, source, arguments in steps
        ]
        order = {**fields, "forget": forget, "texts": new_texts, "key": key, "steps": keyed_steps}
        with suppress(OSError):  # the child has ended, which shows when its answers are missing
            self._child.stdin.write(json.dumps(order).encode() + b"\n")
            self._child.stdin.flush()

    def _why_it_ended(self, error_output: str) -> Exception:
        """Return the error to raise for a child that has ended before its last answer."""
        if self._passed_limit is _Limit.MEMORY:
            return TemplateError("the template was stopped, as it needs too much memory")
        if self._passed_limit is _Limit.TIME:
            return TimeoutError()
        last_line = error_output.strip().rpartition("\n")[2]
        code = self._child.returncode
        return TemplateError(f"the process that runs templates ended with code {code}: {last_line}")

    def _wait_until_ready(self) -> None:
        """Read the child's first line, unless that has been done, and start to watch it."""
        assert self._child.stdout is not None
        if self._python_pid:
            return
        words = self._child.stdout.readline().split()
        if len(words) == 2:
            self._python_pid = int(words[0])
            self._used_seconds = float(words[1])
            threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Look at the child again and again while it answers, and end it if it passes a limit."""
        while self._is_answering.wait() and self._child.returncode is None:
            limit = self._limit_passed_now()
            if limit:
                self._passed_limit = limit
                with suppress(OSError):
                    os.kill(self._python_pid, signal.SIGTERM)
                return
            time.sleep(_LOOK_SECONDS)

    def _limit_passed_now(self) -> _Limit | None:
        """Return the limit that the child has passed with the present order, if it has."""
        asked_at, allowed_seconds = self._asked_at, self._allowed_seconds
        clock_seconds = time.monotonic() - asked_at
        if sys.platform == "linux" and clock_seconds < allowed_seconds:
            return None  # which spares a usual run the import below
        import psutil

        cpu_seconds = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self._python_pid)
            if sys.platform != "linux" and process.memory_info().rss > _WATCHED_MEMORY_BYTES:
                return _Limit.MEMORY
            times = process.cpu_times()
            cpu_seconds = times.user + times.system - self._used_seconds
        is_late = max(cpu_seconds, clock_seconds / _CLOCK_FACTOR) > allowed_seconds
        is_the_same_order = self._is_answering.is_set() and asked_at == self._asked_at
        return _Limit.TIME if is_late and is_the_same_order else None
