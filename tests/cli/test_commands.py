"""The command line: output, exit codes and JSON."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import sharp_gguf
from sharp_gguf.cli.app import COMMANDS
from tests.support.engines import sharp
from tests.support.files import GROWN, lfm, small_model, snapshot
from tests.support.program import COMMAND, run
from tests.support.stock import stock

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_the_main_job(model):
    assert "to embed Sharp: sharp-gguf patch model.gguf" in run("inspect", "model.gguf").out
    ran = run("patch", "model.gguf", "out.gguf", "--verify")
    assert ran.out.splitlines() == [
        "Patched model.gguf into out.gguf",
        "  template          stock (think) -> sharp (think, terse on)",
        "  llama.cpp parser  LFM2.5",
        "  verified          has `List of tools: [`, and none of LFM2's tool-list tokens",
        "  tensor data       read back, and identical",
        f"  tensor SHA-256    {hashlib.sha256(b'weights!' * 4).hexdigest()}",
        "  to use it         llama-server -m out.gguf",
    ]
    assert ran.err == ""
    (report,) = run("check", "out.gguf", "--stock", "model.gguf", "--json").files
    passed = {finding["id"]: finding["passed"] for finding in report["checks"]}
    assert passed.keys() >= {"no-drift", "guard", "wire-format", "terseness"}
    assert all(passed.values())


def test_in_place_twice_and_back(model, here):
    assert run("patch", "model.gguf", "--in-place").out.splitlines()[-2:] == [
        "  to use it         restart the server with model.gguf",
        "  to undo           sharp-gguf restore model.gguf",
    ]
    assert "Nothing was written" in run("patch", "model.gguf", "--in-place").out
    assert run("restore", "model.gguf*").out == (
        "Restored model.gguf\n  template          sharp (think, terse on) -> stock (think)\n"
    )
    assert snapshot(here) == {"model.gguf": bytes(lfm())}


def test_a_failed_check_shows_the_expected_and_the_actual_text(model):
    out = run("check", model, "--verbose", code=1, PYTHONUTF8="1").out
    assert "<|im_start|>«system»\\nBe kind." in out
    assert "<|im_start|>«developer»\\nBe kind." in out


def test_version_and_help():
    assert run("--version").out == f"sharp-gguf {sharp_gguf.__version__}\n"
    for command in COMMANDS:
        assert f"  sharp-gguf {command} " in run(command, "--help").out


def test_help_lists_the_everyday_options_first():
    groups = run("patch", "--help").out.split("\nOptions")[1:]
    everyday, *others = (re.findall(r"(?m)^  (?:-h, )?(--[\w-]+)", group) for group in groups)
    assert everyday[:4] == ["--in-place", "--terse", "--keep-cache", "--thinking"]
    assert max(map(len, [everyday, *others])) <= 8
    assert "--pad" in others[-1]


@pytest.mark.parametrize(
    "line",
    [
        "patch model.gguf",
        "patch model.gguf out.gguf --in-place",
        "patch model.gguf out.gguf --pin terse",
        "patch model.gguf out.gguf --default terse=False",
        "patch model.gguf out.gguf --profile best",
        "patch model.gguf out.gguf --quickly",
        "batch model.gguf",
        "batch model.gguf --in-place --jobs 0",
        "inspect model.gguf --raw --json",
        "inspect hf://acme",
    ],
)
def test_wrong_usage_exits_2(model, here, line):
    assert run(*line.split(), code=2).out.count("Patched") == 0
    assert list(snapshot(here)) == ["model.gguf"]


def test_an_error_gives_the_file_the_cause_the_state_and_the_next_step(model):
    ran = run("patch", "model.gguf", "model.gguf", "--json", code=1)
    assert ran.err.splitlines() == [
        "error: model.gguf: the output model.gguf is the same file as the input",
        "  Nothing was changed.",
        "  To patch the file itself, and be able to undo that, use --in-place.",
    ]
    assert "same file" in json.loads(ran.raw)["error"]


def test_a_dry_run_prints_the_plan_that_then_runs(model, here):
    offset = model.read_bytes().index(stock().encode())
    out = run("patch", model, "--in-place", "--dry-run").out
    assert f"at offset {offset}, tokenizer.chat_template: 5443 -> 5443 bytes" in out
    (planned,) = run("patch", model, "--in-place", "--dry-run", "--json").files
    assert list(snapshot(here)) == ["model.gguf"]
    (done,) = run("patch", model, "--in-place", "--json").files
    assert planned == done | {"status": "planned"}
    assert done["plan"]["write_bytes"] == 5443


def test_the_json_fields_that_programs_rely_on(model):
    """Fields may be added here, and never removed."""
    arguments = ["--in-place", "--no-terse", "--default", "keep_past_thinking=true", "--json"]
    (patched,) = run("patch", "model.gguf", *arguments).files
    raw = run("inspect", "model.gguf", "--raw").raw
    template = {"kind": "sharp", "profile": "think", "terse_default": False, "edition": 4}
    template |= {"sha256": hashlib.sha256(raw).hexdigest(), "bytes": len(raw)}
    template |= {"defaults": {"keep_past_thinking": True}, "pins": {}}
    template |= {"mends": None, "base_sha256": None, "keeps_cache": False, "outdated": False}
    common = {"path": "model.gguf", "template": template, "llama_cpp_parser": "LFM2.5"}
    common |= {"warnings": [], "error": None}

    result = common | {"status": "patched", "output": "model.gguf", "verified": False}
    assert patched.items() >= (result | {"reason": None}).items()
    assert patched["previous_template"]["kind"] == "stock"
    assert patched["plan"].keys() >= {"in_place", "undo_record", "write_bytes", "files"}

    (found,) = run("inspect", "model.gguf", "--json").files
    described = {"format": "gguf", "name": "Sample", "architecture": "lfm2moe", "quant": "Q4_K_M"}
    described |= {"size_bytes": model.stat().st_size, "shards": 1, "slot_bytes": 5443}
    described |= {"named_templates": [], "guard": {"passed": True, "problems": []}}
    described |= {"accessory": None, "undo_record": True, "differs_from_siblings": False}
    assert found.items() >= (common | described).items()
    assert "sharp-gguf check" in found["next_step"]

    (checked,) = run("check", "model.gguf", "--json").files
    assert checked.keys() >= {"path", "passed", "profile", "checks", "notes"}
    assert checked["checks"][0].keys() >= {"id", "title", "passed", "mismatches"}
    assert run("restore", "model.gguf", "--json").files[0]["status"] == "restored"
    assert run("batch", ".", "--in-place", "--json").files[0].keys() == patched.keys()


def test_exact_bytes_whatever_the_locale(model):
    wording = "[bold]語[/bold] " + GROWN.terse_prompt
    Path("wording.txt").write_bytes(b"\xef\xbb\xbf" + wording.encode() + b"\r\n \t\r\n\r\n  ")
    option = ["--terse-prompt", "wording.txt"]
    run("patch", model, "--in-place", *option)
    assert run("inspect", model, "--raw", **ASCII_LOCALE).raw == sharp(prompt=wording).encode()

    run("export", "-o", "sharp.jinja", *option)
    assert run("export", *option, **ASCII_LOCALE).raw == Path("sharp.jinja").read_bytes()
    assert "--force" in run("export", "-o", "sharp.jinja", code=1).err

    request = '\ufeff[{"role": "user",\r\n"content": "é\\r\\n"}]\r\n'.encode()
    ran = run("render", model, "-", "--set", "terse=false", stdin=request, **ASCII_LOCALE)
    assert ran.raw.decode() == (
        "<|startoftext|><|im_start|>user\né\r\n<|im_end|>\n<|im_start|>assistant\n<think>"
    )


def test_names_from_a_file_stay_text(here):
    name = "[red]a[/b]\x1b[2J\n語".encode() + b"\xff"
    lfm().having({"general.name": name}).write(here / "[bold]x.gguf")
    small_model(here / "y.gguf")
    assert "[red]a[/b]\\x1b[2J\\n語\ufffd" in run("inspect", "[bold]x.gguf", PYTHONUTF8="1").out
    assert "\\u8a9e" in run("inspect", "[bold]x.gguf", **ASCII_LOCALE).out
    assert "[bold]x.gguf" in run("inspect", ".").out


def test_inspect_shows_baked_kwargs_and_a_diff(model):
    run("patch", model, "out.gguf", "--pin", "preserve_thinking=true", "--default", "mood=so so")
    out = run("inspect", "out.gguf").out
    assert 'defaults          mood="so so"\n  pinned            preserve_thinking=true\n' in out
    assert "\n+{#- LFM2.5 Sharp" in run("inspect", model, "--diff", "out.gguf").out
    assert "identical" in run("inspect", model, "--diff", model).out


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("command", ["export", "inspect model.gguf", "inspect model.gguf --json"])
def test_output_to_a_full_disk(model, command):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*COMMAND, *command.split()], stdout=full, stderr=subprocess.PIPE, env=buffered
        )
    first, _advice = done.stderr.decode().splitlines()
    assert first == "error: the output could not be printed: No space left on device"
    assert done.returncode == 1


@pytest.mark.parametrize("depth", [101, 600, 900, 20_000])
def test_deeply_nested_json_gets_a_message(model, depth):
    deep = "[" * depth + "]" * depth
    assert "nested" in run("patch", model, "o", "--default", f"a={deep}", code=2).err
    calls = [{"function": {"name": "f", "arguments": deep}}]
    for message in (
        f'{{"role": "user", "content": {deep}}}',
        json.dumps({"role": "x", "tool_calls": calls}),
    ):
        assert "nested" in run("render", model, "-", stdin=f"[{message}]".encode(), code=1).err


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("render model.gguf - <&-", 1),
        ("export >&-", 1),
        ("inspect . --json >&-", 1),
        ("check model.gguf <&- >&- 2>&-", 1),
        ("batch . --in-place >&- 2>&-", 0),
    ],
)
def test_closed_streams(model, line, code):
    done = subprocess.run(f"{shlex.join(COMMAND)} {line}", shell=True, capture_output=True)
    assert done.returncode == code
    assert b"Traceback" not in done.stderr
    assert (b"closed" in done.stderr) == ("2>&-" not in line)


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_a_short_write_to_unbuffered_output_is_no_success(here):
    line = f"ulimit -f 2; PYTHONUNBUFFERED=1 {shlex.join(COMMAND)} export >cut.jinja"
    done = subprocess.run(line, shell=True, capture_output=True)
    assert (done.returncode, b"could not be printed" in done.stderr) == (1, True)


def test_render_as_json(model):
    request = b'{"messages": [{"role": "user", "content": "Hi"}], "terse": false}'
    answer = json.loads(run("render", model, "-", "--json", stdin=request).raw)
    assert answer["prompt"] == run("render", model, "-", stdin=request).out
    assert "`terse`" in answer["warnings"][0]


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="needs bash")
@pytest.mark.parametrize(
    "name", ["a b's $x`y`.gguf", "-v.gguf", "~.gguf", "a\nb\x1b.gguf", "[é]*.gguf"]
)
def test_a_suggested_command_can_be_pasted_whatever_the_name_holds(here, name):
    small_model(here / name)
    program = f'sharp-gguf() {{ {shlex.join(COMMAND)} "$@"; }}; '
    said = run("inspect", f"./{name}", PYTHONUTF8="1").out
    for label in ("to embed Sharp: ", "to undo           "):
        command = said.partition(label)[2].splitlines()[0]
        said = subprocess.check_output(["bash", "-c", program + command], text=True)
    assert (said.split()[0], snapshot(here)) == ("Restored", {name: bytes(lfm())})


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("re", "restore render"), ("patch --ov", "--overlay"), ("check --ignore lat", "late-system")],
)
def test_shell_completion(typed, offered):
    words = {"COMP_WORDS": f"sharp-gguf {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert run(_SHARP_GGUF_COMPLETE="complete_bash", **words).out.split() == offered.split()
    assert "--install-completion" in run("--help").out
