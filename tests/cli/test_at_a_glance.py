"""Reports are short, and start with what a user would notice."""

import re
import sys

import pytest

from sharp_gguf import fix
from tests.support.files import small_model
from tests.support.planted import Model
from tests.support.program import run
from tests.support.stock import stock


def lines_of(*words, code=0):
    ran = run(*words, code=code)
    lines = (ran.out + ran.err).splitlines()
    to_paste = "llama-server -hf|sharp-gguf |^ +(request|source): "
    assert all(len(line) <= 160 for line in lines if not re.search(to_paste, line))
    return lines


def test_one_model(here):
    path = Model(stock("qwen3_5_think"), "", "<|im_end|>").write(here / "m.gguf")
    lines = lines_of("check", path.name)
    assert len(lines) <= 24  # one screen, with the clients and the line of each error
    assert lines[:4] == [
        "m.gguf holds the vendor's template. "
        "In llama.cpp, chat works, but 2 of 6 clients get an HTTP error.",
        "  error     Claude Code, Codex",
        "  ok        OpenCode, pydantic-ai, OpenAI Agents SDK, LangChain",
        "",
    ]
    assert lines[4].startswith("warn  A system message in mid-chat ")
    assert lines[-1] == "To mend all 9: sharp-gguf fix m.gguf"
    assert sum("transformers" in line for line in lines) == 0
    assert [
        '"messages"' in "".join(said) for said in (lines, lines_of("check", path.name, "--verbose"))
    ] == [False, True]
    fix(path, small_model(here / "lfm.gguf"))
    assert [len(lines_of("check", name)) for name in ("m.gguf", "lfm.gguf")] == [5, 5]


def test_many_models_get_one_command(here):
    for name in ("think", "early", "qwen3"):
        small_model(here / f"models/{name}.gguf", name, "qwen3" if name == "qwen3" else "lfm2")
    lines = lines_of("check", "models", code=1)
    assert [line for line in lines if "sharp-gguf" in line] == [
        "  sharp-gguf batch models/early.gguf models/think.gguf --in-place",
        "  sharp-gguf fix models/qwen3.gguf",
    ]
    assert not any(word in line for line in lines for word in ("survives", "terse"))


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's default places")
def test_twelve_installed_models(home, repositories):
    for number in range(12):
        kind = [("think", "lfm2"), ("qwen3", "qwen3")][number % 2]
        if number < 7:
            small_model(repositories.publish(f"acme/m{number}-GGUF/m-Q4_K_M.gguf"), *kind)
            repositories.download(f"acme/m{number}-GGUF")
        else:
            small_model(home / f".lmstudio/models/acme/m{number}.gguf", *kind)
    checked, fixed = (
        lines_of("check", "--installed", code=1),
        lines_of("fix", "--installed", "--yes"),
    )
    assert (len(checked) <= 26, len(fixed) <= 30) == (True, True)
    assert fixed[-1] == "5 mended, 7 needs a flag"
    assert not any("snapshots" in line for line in (*checked, *fixed))
