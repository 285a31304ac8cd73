"""The real template engines, and the programs that the tests need from outside Python."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import minijinja
import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

from scripts.environment import ROOT
from scripts.sample_model import Special, make_model
from sharp_gguf.families.family import Switches
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.jinja.conversations import COMMON

TOOLS = Path(os.environ.get("SHARP_GGUF_TOOLS", ROOT / ".tools"))


def sharp(profile="think", terse=True, prompt=None):
    return build(Switches(profile, terse, prompt, compact=True))


def missing(what):
    """Skip for want of an engine, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("SHARP_GGUF_REQUIRE_ENGINES") else pytest.skip)(what)


def llama_tool(name):
    path = os.pathsep.join([str(TOOLS / "llama" / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing(f"{name} (llama.cpp) is not installed")


def run_llama_tool(name, *arguments):
    command = [llama_tool(name), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout


def in_transformers(text, context):
    return _compile_jinja_template(text).render(context)


def outcomes(text, **kwargs):
    """The prompt for each of the common conversations, or None where the template raises."""

    def attempt(one):
        with suppress(TemplateError, TypeError):
            return in_transformers(text, one.context(**kwargs))

    return [attempt(one) for one in COMMON.values()]


def in_minijinja(text, contexts):
    """With the `tojson` that every chat host installs: the built-in one escapes HTML."""
    environment = minijinja.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.add_filter(
        "tojson", lambda value, **how: json.dumps(value, **{"ensure_ascii": False} | how)
    )
    return [environment.render_str(text, **one) for one in json.loads(json.dumps(contexts))]


def in_javascript(text, contexts):
    jobs = [(text, context) for context in contexts]
    package = TOOLS / "node_modules" / "@huggingface" / "jinja"
    if not (shutil.which("node") and package.exists()):
        missing("node or @huggingface/jinja is not installed")
    command = ["node", str(Path(__file__).with_name("render.mjs")), str(package.resolve())]
    done = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def runnable(model, path):
    """A planted model's template and tokens, with weights that `llama-server` runs."""
    special = Special(model.tokens(), model.bos, model.eos or model.closer)
    return make_model(path, model.text, special=special, architecture="llama")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LlamaServer:
    def __init__(self, port, log):
        self.port, self.log = port, log
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, route, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("POST" if body else "GET", route, body and json.dumps(body))
            response = connection.getresponse()
            reply = json.loads(response.read().decode(errors="replace"))
        finally:
            connection.close()
        if response.status != 200:
            raise ConnectionError(reply)
        return reply


@contextmanager
def llama_server(model, *options, router=False):
    port = free_port()
    log = model.with_name(f"server-{port}.log")
    command = [llama_tool("llama-server"), "--host", "127.0.0.1", "--port", port]
    command += [] if router else ["-m", model]
    own_cache = os.environ | {"LLAMA_CACHE": str(model.with_name("no-cache"))}
    command += ["-v", "-t", "1", "-np", "1", "--no-warmup", *options]
    with log.open("wb") as sink:
        child = subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, env=own_cache)
    try:
        server = LlamaServer(port, log)
        for _ in range(1200):
            assert child.poll() is None, log.read_text(errors="replace")[-3000:]
            try:
                server.ask("/health")
                break
            except ConnectionError:
                time.sleep(0.05)
        yield server
    finally:
        (child.terminate if router else child.kill)()  # a router has its own children to end
        child.wait()
