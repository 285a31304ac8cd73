"""A user's own `llama-server` as a renderer, running a model of zeros that holds one template."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sharp_gguf.errors import StorageError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Program
from sharp_gguf.runtimes.llama_cpp import LLAMA_CPP, RUNTIMES
from sharp_gguf.runtimes.llama_log import gist_of, is_from_template
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.rendering import Imitation, Renderer, prompt_for
from sharp_gguf.runtimes.request_faults import RequestFault
from sharp_gguf.servers.llama_process import FailedStart, StubModel, started
from sharp_gguf.servers.llama_server import LlamaServer

_REQUESTS_AT_ONCE = 4
_PLAIN_TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
_NO_TOKEN = "<|no_token|>"
"""The server needs a BOS and an EOS. This stands in for one that the model lacks."""
_ERRORS_OF_THE_STUB = re.compile(
    "exceeds the available context|input is not supported|parse input at pos|does not match the"
)
"""These errors are the stub's: its context is small, it has no projector and it writes nonsense."""


class RealLlamaCpp:
    """A renderer that asks a running `llama-server`, or says each time that it did not start.

    `kwargs` go with every request. `imitations` are those of each build, the oldest first. They
    put the server's refusals into words, and know what it drops.
    """

    runtime = LLAMA_CPP

    def __init__(
        self,
        server: LlamaServer | FailedStart,
        kwargs: Mapping[str, Any],
        imitations: Sequence[Renderer],
    ) -> None:
        self._server = server
        self._kwargs = kwargs
        self._imitations = imitations
        self._outcomes: dict[str, Outcome] = {}
        """These are kept by the request as JSON, since many rules send the same ones."""

    @property
    def start_up_error(self) -> str | None:
        """Why the server does not start with the template. It is then every request's error."""
        if isinstance(self._server, FailedStart):
            return f"llama-server does not start with this template: {self._server.cause}"
        return None

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> list[Outcome]:
        """Ask for several prompts at once, since the server slowly derives a parser for each."""
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            return list(pool.map(self._render, chats))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C waits for no answer

    def request_faults(self, request: Request) -> list[RequestFault]:
        """Send a body as it came, and return what the server refuses or is known to drop."""
        expected = dict.fromkeys(
            fault for imitation in self._imitations for fault in imitation.request_faults(request)
        )
        refusals = [fault for fault in expected if fault.refuses]
        losses = [fault for fault in expected if not fault.refuses]  # no answer shows these
        if isinstance(self._server, FailedStart):
            return losses
        error = self._server.error_at(request.route, request.sent)
        if error is None or _ERRORS_OF_THE_STUB.search(error):
            return losses
        if refusals:
            return refusals + losses
        chat = self.runtime.receive(request)
        if self.runtime.refusal(chat) or (is_from_template(error) and prompt_for(self, chat).error):
            return losses  # its rendering fails too, and is judged
        advice = "Send the request to your own server, to see the full error."
        unexpected = RequestFault(f"llama-server refuses it: {gist_of(error)}", "server", advice)
        return [unexpected, *losses]

    def receive(self, request: Request) -> Chat:
        """Return the conversation as this build takes it. Builds differ on a top-level effort."""
        older, *newer = (imitation.receive(request) for imitation in self._imitations)
        if isinstance(self._server, FailedStart) or all(chat == older for chat in newer):
            return older
        chat = self._with_kwargs(older)
        with_effort = self._server.prompt(chat, reasoning_effort=request.body["reasoning_effort"])
        ignores_effort = with_effort == self._server.prompt(chat)
        return older if ignores_effort else newer[-1]

    def _with_kwargs(self, chat: Chat) -> Chat:
        return Chat(chat.messages, chat.tools, {**self._kwargs, **chat.kwargs})

    def _render(self, chat: Chat) -> Outcome:
        """Return the server's prompt or error for one conversation, asking it only once."""
        if isinstance(self._server, FailedStart):
            return Outcome(None, self.start_up_error)
        chat = self._with_kwargs(chat)
        key = json.dumps(chat.request())
        if key not in self._outcomes:
            outcome = self._server.prompt(chat)
            if outcome.text:
                outcome = replace(outcome, text=outcome.text.replace(_NO_TOKEN, ""))
            self._outcomes[key] = outcome
        return self._outcomes[key]


def find_program(program: str | os.PathLike[str]) -> str:
    """Return the absolute path of a program, given its path or its name on the PATH."""
    path = shutil.which(os.path.expanduser(program))
    if path is None:
        advice = "Give the path of llama.cpp's `llama-server`, or its name if it is on the PATH."
        raise StorageError("no such program, or it may not be run", path=program, advice=advice)
    return os.path.abspath(path)


@contextmanager
def serving(
    program: str, template: str, for_tools: str, supplied: Mapping[str, Any]
) -> Iterator[RealLlamaCpp]:
    """Run a `llama-server` with a model's templates, for as long as the block lasts.

    `supplied` are the model's special tokens, and the kwargs for every request.
    """
    model = StubModel(
        template=template,
        tool_template=for_tools,
        bos_token=str(supplied.get("bos_token") or _NO_TOKEN),
        eos_token=str(supplied.get("eos_token") or _NO_TOKEN),
    )
    kwargs = {key: value for key, value in supplied.items() if not key.endswith("_token")}
    with started(program, model) as server:
        if isinstance(server, FailedStart):
            _check_that_it_starts(program, model)
        plain, with_tools = Program(template), Program(for_tools)
        imitations = [Imitation(build, plain, with_tools, supplied) for build in RUNTIMES]
        yield RealLlamaCpp(server, kwargs, imitations)


def _check_that_it_starts(program: str, model: StubModel) -> None:
    """Raise `StorageError` if the program fails with a plain template too, and so is to blame."""
    plain_model = model._replace(template=_PLAIN_TEMPLATE, tool_template=_PLAIN_TEMPLATE)
    with started(program, plain_model) as server:
        if isinstance(server, FailedStart):
            cause = f"is not a llama-server that works: {server.cause}"
            raise StorageError(cause, path=program, advice="Try it with --version.")
