"""llama.cpp and Ollama, which the tests run for real."""

import atexit
import http.client
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from scripts.environment import ROOT

TOOLS = Path(os.environ.get("SHARP_GGUF_TOOLS", ROOT / ".tools"))


BUILDS = (9222, 11549)


def missing(what):
    """Skip for want of an engine, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("SHARP_GGUF_REQUIRE_ENGINES") else pytest.skip)(what)


def llama_tool(name):
    path = os.pathsep.join([str(TOOLS / "llama" / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing(f"{name} (llama.cpp) is not installed")


def runtimes_python():
    """The Python that has mlx-lm, vLLM and the newer llama.cpp."""
    path = TOOLS / "runtimes" / "bin" / "python"
    return path if path.exists() else missing("`python -m scripts.runtimes` has not been run")


@cache
def llama_build(build):
    """The `llama-server` program of one of `BUILDS`."""
    if build == BUILDS[0]:
        return llama_tool("llama-server")
    words = [runtimes_python(), "-P", Path(__file__).with_name("newer_llama_server.py")]
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    path = Path(folder, "llama-server")
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)
    return str(path)


def run_llama_tool(name, *arguments):
    command = [llama_tool(name), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LlamaServer:
    def __init__(self, port, log, pid=None):
        self.port, self.log, self.pid = port, log, pid
        self.url = f"http://127.0.0.1:{port}"

    def send(self, route, body=None):
        """The status, and the reply. A stream's reply is its text."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("POST" if body else "GET", route, body and json.dumps(body))
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        return response.status, json.loads(text) if text.startswith("{") else text

    def ask(self, route, body=None):
        status, reply = self.send(route, body)
        if status != 200:
            raise ConnectionError(reply)
        return reply

    def wait_for(self, words, count=1):
        """The log, once it holds them. The server writes it from another thread."""
        for _ in range(500):
            if (log := self.log.read_text(errors="replace")).count(words) >= count:
                break
            time.sleep(0.01)
        return log

    @contextmanager
    def nudged(self, model):
        """A router of build 9222 looks for its child's end once, when the child's output closes.

        That can be a moment too early, and it then waits for ever. An order to unload the model
        makes it look again, so one is sent whenever a child has ended unseen.
        """

        def watch():
            while not over.wait(0.05):
                with suppress(psutil.Error, ConnectionError):
                    children = psutil.Process(self.pid).children()
                    if any(child.status() == psutil.STATUS_ZOMBIE for child in children):
                        self.ask("/models/unload", {"model": model})

        over, watcher = threading.Event(), threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


def _end(child):
    """With its own children. A router that is only asked to stop can hang."""
    family = psutil.Process(child.pid).children(recursive=True) if child.poll() is None else []
    for one in (child, *family):
        with suppress(psutil.NoSuchProcess):
            one.kill()
    child.wait()


@contextmanager
def llama_server(model, *options, router=False, build=BUILDS[0], variables=None):
    """`router` also serves for a command that names its model in some other way."""
    port = free_port()
    log = model.with_name(f"server-{port}.log")
    command = [llama_build(build), "--host", "127.0.0.1", "--port", port]
    command += [] if router else ["-m", model]
    own_cache = os.environ | (
        {"LLAMA_CACHE": str(model.with_name("no-cache"))} if variables is None else variables
    )
    # Greedy, because a sampled byte that is no UTF-8 makes the server answer 500.
    command += ["-v", "-t", "1", "-np", "1", "--no-warmup", "--temp", "0", *options]
    with running(command, port, log, own_cache) as server:
        yield server


@contextmanager
def running(command, port, log, variables):
    with log.open("wb") as sink:
        child = subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, env=variables)
    try:
        server = LlamaServer(port, log, child.pid)
        for _ in range(2400):
            assert child.poll() is None, log.read_text(errors="replace")[-3000:]
            try:
                server.ask("/health")
                break
            except ConnectionError:
                time.sleep(0.05)
        yield server
    finally:
        _end(child)


@contextmanager
def ollama_server(folder):
    """A real Ollama with a home, a store and a port of its own. Yields its variables."""
    path = os.pathsep.join([str(TOOLS / "ollama" / "bin"), os.environ["PATH"]])
    program = shutil.which("ollama", path=path) or missing("ollama is not installed")
    port = free_port()
    own = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(folder / "models"),
        "PATH": path,
    }
    variables = os.environ | own | {"HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    with (folder / "ollama.log").open("wb") as sink:
        child = subprocess.Popen([program, "serve"], stdout=sink, stderr=sink, env=variables)
    try:
        for _ in range(600):
            with suppress(ConnectionError):
                LlamaServer(port, None).ask("/api/version")
                break
            time.sleep(0.05)
        yield own
    finally:
        _end(child)
