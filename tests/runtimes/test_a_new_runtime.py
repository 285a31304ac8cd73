"""A made-up runtime is one file and one line, and every command then serves it."""

import ast
import json
import re
import shutil

from scripts.environment import ROOT
from sharp_gguf.jinja.chats import assistant, user
from tests.support.files import small_model
from tests.support.program import run

FINCH = """
from dataclasses import replace
from sharp_gguf.runtimes.runtime import Runtime

def hand_over(chat, traits):
    turns = [{**turn, "content": turn.get("content") or None} for turn in chat.messages]
    return replace(chat, messages=turns)

RUNTIMES = [Runtime("finch", formats=("gguf",), hand_over=hand_over)]
"""


def test_it_shows_up_in_check_render_fix_and_help(here, home):
    for name in ("sharp_gguf", "templates"):
        shutil.copytree(ROOT / name, here / name)  # the working folder comes first on the path
    (here / "sharp_gguf/runtimes/finch.py").write_text(FINCH)
    listing = here / "sharp_gguf/runtimes/known.py"
    listing.write_text(listing.read_text().replace('"vllm")', '"vllm", "finch")'))
    model = small_model(here / "m.gguf", "phi4", "phi3")
    (here / "r.json").write_text(json.dumps([user("a"), assistant(""), user("b")]))

    def findings():
        (report,) = run("check", model, "--json", code=None).files
        assert "finch" in [verdict["runtime"] for verdict in report["verdicts"] if verdict["loads"]]
        return {finding["id"] for finding in report["checks"] if "finch" in finding["runtimes"]}

    assert all("finch" in run(command, "--help").out for command in ("check", "render"))
    assert "null-content" in findings()
    run("render", model, "r.json", "--runtime", "finch", code=1)
    run("fix", model)
    assert "null-content" not in findings()
    assert "<|im_sep|>b" in run("render", model, "r.json", "--runtime", "finch").out


_NAMES_A_RUNTIME = re.compile(
    r"LLAMA_CPP|OTHER_HOSTS|REFERENCE|(NEWER_)?LLAMA_ENGINE|llama\.cpp|mlx-lm|other hosts"
    r"|(.*\.)?(llama_(cpp|log|parsers|refusals|requests|schemas|tokens|trials)|transformers|mlx_lm|vllm)"
)
_MAY_NAME_ONE = {
    "stores/installed.py": "it names the program whose cache holds a model",
    "stores/hub_cache/data_folder.py": "likewise",
    "checks/servers.py": "it compares our prompts with a running llama-server's",
    "checks/template.py": "a trial passes requests on unchanged, unless it is given a runtime",
    "commands/requests.py": "it reads llama-server's log",
    "commands/logged_requests.py": "likewise",
    "families/lfm25/guard.py": "the guard is about llama.cpp's choice of a parser",
    "planning/analysis.py": "an overlay has one set of mends for each of two engines",
    "planning/overlaying.py": "it writes those two sets",
}


def _imports_and_strings(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(alias.name for alias in node.names))
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_other_code_asks_a_runtime_what_it_does():
    """`jinja` holds the engines, and `servers` the clients for the runtimes' own programs."""
    package = ROOT / "sharp_gguf"
    naming = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if path.parent.name not in ("runtimes", "jinja", "servers")
        if any(map(_NAMES_A_RUNTIME.fullmatch, _imports_and_strings(path)))
    }
    assert sorted(naming - _MAY_NAME_ONE.keys()) == []
