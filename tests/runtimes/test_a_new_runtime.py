"""A made-up runtime is one file and one line, and every command then serves it."""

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


def test_few_files_outside_the_runtimes_name_one():
    """By its value, its module or its name as a whole string."""
    naming = re.compile(
        r"""runtimes\.(llama_cpp|transformers|mlx_lm|vllm)\b|"(llama\.cpp|transformers|mlx-lm|vllm)["]"""
    )
    files = (path for path in (ROOT / "sharp_gguf").rglob("*.py") if path.parent.name != "runtimes")
    assert len([path for path in files if naming.search(path.read_text("utf-8"))]) <= 4
