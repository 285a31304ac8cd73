"""The captured clients in a real `llama-server`. Nothing here comes from the product's code."""

import json
import re

from scripts.environment import ROOT
from tests.support import traffic
from tests.support.engines import with_text_arguments
from tests.support.programs import llama_server

CAPTURED = ROOT / "sharp_gguf" / "checks" / "clients" / "requests.jsonl"
RECORDS = [json.loads(line) for line in CAPTURED.read_text("utf-8").splitlines()]
NAMES = ["Claude Code", "Codex", "OpenCode", "pydantic-ai", "OpenAI Agents SDK", "LangChain"]
BEST_FIRST = ["ok", "degraded", "error"]
_CHAT = "/v1/chat/completions"
_OF_THE_MODEL = re.compile("exceeds the available context|Failed to parse input at pos")
"""These errors come once the prompt is built: the model is tiny, and writes random bytes."""


def _with_the_judges_marks(body):
    """A schema's titles and defaults get none: few vendors print them, and no call needs them."""
    text = re.sub(r'"(title|default)": "mark\d+"', r'"\1": "word"', json.dumps(body))
    return json.loads(re.sub(r"mark(\d{3})", r"w0\1x", text))


def _as_chat(server, route, body):
    """Send the body to its own route, and return it as the server has converted it.

    None means that the server has answered with an error.
    """
    count = server.log.read_text(errors="replace").count("converted request: ")
    status, reply = server.send(route, body)
    if status != 200 and not _OF_THE_MODEL.search(str(reply)):
        return None
    if route == _CHAT:
        return body
    logged = server.wait_for("converted request: ", count + 1).rpartition("converted request: ")[2]
    return json.JSONDecoder().raw_decode(logged)[0]


def grades_in(build, model):
    """Return each client's result in that build of the server, by the client's name."""
    grades = dict.fromkeys(NAMES, "ok")
    with llama_server(model, "-c", 16, "-n", 1, build=build) as server:

        def render(request):
            status, reply = server.send("/apply-template", request)
            return reply["prompt"] if status == 200 else None

        judge = traffic.Judge(lambda request: render(with_text_arguments(request)))
        for record in RECORDS:
            chat = _as_chat(server, record["route"], _with_the_judges_marks(record["body"]))
            verdict = judge.verdict(chat, render(chat)) if chat else "raises"
            grade = "ok" if verdict == "whole" and judge.lists_tools else "degraded"
            grade = "error" if verdict == "raises" else grade
            name = record["client"]
            grades[name] = max(grades[name], grade, key=BEST_FIRST.index)
    return grades
