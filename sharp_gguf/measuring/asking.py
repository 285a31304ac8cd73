"""Putting each task to the server twice, with all else equal."""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.measuring.log import Ask
from sharp_gguf.measuring.tasks import Task
from sharp_gguf.servers.endpoint import RejectedError
from sharp_gguf.servers.openai_server import Completion, OpenAiServer

_PROOF_TASKS = 8
# Not 1: llama.cpp 9222 aborts on a hybrid model if a later prompt is all that it has cached.
_PROOF_TOKENS = 4
_LOOK_SECONDS = 0.1  # Windows does not interrupt a wait


def schedule(task_count: int, repeats: int) -> list[Ask]:
    """The sides take turns to go first, so that neither always finds the other's cache."""
    return [
        Ask(task, repeat, terse)
        for repeat in range(repeats)
        for task in range(task_count)
        for terse in ((True, False) if (task + repeat) % 2 == 0 else (False, True))
    ]


class Asker(NamedTuple):
    server: OpenAiServer
    model: str | None
    tasks: Sequence[Task]
    max_tokens: int

    def ask(self, ask: Ask, max_tokens: int | None = None) -> Completion:
        body = {
            "messages": self.tasks[ask.task].messages,
            "max_tokens": max_tokens or self.max_tokens,
            "seed": 1 + ask.task * 1000 + ask.repeat,
            "chat_template_kwargs": {"terse": ask.terse},
        }
        return self.server.complete(body | ({"model": self.model} if self.model else {}))

    def prove_the_switch(self) -> int:
        """The prompt's cost in tokens. A task that the server rejects proves nothing either way."""
        for task in range(count := min(len(self.tasks), _PROOF_TASKS)):
            try:
                on, off = (
                    self.ask(Ask(task, 0, terse), _PROOF_TOKENS).prompt_tokens
                    for terse in (True, False)
                )
                break
            except RejectedError:
                if task == count - 1:
                    raise
        if on == off:
            raise RefusedError(
                f"the terse switch does nothing here: the prompt has {on} tokens either way",
                advice="Either the model is not patched (`patch --overlay`, then restart the "
                "server), or `terse` is pinned (`inspect` shows it), or the server drops "
                "`chat_template_kwargs`, as Ollama and LM Studio do.",
            )
        return on - off

    def ask_all(
        self, asks: Sequence[Ask], jobs: int
    ) -> Iterator[tuple[Ask, Completion | SharpError]]:
        """The replies as they come. The threads are daemons, so Ctrl-C waits for none of them."""
        waiting: queue.SimpleQueue[Ask] = queue.SimpleQueue()
        replies: queue.SimpleQueue[tuple[Ask, Completion | Exception]] = queue.SimpleQueue()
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
            left = len(asks)
            while left:
                try:
                    ask, reply = replies.get(timeout=_LOOK_SECONDS)
                except queue.Empty:
                    continue
                if not isinstance(reply, Completion | SharpError):
                    raise reply
                left -= 1
                yield ask, reply
        finally:
            stopped.set()
