"""The time of `check` and of `fix`, for one model and for all that are installed."""

import json
import shutil
from pathlib import Path
from typing import Any

from scripts.benchmark.timing import (
    SHARP,
    Workspace,
    at_home,
    copy_sparse,
    make,
    program,
    race,
    row,
    run,
    table,
    times,
)

TEMPLATES = (
    "qwen3_5_think",
    "qwen3",
    "qwen2_5",
    "llama3_2",
    "gemma3",
    "gemma4_v10",
    "gptoss",
    "mistral_v3",
    "phi4",
    "glm5",
)
QWEN_TOKENS = 152_000
LOG_BYTES = 100_000_000
LATE_SYSTEM = {"role": "system", "content": "Hurry."}
"""A message that most templates need a mend for, once the conversation has begun."""


def _model(path: Path, template: str) -> Path:
    return make(path, 0, "--stock", template, "--sparse", tokens=QWEN_TOKENS)


def agents_request(count: int, tools: int = 3) -> dict[str, Any]:
    """Make `count` messages as an agent would: a call, its result, an answer and a question."""
    fields = {
        "path": {"type": "string", "description": "Where it is."},
        "limit": {"type": "integer", "description": "How many lines."},
    }
    messages: list[Any] = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Go."},
    ]
    for number in range((count - 2) // 4):
        id_, function = f"call_{number:024}", {"name": "read0", "arguments": '{"path": "a"}'}
        messages += [
            {
                "role": "assistant",
                "tool_calls": [{"id": id_, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": id_, "content": "A line of a file.\n" * 10},
            {"role": "assistant", "content": "I have read it."},
            {"role": "user", "content": "Go on."},
        ]
    schema = {"type": "object", "properties": fields, "required": ["path"]}
    listed = (
        {"name": f"read{n}", "description": "Reads.", "parameters": schema} for n in range(tools)
    )
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in listed],
    }


def one_model(workspace: Workspace) -> None:
    """Time `check` and `fix` on a model with Qwen3.5's template, beside ggufdoctor."""
    from tests.support.programs import llama_tool

    quants = workspace.folder / "qwen"
    quants.mkdir()
    model = _model(quants / "model.gguf", TEMPLATES[0])
    # Without a PATH, `fix` finds no llama-server in which to prove its mends.
    dry_run = [*at_home(workspace.folder), SHARP, "fix", model, "--dry-run"]
    check = [SHARP, "check", model]
    doctor = [program("ggufdoctor"), model]
    peer, checked, fixed = race(2 * workspace.runs + 1, [doctor, check, dry_run], may_fail=True)
    table()
    row("`ggufdoctor`", peer)
    row("`check`", checked, f"{times(checked, peer)} `ggufdoctor`'s time")
    row("`fix --dry-run`", fixed, f"{times(fixed, peer)} `ggufdoctor`'s time")

    copy_sparse(model, 20)
    failing = agents_request(1000)
    failing["messages"].insert(702, LATE_SYSTEM)
    request = workspace.folder / "request.json"
    request.write_text(json.dumps(failing))
    log = _long_log(workspace.folder)
    variants = {
        "`check`, 20 quants": [SHARP, "check", quants],
        "`check --llama-server`": [*check, "--llama-server", llama_tool("llama-server")],
        "`check --request`, 1,000 messages": [*check, "--request", request],
        "`check --request`, a log of 100 MB": [*check, "--request", log],
    }
    for name, command in variants.items():
        (timing,) = race(1, [command], may_fail=True)
        row(name, timing, f"{times(timing, checked)} the time of `check`")
    log.unlink()
    shutil.rmtree(quants)


def _long_log(folder: Path) -> Path:
    """Write a real server's log of one failing request, repeated."""
    from tests.support.programs import llama_server

    small = make(folder / "small.gguf", 0, "--stock", TEMPLATES[0], tokens=512)
    failing = agents_request(10)
    failing["messages"].append(LATE_SYSTEM)
    with llama_server(small) as server:
        server.send("/v1/chat/completions", failing)
        entry = server.wait_for("response:").encode()
    log = folder / "long.log"
    with log.open("wb") as file:
        file.writelines([entry] * (LOG_BYTES // len(entry)))
    return log


def installed_models(workspace: Workspace) -> None:
    """Time one `check` and one `fix` of five quants each of ten models."""
    home = workspace.folder / "home"
    models = home / ".lmstudio" / "models"
    models.mkdir(parents=True)
    for template in TEMPLATES:
        copy_sparse(_model(models / f"{template}.gguf", template), 5)
    sharp = [*at_home(home), SHARP]
    table()
    row("`check --installed`, 50 models", run([*sharp, "check", "--installed"], may_fail=True))
    row("`fix --installed --split`", run([*sharp, "fix", "--installed", "--split", "--yes"]))
    shutil.rmtree(home)
