"""A user's own `llama-server`, started on a model of zeros that holds one template."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from sharp_gguf.errors import StorageError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Program
from sharp_gguf.runtimes.llama_cpp import LLAMA_CPP, RUNTIMES
from sharp_gguf.runtimes.llama_log import gist_of, is_from_template
from sharp_gguf.runtimes.llama_requests import SPECIAL_TOKENS
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.rendering import Imitation, Renderer, prompt_for
from sharp_gguf.runtimes.request_faults import RequestFault
from sharp_gguf.servers.llama_server import LlamaServer

_START_SECONDS, _WORK_SECONDS, _AT_ONCE = 30, 600, 4
_PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"
_NO_TOKEN = "<|no_token|>"
"""The server needs a BOS and an EOS. This stands in for one that the model lacks."""
_NO_REFUSAL = re.compile(
    "exceeds the available context|input is not supported|parse input at pos|does not match the"
)
"""These errors come of the model without weights: its small context, its lack of a projector, and
the nonsense that it writes."""
_KEEPER = """
import os, shutil, signal, subprocess, sys, threading
for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
    signal.signal(getattr(signal, name), lambda *_: None)
server = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL)
def end():
    os.read(0, 1)
    import psutil
    for process in psutil.Process().children(recursive=True)[::-1]:
        process.kill()
threading.Thread(target=end, daemon=True).start()
server.wait()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
"""It ends the server when its input closes, which it does however our own process ends."""


class RealLlamaCpp:
    runtime = LLAMA_CPP

    def __init__(
        self, server: LlamaServer | str, kwargs: Mapping[str, Any], imitations: Sequence[Renderer]
    ) -> None:
        """In place of a server, the reason why it does not start with this template.

        `imitations` are those of each build. They put its refusals into words.
        """
        self._server, self._kwargs, self._imitations = server, kwargs, imitations
        self._known: dict[str, Outcome] = {}
        self.start_up_error = server if isinstance(server, str) else None

    def _render(self, chat: Chat) -> Outcome:
        if isinstance(self._server, str):
            return Outcome(None, self._server)
        chat = Chat(chat.messages, chat.tools, {**self._kwargs, **chat.kwargs})
        if (key := json.dumps(chat.request())) not in self._known:
            outcome = self._server.prompt(chat)
            text = outcome.text and outcome.text.replace(_NO_TOKEN, "")
            self._known[key] = replace(outcome, text=text)
        return self._known[key]

    def request_faults(self, request: Request) -> list[RequestFault]:
        """The body goes as it came. What the server drops, no answer shows."""
        expected = dict.fromkeys(
            found for ours in self._imitations for found in ours.request_faults(request)
        )
        cuts = [request_fault for request_fault in expected if not request_fault.refuses]
        if isinstance(self._server, str):
            return cuts
        error = self._server.error_at(request.route, request.sent)
        if error is None or _NO_REFUSAL.search(error):
            return cuts
        if known := [request_fault for request_fault in expected if request_fault.refuses]:
            return known + cuts
        chat = self.runtime.receive(request)
        if self.runtime.refusal(chat) or (is_from_template(error) and prompt_for(self, chat).error):
            return cuts  # its rendering fails too, and is judged
        advice = "Send the request to your own server, to see its whole message."
        return [RequestFault(f"llama-server refuses it: {gist_of(error)}", "server", advice), *cuts]

    def receive(self, request: Request) -> Chat:
        """Return the conversation as this build takes it. Builds differ on a top-level effort."""
        older, *newer = (imitation.receive(request) for imitation in self._imitations)
        if isinstance(self._server, str) or all(chat == older for chat in newer):
            return older
        sent = replace(older, kwargs={**self._kwargs, **older.kwargs})
        effort = request.body.get("reasoning_effort")
        is_ignored = self._server.prompt(sent, reasoning_effort=effort) == self._server.prompt(sent)
        return older if is_ignored else newer[-1]

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> list[Outcome]:
        """The server derives a parser for every request, which is most of a check's time."""
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            return list(pool.map(self._render, chats))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C waits for no answer


