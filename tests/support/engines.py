"""The real template engines."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import minijinja
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

from scripts.sample_model import Special, make_model
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.families.family import TemplateSwitches
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.jinja.sandbox import Program
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.openai_requests import request_in
from sharp_gguf.runtimes.rendering import Imitation
from tests.support.programs import BUILDS, TOOLS, llama_server, missing, runtimes_python
from tests.support.traffic import PLAIN_TOOLS


def sharp(profile="think", terse=True, prompt=None, keep_cache=False):
    return build(TemplateSwitches(profile, terse, prompt, compact=True, keep_cache=keep_cache))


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
    environment.add_function("strftime_now", datetime.now().strftime)
    return [environment.render_str(text, **one) for one in json.loads(json.dumps(contexts))]


def in_older_javascript(text, contexts):
    """In `@huggingface/jinja` 0.5.10, which transformers.js allows."""
    return in_javascript(text, contexts, "jinja-0.5.10")


def in_javascript(text, contexts, package_name="@huggingface/jinja"):
    jobs = {"text": text, "contexts": contexts}
    package = TOOLS / "node_modules" / package_name
    if not (shutil.which("node") and package.exists()):
        missing(f"node or {package_name} is not installed")
    command = ["node", str(Path(__file__).with_name("render.mjs")), str(package.resolve())]
    done = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def runnable(model, path):
    """A planted model's template and tokens, with weights that `llama-server` runs."""
    special = Special(model.tokens(), model.bos, model.eos or model.closer)
    return make_model(path, model.text, special=special, architecture="llama")


def as_transformers(text, **kwargs):
    """A function from a request to its prompt, or to None if the template raises."""
    tokens = {"bos_token": "<bos>", "eos_token": "</s>", "add_generation_prompt": True}

    def render(request):
        given = {"messages": request["messages"], "tools": request.get("tools"), "documents": None}
        with suppress(Exception):
            return in_transformers(
                text, tokens | given | kwargs | request.get("chat_template_kwargs", {})
            )

    return render


@contextmanager
def as_llama_server(text, build=BUILDS[0], **kwargs):
    """The same in a real server, which the function has as `server`."""

    def render(request):
        request = with_text_arguments(request)
        request["chat_template_kwargs"] = kwargs | request.get("chat_template_kwargs", {})
        with suppress(ConnectionError):
            prompt = render.server.ask("/apply-template", request)["prompt"]
            return without_the_time(prompt)

    special = Special({"<bos>": 3, "</s>": 3}, "<bos>", "</s>")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        model = make_model(Path(folder, "m.gguf"), text, special=special, architecture="llama")
        try:
            render.server = stack.enter_context(
                llama_server(model, "--no-prefill-assistant", "-lv", "3", build=build)
            )
        except AssertionError:  # it does not start with this template
            yield lambda _: None
        else:
            yield render


def parser_in_llama_server(text, request, build=BUILDS[0]):
    """What it finds that the template can take, and the parser that it logs, if it starts."""
    with tempfile.TemporaryDirectory() as folder, suppress(AssertionError, ConnectionError):
        model = make_model(Path(folder, "m.gguf"), text, architecture="llama")
        with llama_server(model, build=build) as server:
            server.ask("/apply-template", request)
            capabilities = server.ask("/props")["chat_template_caps"]
            server.send("/v1/chat/completions", {"messages": None})  # which logs an error
            log = server.wait_for("got exception")
        found = re.findall(
            r"specialized template.*|(?s:generated parser:.*?generation prompt)", log
        )
        return capabilities, found[-1:]


OFFLINE = dict.fromkeys(["VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"], "1")
OFFLINE["PYTHONDONTWRITEBYTECODE"] = ""  # their packages are installed without it, and are large


@cache
def _runtimes():
    variables = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    child = subprocess.Popen(
        [runtimes_python(), "-P", Path(__file__).with_name("in_runtimes.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=(log := tempfile.TemporaryFile()),  # noqa: SIM115
        env=os.environ | OFFLINE | variables,
    )
    return child, log


def ask_runtimes(way, text, request=None):
    """One process serves every test, since vLLM takes long to load. It ends with its input."""
    child, log = _runtimes()
    child.stdin.write(json.dumps([way, text, request]).encode() + b"\n")
    child.stdin.flush()
    line = child.stdout.readline()
    assert line, (log.seek(0), log.read()[-3000:].decode())
    return json.loads(line)


def with_text_arguments(request):
    """As clients send them to a server."""
    request = json.loads(json.dumps(request))
    for made in (made for one in request["messages"] for made in one.get("tool_calls") or ()):
        if not isinstance(arguments := made["function"]["arguments"], str):
            made["function"]["arguments"] = json.dumps(arguments)
    return request


def with_decoded_arguments(request):
    """As transformers wants them."""
    request = json.loads(json.dumps(request))
    for made in (made for turn in request["messages"] for made in turn.get("tool_calls") or ()):
        if isinstance(arguments := made["function"]["arguments"], str):
            made["function"]["arguments"] = json.loads(arguments)
    return request


def without_the_time(prompt):
    return prompt and re.sub(r"\d\d:\d\d:\d\d|(?<=\d )\d\d:\d\d", "(time)", prompt)


def as_runtime(name, text):
    """A function from a request to its prompt in the real package, or to None if that raises."""

    def render(request):
        sent = request if name == "transformers" else with_text_arguments(request)
        return without_the_time(ask_runtimes(name, text, sent)["value"])

    return render


REAL = ("transformers", "mlx-lm", "vllm", *(f"llama.cpp {build}" for build in BUILDS))


def real(name, text):
    """A context that gives a function from a request to its prompt, in one of `REAL`."""
    runtime, _, build = name.partition(" ")
    return as_llama_server(text, int(build)) if build else nullcontext(as_runtime(runtime, text))


def choices_of(name, text):
    """What one of `REAL` decides from a template alone, but for the overlay's own variables."""
    runtime, _, build = name.partition(" ")
    if build:
        return parser_in_llama_server(text, PLAIN_TOOLS, int(build))
    found = ask_runtimes("choices", text)["value"] or {"kwargs": []}
    found["kwargs"] = sorted(
        {*found["kwargs"]}
        - {
            "datetime",
            "documents",
            "eos_token",
            "eot_token",
            "tojson",
            "tools",
            "terse",
            "sharp_unset",
            "sharp_jump",
            "raise_exception",
        }
    )
    return {"transformers": None, "mlx-lm": [found.get("parser")], "vllm": found}[runtime]


def imitated(name, text):
    """The product's imitation of one of `REAL`, for the same model."""
    (runtime,) = (
        one for one in RUNTIMES if f"{one.name} {one.engine.build}".removesuffix(" 0") == name
    )
    program = Program(text)
    imitation = Imitation(runtime, program, program, {"bos_token": "<bos>", "eos_token": "</s>"})

    def render(request):
        chat = runtime.receive(request_in(request, {}))
        prompt = next(imitation.render_all([chat], datetime.now().isoformat())).text
        return without_the_time(
            (prompt and runtime.strips_bos and prompt.removeprefix("<bos>")) or prompt
        )

    return render


def in_node_llama_cpp(models):
    """For each GGUF: the wrapper that the package chooses, and all that it learns for that."""
    package = TOOLS / "node_modules" / "node-llama-cpp"
    if not (shutil.which("node") and package.exists()):
        missing("node or node-llama-cpp is not installed")
    script = Path(__file__).with_name("wrapper.mjs")
    done = subprocess.run(["node", script, package.resolve(), *models], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])
