"""The child process in which other people's templates run.

It first prints its process id and the processor time of its start. Then it reads one order a line
from standard input, as JSON, and prints a line of JSON for each context that the order asks about.
`worker.py` writes the orders. The line `null` says that the memory has run out.
"""

import faulthandler
import json
import math
import os
import signal
import sys
import time

from sharp_gguf.jinja.answering import Answerer


def main() -> None:
    """Answer orders until the input ends. The last two arguments are limits, in bytes."""
    memory_bytes, answer_bytes = map(int, sys.argv[-2:])
    _limit_memory(memory_bytes)
    answerer = Answerer()
    print(os.getpid(), time.process_time(), flush=True)
    for line in sys.stdin.buffer:
        try:
            order = json.loads(line)
            _exit_after(order["seconds"])
            for fields in answerer.answers(order):
                answer = json.dumps(fields | {"cpu_seconds": time.process_time()})
                if len(answer) > answer_bytes:
                    raise MemoryError
                sys.stdout.write(f"{answer}\n")
        except MemoryError:
            sys.stdout.write("null\n")
        _exit_after(0)
        sys.stdout.flush()


def _limit_memory(size_bytes: int) -> None:
    """Have Linux refuse more memory than this. On other systems the parent watches it."""
    if sys.platform == "linux":
        import resource

        present_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if not 0 <= present_limit <= size_bytes:
            resource.setrlimit(resource.RLIMIT_AS, (size_bytes, size_bytes))


def _exit_after(seconds: float) -> None:
    """Set a timer that ends this process even if its parent has been killed. 0 cancels it."""
    if sys.platform != "win32" and hasattr(signal, "alarm"):
        signal.alarm(math.ceil(seconds))
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()