def find_program(program: str | os.PathLike[str]) -> str:
    if found := shutil.which(os.path.expanduser(program)):
        return os.path.abspath(found)
    advice = "Give the path of llama.cpp's `llama-server`, or its name if it is on the PATH."
    raise StorageError("no such program, or it may not be run", path=program, advice=advice)


@contextmanager
def serving(
    program: str, template: str, for_tools: str, supplied: Mapping[str, Any]
) -> Iterator[RealLlamaCpp]:
    """`supplied` are the model's special tokens, and the kwargs for every request."""
    kwargs = {key: value for key, value in supplied.items() if not key.endswith("_token")}
    tokens = [str(supplied.get(name) or _NO_TOKEN) for name in SPECIAL_TOKENS]
    with _started(program, template, for_tools, tokens) as server:
        if isinstance(server, str):
            with _started(program, _PLAIN, _PLAIN, tokens) as control:
                if isinstance(control, str):
                    cause = f"is not a llama-server that works: {control}"
                    raise StorageError(cause, path=program, advice="Try it with --version.")
            server = f"llama-server does not start with this template: {server}"
        programs = Program(template), Program(for_tools)
        yield RealLlamaCpp(
            server, kwargs, [Imitation(build, *programs, supplied) for build in RUNTIMES]
        )


@contextmanager
def _started(
    program: str, template: str, for_tools: str, tokens: list[str]
) -> Iterator[LlamaServer | str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, key = probe.getsockname()[1], secrets.token_hex(16)
    with ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix="sharp-gguf-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        _write_model(model := Path(folder, "stub.gguf"), template, for_tools, tokens)
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")
        }
        variables |= {"LLAMA_API_KEY": key, "LLAMA_CACHE": folder, "LLAMA_OFFLINE": "1"}
        command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", str(port), "--jinja"]
        command += [
            "--no-prefill-assistant",
            "--no-warmup",
            "-ngl",
            "0",
            "-t",
            "1",
            "-np",
            "1",
            "-n",
            "1",
        ]
        log = stack.enter_context(tempfile.TemporaryFile())
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-c", _KEEPER, folder, *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=variables,
        )
        stack.enter_context(keeper)  # leaving it closes the keeper's input, and waits
        deadline = time.monotonic() + _START_SECONDS
        while keeper.poll() is None and time.monotonic() < deadline:
            with suppress(StorageError):
                LlamaServer(f"127.0.0.1:{port}", key, 2).props("")
                break
            time.sleep(0.02)
        else:
            yield (
                _cause_in(log) if keeper.poll() is not None else f"no answer in {_START_SECONDS} s"
            )
            return
        yield LlamaServer(f"127.0.0.1:{port}", key, _WORK_SECONDS)


def _cause_in(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read(1 << 20).decode(errors="replace").strip().splitlines()
    errors = [line for line in lines if re.search(r"(?i)\berror\b", line)]
    return re.sub(
        r"^[\d.]+ [A-Z] ", "", (errors[:1] + lines[-1:] + ["it ended without a word"])[0]
    )[:300]


def _write_model(path: Path, template: str, for_tools: str, tokens: list[str]) -> None:
    import gguf
    import numpy as np

    special, width = list(dict.fromkeys([*tokens, "<unk>"])), 8
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*special, *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([gguf.TokenType.CONTROL] * len(special) + [gguf.TokenType.BYTE] * 256)
    writer.add_bos_token_id(special.index(tokens[0]))
    writer.add_eos_token_id(special.index(tokens[1]))
    writer.add_unk_token_id(special.index("<unk>"))
    writer.add_add_bos_token(False)  # or it would take the template's own off the prompt
    writer.add_string(gguf.Keys.Tokenizer.CHAT_TEMPLATE, template)
    if for_tools != template:
        writer.add_string(gguf.Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use"), for_tools)
    shapes = {"token_embd": (len(special) + 256, width), "output_norm": (width,)}
    shapes |= {f"blk.0.{name}_norm": (width,) for name in ("attn", "ffn")}
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_down", "ffn_up")
    for name, shape in (shapes | {f"blk.0.{name}": (width, width) for name in squares}).items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
