"""`measure`: how much shorter the terseness prompt makes a model's answers, and at what cost."""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from sharp_gguf.errors import SharpError, UsageError, concerning
from sharp_gguf.measuring.asking import Asker, schedule
from sharp_gguf.measuring.log import Answer, Ask, MeasurementLog
from sharp_gguf.measuring.report import Measurement, summed_up
from sharp_gguf.measuring.tasks import BUNDLED, read_tasks
from sharp_gguf.models.locations import Address, plain_path
from sharp_gguf.servers.openai_server import OpenAiServer
from sharp_gguf.storage.locking import locked
from sharp_gguf.stores.known import locate

_FAILURES_IN_A_ROW = 10


def measure(
    server: str,
    *,
    model: str | None = None,
    tasks: Address | None = None,
    limit: int | None = None,
    repeats: int = 1,
    max_tokens: int = 2048,
    jobs: int = 1,
    log: Address | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 600,
    progress: Callable[[int, int], None] | None = None,
) -> Measurement:
    """Send each task to an OpenAI-compatible server with terseness on and off.

    Raises `SharpError` if the switch does not work there. Once the tasks are under way, Ctrl-C
    ends the run and returns the pairs so far, with `stopped` set. `progress` is told the requests
    done and the requests in all.
    """
    counts = {"--limit": limit, "--repeats": repeats, "--max-tokens": max_tokens, "--jobs": jobs}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise UsageError(f"{flag} must be at least 1")
    if not (repeats <= 1000 and 0 < timeout_seconds <= 86400):
        raise UsageError("--repeats can be 1000 at most, and --timeout a day")
    client = OpenAiServer(server, api_key, timeout_seconds)
    every = read_tasks(BUNDLED if tasks is None else plain_path(locate(tasks)))
    asks = schedule(len(every[:limit]), repeats)
    with concerning(client.url), ExitStack() as stack:
        kept = None
        if log is not None:
            with concerning(path := plain_path(locate(log))):
                stack.enter_context(locked(path))
            kept = MeasurementLog(path, api_key)
        asker = Asker(client, model or client.only_model(), every[:limit], max_tokens)
        # More tasks or more repeats only add to a log, so neither is among its settings.
        tasks_sha256 = hashlib.sha256(json.dumps(every, sort_keys=True).encode()).hexdigest()
        settings = {"model": asker.model, "tasks": tasks_sha256, "max_tokens": max_tokens}
        answers = dict(kept.answers) if kept else {}
        missing = [ask for ask in asks if ask not in answers]
        if kept:
            kept.require(settings)
        if missing:
            proven = settings | {"terseness_prompt": asker.prove_the_switch()}
            if kept:
                kept.require(proven)
                kept.begin(proven)

        failures: dict[Ask, str] = {}
        stopped, in_a_row = None, 0
        try:
            for done, (ask, reply) in enumerate(
                asker.ask_all(missing, jobs), len(asks) - len(missing) + 1
            ):
                in_a_row = in_a_row + 1 if isinstance(reply, SharpError) else 0
                if isinstance(reply, SharpError):
                    failures[ask] = reply.cause
                    if kept:
                        kept.add_failure(ask, reply.cause)
                else:
                    answers[ask] = Answer(*reply[1:], every[ask.task].is_met_by(reply.content))
                    if kept:
                        kept.add(ask, answers[ask], reply.content)
                if progress:
                    progress(done, len(asks))
                if in_a_row == _FAILURES_IN_A_ROW:
                    stopped = "failing"
                    break
        except KeyboardInterrupt:
            stopped = "interrupted"
    return replace(summed_up(asker.model, asks, answers, failures), stopped=stopped)
