"""The child process that runs `engine.py`, and the watch that is kept on it."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharp_gguf.errors import TemplateError

# Linux enforces the first limit. Elsewhere we look at the child's memory, and stop it well below
# the promised 1 GiB, since it grows between two looks.
_HARD_BYTES, _WATCHED_BYTES, _ANSWER_BYTES = 900 << 20, 512 << 20, 64 << 20
_LOOK_SECONDS = 0.01


class Worker:
    """It costs as much to start as a hundred renderings do, so one serves every template."""

    def __init__(self) -> None:
        engine = str(Path(__file__).with_name("engine.py"))
        command = [sys.executable, "-P", engine, str(_HARD_BYTES), str(_ANSWER_BYTES)]
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._owner_id, self._engine_id = os.getpid(), 0
        self._busy, self._deadline, self._too_large = threading.Event(), 0.0, False
        atexit.register(self.stop)

    @property
    def usable(self) -> bool:
        return self._owner_id == os.getpid() and self._child.poll() is None

    def wait_until_ready(self) -> None:
        assert self._child.stdout is not None
        # On Windows, a virtual environment's `python` only launches the real one.
        if not self._engine_id and (line := self._child.stdout.readline().strip()).isdigit():
            self._engine_id = int(line)
            threading.Thread(target=self._watch, daemon=True).start()

    def ask(self, order: dict[str, Any], seconds: float) -> dict[str, Any]:
        """Raises `TimeoutError` after `seconds`. After any error the worker is gone."""
        child = self._child
        assert child.stdin is not None
        assert child.stdout is not None
        request, line = json.dumps(order | {"seconds": seconds + 2}).encode() + b"\n", b""
        self._deadline = time.monotonic() + seconds
        self._busy.set()
        try:
            with suppress(OSError):  # it has ended, which is explained below
                child.stdin.write(request)
                child.stdin.flush()
            line = child.stdout.readline()
        finally:
            self._busy.clear()
            answer: dict[str, Any] | None = json.loads(line) if line.endswith(b"\n") else None
            log = self.stop() if answer is None else ""
        if answer is not None:
            return answer
        if line or self._too_large:
            raise TemplateError("the template runs away: stopped for using too much memory")
        if time.monotonic() > self._deadline:
            raise TimeoutError
        last_line = log.strip().rpartition("\n")[2]
        raise TemplateError(
            f"the template renderer ended with code {child.returncode}: {last_line}"
        )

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
            self._too_large = sys.platform != "linux" and self._memory_bytes() > _WATCHED_BYTES
            if self._too_large or (time.monotonic() > self._deadline and self._busy.is_set()):
                with suppress(OSError):
                    os.kill(self._engine_id, signal.SIGTERM)
                return
            time.sleep(_LOOK_SECONDS)

    def _memory_bytes(self) -> int:
        import psutil

        with suppress(psutil.Error):
            return int(psutil.Process(self._engine_id).memory_info().rss)
        return 0
