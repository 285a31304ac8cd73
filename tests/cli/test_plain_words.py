"""What the commands print by default needs none of our private words, and shows no mark."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sharp_gguf.cli.app import COMMANDS, _app
from tests.support.files import CASES, small_model
from tests.support.planted import FAULTS, vendors
from tests.support.stock import stock

PRIVATE_WORDS = re.compile(
    r"(?i)\b(whole|slots?|guards?|imitations?|beneath|baked|labels?|editions?)\b"
    r"|(?-i:\bother( ->| \(|;)|(->|  | is) other(  |\.|$))"
)
MARK = re.compile(r"\b[A-Z][a-z]+-(one|two|three|four|five|\d{5}|\dx)\b")
FIX = "fix m.gguf --no-llama-server"
REQUESTS = [
    "results-swapped.json",
    "schema-anyof-ref.json",
    "text-before-call-moved.json",
    "changing-system-text.json",
    "clients/codex.responses.json",
]


def assert_plain(*command_lines):
    """Run the commands in this process, which is much quicker, and read all that they print."""
    for command_line in command_lines:
        words = command_line.split()
        ran = CliRunner().invoke(_app(words[:1]), words, catch_exceptions=False)
        assert ran.output, command_line
        found = [line for line in ran.output.splitlines() if _is_private(line)]
        assert found == [], command_line


def _is_private(line):
    return PRIVATE_WORDS.search(line) or MARK.search(line)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert_plain(f"{command} --help")


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3_5_think", "qwen3_8", "gemma3", "gemma4_v10", "gptoss", "phi3"),
        *("glm5", "mistral_v2", "olmo3_instruct", "nemotron_3_nano", "smolvlm", "llama3_1"),
    ],
)
@pytest.mark.sampled(every=12)
def test_a_vendors_model_from_its_download_to_its_restore(here, name):
    small_model(here / "m.gguf", name, "llama")
    Path("t.jinja").write_text(stock(name), "utf-8")
    requests = " ".join(f"--request {shutil.copy(CASES / path, '.')}" for path in REQUESTS)
    assert_plain(
        *("inspect m.gguf", "check m.gguf", "check t.jinja", f"check m.gguf {requests}"),
        *("patch m.gguf --in-place", f"{FIX} --keep-cache --pin a=1 --default b=2"),
        *("inspect m.gguf", "inspect .", "check m.gguf", f"{FIX} --thinking off", "restore m.gguf"),
    )


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sampled(every=12)
def test_each_fault(here, fault):
    FAULTS[fault](vendors()["qwen3"]).write(here / "m.gguf")
    assert_plain("check m.gguf", FIX)


def test_the_main_job_and_its_mistakes(here):
    small_model(here / "m.gguf")
    small_model(here / "no-list.gguf", stock().replace("List of tools: [", "Tools: [").encode())
    shutil.copy(Path(__file__).parents[1] / "storage/data/v1/model.bin", "old.gguf")
    Path("qwen.jinja").write_text(stock("qwen3"), "utf-8")
    Path("token.txt").write_text("<|tool_list_start|>" + "long " * 999)
    Path("long.txt").write_text("long " * 999)
    assert_plain(
        *("check m.gguf", "patch m.gguf m-sharp.gguf --pin a=1", "inspect m-sharp.gguf"),
        *("inspect no-list.gguf", "check no-list.gguf", "inspect old.gguf", "check old.gguf"),
        *("inspect .", "check .", "batch . --in-place --dry-run"),
        "patch m.gguf o.gguf --template qwen.jinja",
        "patch m.gguf o.gguf --system token.txt",
        "patch m.gguf --in-place --dry-run --system long.txt",
        "patch m.gguf o.gguf --pin messages=1",
        "patch m.gguf o.gguf --pin a=1e999999",
        "patch m.gguf o.gguf --pin terse=true --no-terse",
        "patch m.gguf o.gguf --drop a-b",
    )
    edited = Path("m-sharp.gguf").read_bytes().replace(b"[no result]", b"[no answer]")
    Path("m.gguf").write_bytes(edited)
    assert_plain("inspect m.gguf", "check m.gguf", FIX, "patch m.gguf --in-place", "restore m.gguf")
