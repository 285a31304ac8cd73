"""`measure`: how much shorter the terseness prompt makes a model's answers, and at what cost."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from sharp_gguf.errors import SharpError, UsageError, concerning
from sharp_gguf.measuring.asking import Asker, schedule
from sharp_gguf.measuring.log import MeasurementLog, PlannedRequest, ScoredReply
from sharp_gguf.measuring.report import Measurement, summed_up
from sharp_gguf.measuring.tasks import BUNDLED, Task, read_tasks
from sharp_gguf.models.locations import Address, plain_path
from sharp_gguf.servers.openai_server import Completion, OpenAiServer
from sharp_gguf.storage.locking import locked
from sharp_gguf.stores.known import locate

_FAILURES_IN_A_ROW = 10
"""After so many the server is taken to be down, and the run ends."""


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
    tasks_path = BUNDLED
    if tasks is not None:
        tasks_path = plain_path(locate(tasks))
    all_tasks = read_tasks(tasks_path)
    chosen_tasks = all_tasks[:limit]
    asks = schedule(len(chosen_tasks), repeats)

    with concerning(client.url), ExitStack() as stack:
        opened_log = None
        if log is not None:
            log_path = plain_path(locate(log))
            with concerning(log_path):
                stack.enter_context(locked(log_path))
            opened_log = MeasurementLog(log_path, api_key)
        asker = Asker(client, model or client.only_model(), chosen_tasks, max_tokens)
        session = _Session(asker, asks, opened_log)
        session.begin(all_tasks)
        stopped = session.ask_the_rest(jobs, progress)
    measurement = summed_up(asker.model, asks, session.answers, session.failures)
    return replace(measurement, stopped=stopped)


class _Session:
    """One run of `measure`, which asks what its log lacks, and keeps each reply as it comes."""

    def __init__(
        self, asker: Asker, asks: Sequence[PlannedRequest], log: MeasurementLog | None
    ) -> None:
        self._asker = asker
        self._log = log
        self._total = len(asks)
        self.answers: dict[PlannedRequest, ScoredReply] = {}
        self.failures: dict[PlannedRequest, str] = {}
        if log:
            self.answers.update(log.answers)
        self._missing = [ask for ask in asks if ask not in self.answers]

    def begin(self, all_tasks: Sequence[Task]) -> None:
        """Refuse a log of another measurement, and a server on which terseness has no switch."""
        # More tasks or more repeats only add to a log, so neither is among its settings.
        tasks_json = json.dumps(all_tasks, sort_keys=True)
        settings = {
            "model": self._asker.model,
            "tasks": hashlib.sha256(tasks_json.encode()).hexdigest(),
            "max_tokens": self._asker.max_tokens,
        }
        if self._log:
            self._log.require(settings)
        if not self._missing:
            return
        settings = settings | {"terseness_prompt": self._asker.prove_the_switch()}
        if self._log:
            self._log.require(settings)
            self._log.begin(settings)

    def ask_the_rest(self, jobs: int, progress: Callable[[int, int], None] | None) -> str | None:
        """Send the missing requests. Return why the run ended early, or None if it did not."""
        done = self._total - len(self._missing)
        failures_in_a_row = 0
        try:
            for ask, reply in self._asker.ask_all(self._missing, jobs):
                if isinstance(reply, SharpError):
                    failures_in_a_row += 1
                    self._keep_failure(ask, reply)
                else:
                    failures_in_a_row = 0
                    self._keep_answer(ask, reply)
                done += 1
                if progress:
                    progress(done, self._total)
                if failures_in_a_row == _FAILURES_IN_A_ROW:
                    return "failing"
        except KeyboardInterrupt:
            return "interrupted"
        return None

    def _keep_failure(self, ask: PlannedRequest, error: SharpError) -> None:
        """Note why a request got no answer. A later run with the same log sends it again."""
        self.failures[ask] = error.cause
        if self._log:
            self._log.add_failure(ask, error.cause)

    def _keep_answer(self, ask: PlannedRequest, reply: Completion) -> None:
        """Judge a reply by its task, and keep what is counted of it."""
        self.answers[ask] = ScoredReply(
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            reasoning_tokens=reply.reasoning_tokens,
            cut=reply.cut,
            correct=self._asker.tasks[ask.task].is_met_by(reply.content),
        )
        if self._log:
            self._log.add(ask, self.answers[ask], reply.content)
