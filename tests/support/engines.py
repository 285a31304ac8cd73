"""The real template engines."""

import json
import shutil
import subprocess
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import minijinja
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

from scripts.sample_model import Special, make_model
from sharp_gguf.families.family import Switches
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.jinja.conversations import COMMON
from tests.support.programs import TOOLS, missing


def sharp(profile="think", terse=True, prompt=None):
    return build(Switches(profile, terse, prompt, compact=True))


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
