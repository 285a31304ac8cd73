"""Starting a user's `llama-server` on a model of zeros, so that it never outlives our process."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from sharp_gguf.errors import StorageError
from sharp_gguf.servers.llama_server import LlamaServer

_START_SECONDS = 30
_WORK_SECONDS = 600
_MAX_LOG_BYTES = 1 << 20
_MAX_CAUSE_CHARS = 300
_OPTIONS = "--jinja --no-prefill-assistant --no-warmup -ngl 0 -t 1 -np 1 -n 1"
"""The server renders as asked, takes one thread and no GPU, and answers with one token."""
_KEEPER = """
import os, shutil, signal, subprocess, sys, threading
# Ctrl-C and the like reach this script too, which must live on to clean up. A handler that does
# nothing is used because the server would inherit SIG_IGN.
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
"""This script takes a temporary folder and the server's command line, and runs the server.

When its input closes, it ends the server and removes the folder. That input closes with our
process, even if that is killed.
"""


class StubModel(NamedTuple):
    """All that a model of zeros takes from the real one."""

    template: str
    tool_template: str
    bos_token: str
    eos_token: str


class FailedStart(NamedTuple):
    """The outcome of a server that has ended, or has not answered in time."""

    cause: str


@contextmanager
def started(program: str, model: StubModel) -> Iterator[LlamaServer | FailedStart]:
    """Run `program` on loopback, with a key of its own, for as long as the block lasts."""
    port = _free_port()
    address = f"127.0.0.1:{port}"
    api_key = secrets.token_hex(16)
    with ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix="sharp-gguf-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        model_path = Path(folder, "stub.gguf")
        _write_model(model_path, model)
        command = [program, "-m", str(model_path), "--host", "127.0.0.1", "--port", str(port)]
        log = stack.enter_context(tempfile.TemporaryFile())
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-c", _KEEPER, folder, *command, *_OPTIONS.split()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=_environment(api_key, folder),
        )
        stack.enter_context(keeper)  # leaving it closes the keeper's input, and waits
        if _comes_up(keeper, address, api_key):
            yield LlamaServer(address, api_key, _WORK_SECONDS)
        elif keeper.poll() is None:
            yield FailedStart(f"no answer in {_START_SECONDS} s")
        else:
            yield FailedStart(_cause_in(log))


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _environment(api_key: str, folder: str) -> dict[str, str]:
    """Return our environment without the user's settings for llama.cpp, and with our own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return kept | {"LLAMA_API_KEY": api_key, "LLAMA_CACHE": folder, "LLAMA_OFFLINE": "1"}


def _comes_up(keeper: subprocess.Popen[bytes], address: str, api_key: str) -> bool:
    """Wait until the server answers, ends or has had its time, and tell whether it answers."""
    deadline = time.monotonic() + _START_SECONDS
    while keeper.poll() is None and time.monotonic() < deadline:
        with suppress(StorageError):
            # Any answer will do. Only a router, which has many models, needs the file's name.
            LlamaServer(address, api_key, timeout_seconds=2).props(file_name="")
            return True
        time.sleep(0.02)
    return False


def _cause_in(log: IO[bytes]) -> str:
    """Return the first error in the log of a server that has ended, or else its last line."""
    log.seek(0)
    lines = log.read(_MAX_LOG_BYTES).decode(errors="replace").strip().splitlines()
    if not lines:
        return "it ended without any message"
    errors = [line for line in lines if re.search(r"(?i)\berror\b", line)]
    line = errors[0] if errors else lines[-1]
    without_time_and_level = re.sub(r"^[\d.]+ [A-Z] ", "", line)
    return without_time_and_level[:_MAX_CAUSE_CHARS]


def _write_model(path: Path, model: StubModel) -> None:
    """Write a tiny GGUF of one layer, whose vocabulary is the special tokens and the 256 bytes."""
    import gguf
    import numpy as np

    width = 8
    special_tokens = list(dict.fromkeys([model.bos_token, model.eos_token, "<unk>"]))
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    token_types = [gguf.TokenType.CONTROL] * len(special_tokens)
    token_types += [gguf.TokenType.BYTE] * len(byte_tokens)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)

    writer.add_tokenizer_model("llama")
    writer.add_token_list(special_tokens + byte_tokens)
    writer.add_token_types(token_types)
    writer.add_bos_token_id(special_tokens.index(model.bos_token))
    writer.add_eos_token_id(special_tokens.index(model.eos_token))
    writer.add_unk_token_id(special_tokens.index("<unk>"))
    # A server that adds BOS itself removes the BOS that the template prints from the prompt.
    writer.add_add_bos_token(value=False)
    writer.add_string(gguf.Keys.Tokenizer.CHAT_TEMPLATE, model.template)
    if model.tool_template != model.template:
        key = gguf.Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use")
        writer.add_string(key, model.tool_template)

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (len(token_types), width)}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        shapes[name] = (width,)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_down", "ffn_up"):
        shapes[f"blk.0.{name}"] = (width, width)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
