"""Putting each task to the server twice, with all else equal."""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.measuring.log import PlannedRequest
from sharp_gguf.measuring.tasks import Task
from sharp_gguf.servers.endpoint import RejectedError
from sharp_gguf.servers.openai_server import Completion, OpenAiServer

_PROOF_TASKS = 8
# Not 1: llama.cpp 9222 aborts on a hybrid model if a later prompt is all that it has cached.
_PROOF_TOKENS = 4
_LOOK_SECONDS = 0.1  # Windows does not interrupt a wait
_Replies = queue.SimpleQueue[tuple[PlannedRequest, Completion | Exception]]


def schedule(task_count: int, repeats: int) -> list[PlannedRequest]:
    """Return every request to make, in order: each task with terseness on and off.

    The sides take turns to go first, so that neither always finds the other's cache.
    """
    asks = []
    for repeat in range(repeats):
        for task in range(task_count):
            terse_first = (task + repeat) % 2 == 0
            asks.append(PlannedRequest(task, repeat, terse=terse_first))
            asks.append(PlannedRequest(task, repeat, terse=not terse_first))
    return asks


class Asker(NamedTuple):
    """Sends one measurement's tasks to one model on a server."""

    server: OpenAiServer
    model: str | None
    tasks: Sequence[Task]
    max_tokens: int

    def ask(self, ask: PlannedRequest, max_tokens: int | None = None) -> Completion:
        """Send one request. Both sides of a pair get the same seed."""
        body = {
            "messages": self.tasks[ask.task].messages,
            "max_tokens": max_tokens or self.max_tokens,
            "seed": 1 + ask.task * 1000 + ask.repeat,
            "chat_template_kwargs": {"terse": ask.terse},
        }
        if self.model:
            body["model"] = self.model
        return self.server.complete(body)

    def prove_the_switch(self) -> int:
        """Return the terseness prompt's cost in tokens, or refuse a switch that does nothing."""
        on, off = self._prompt_sizes()
        if on == off:
            raise RefusedError(
                f"the terse switch does nothing here: the prompt has {on} tokens either way",
                advice="Either the model is not patched (`patch --overlay`, then restart the "
                "server), or `terse` is pinned (`inspect` shows it), or the server drops "
                "`chat_template_kwargs`, as Ollama and LM Studio do.",
            )
        return on - off

    def _prompt_sizes(self) -> tuple[int, int]:
        """Return a prompt's tokens with terseness on and off, for the first task that is taken."""
        last_task = min(len(self.tasks), _PROOF_TASKS) - 1
        for task in range(last_task):
            with suppress(RejectedError):  # which proves nothing either way
                return self._prompt_sizes_of(task)
        return self._prompt_sizes_of(last_task)

    def _prompt_sizes_of(self, task: int) -> tuple[int, int]:
        on = self.ask(PlannedRequest(task, repeat=0, terse=True), _PROOF_TOKENS)
        off = self.ask(PlannedRequest(task, repeat=0, terse=False), _PROOF_TOKENS)
        return on.prompt_tokens, off.prompt_tokens

    def ask_all(
        self, asks: Sequence[PlannedRequest], jobs: int
    ) -> Iterator[tuple[PlannedRequest, Completion | SharpError]]:
        """Yield each reply or failure as it comes, with `jobs` requests under way at a time.

        The threads are daemons, so Ctrl-C waits for none of them.
        """
        waiting: queue.SimpleQueue[PlannedRequest] = queue.SimpleQueue()
        replies: _Replies = queue.SimpleQueue()
        stopped = threading.Event()
        for ask in asks:
            waiting.put(ask)

        def work() -> None:
            with suppress(queue.Empty):
                while not stopped.is_set():
                    ask = waiting.get_nowait()
                    try:
                        replies.put((ask, self.ask(ask)))
                    except Exception as error:  # the caller's thread decides what it means
                        replies.put((ask, error))

        try:
            for _ in range(min(jobs, len(asks))):
                threading.Thread(target=work, daemon=True).start()
            for _ in asks:
                ask, reply = _next_reply(replies)
                if not isinstance(reply, Completion | SharpError):
                    raise reply
                yield ask, reply
        finally:
            stopped.set()


def _next_reply(replies: _Replies) -> tuple[PlannedRequest, Completion | Exception]:
    """Wait for a reply in short spells, between which Ctrl-C gets through."""
    while True:
        with suppress(queue.Empty):
            return replies.get(timeout=_LOOK_SECONDS)
