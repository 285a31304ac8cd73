"""The time of `check`, of choosing the mends, of `fix`, and of a rendering under an overlay."""

import json
import shutil
import statistics
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from scripts.benchmark.timing import DOCTOR, SHARP, Command, make, race, row, run, times
from scripts.sample_model import stock_path

TEMPLATES = (
    *("qwen3_5_think", "qwen3", "qwen2_5", "llama3_2", "gemma3"),
    *("gemma4_v10", "gptoss", "mistral_v3", "phi4", "glm5"),
)
_LIMIT = {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "How many lines."}
_WITH_A_UNION = {"type": "object", "properties": {"limit": _LIMIT}}


def _model(path: Path, name: str = TEMPLATES[0]) -> Path:
    return make(path, 0, "--vocabulary", 152_000, "--stock", name, "--sparse")


def agents_request(count: int, tools: int = 3) -> dict[str, Any]:
    """As an agent sends it, with rounds of a call, its result, an answer and a question."""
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


def run_all(folder: Path, runs: int) -> None:
    from tests.support.programs import llama_tool

    (quants := folder / "qwen").mkdir()
    model = _model(quants / "0.gguf")
    for index in range(1, 20):
        run(["cp", "--sparse=always", model, quants / f"{index}.gguf"])
    failing = agents_request(1000)
    failing["messages"].insert(702, {"role": "system", "content": "Hurry."})
    (request := folder / "request.json").write_text(json.dumps(failing))
    commands: list[Command] = [
        [DOCTOR, model],
        [SHARP, "check", model],
        [SHARP, "check", quants],
        [SHARP, "check", model, "--request", request],
        [SHARP, "check", model, "--llama-server", llama_tool("llama-server")],
    ]
    peer, single, twenty, long, real = race(2 * runs, commands)
    row("`ggufdoctor`", peer)
    row("`check`", single, f"{times(single, peer)} `ggufdoctor`'s time")
    row("`check`, 20 quants", twenty, f"{times(twenty, single)} the time of one")
    row("`check --request`, 1,000 messages", long, f"{times(long, single)} the time of `check`")
    row("`check --llama-server`", real, f"{times(real, peer)} `ggufdoctor`'s time")
    _long_log(model)
    shutil.rmtree(quants)


def _long_log(model: Path) -> None:
    """A real server's log of one failing request, repeated."""
    from tests.support.programs import llama_server

    small = make(model.with_name("small.gguf"), 0, "--vocabulary", 512, "--stock", TEMPLATES[0])
    failing = agents_request(10)
    failing["messages"].append({"role": "system", "content": "Hurry."})
    with llama_server(small) as server:
        server.send("/v1/chat/completions", failing)
        data = server.wait_for("response:").encode()
    with (log := model.with_name("long.log")).open("wb") as file:
        file.writelines([data] * (10**9 // len(data)))
    row("`check --request`, a log of 1 GB", run([SHARP, "check", model, "--request", log]))
    log.unlink()


def fixing(folder: Path) -> None:
    (models := folder / "home" / ".lmstudio" / "models").mkdir(parents=True)
    for name in TEMPLATES:
        first = _model(models / f"{name}-0.gguf", name)
        for index in range(1, 5):
            run(["cp", "--sparse=always", first, models / f"{name}-{index}.gguf"])
    alone = ["env", "-i", f"HOME={folder}/home", f"OLLAMA_MODELS={folder}/none", SHARP]
    pair = sorted(models.glob(f"{TEMPLATES[0]}-*"))[:1]
    fixes = [[*alone, "fix", *pair, "--dry-run"], [*alone, "fix", "--installed", "--dry-run"]]
    peer, single, fifty = race(3, [[DOCTOR, *pair], *fixes])
    row("`fix --dry-run`", single, f"{times(single, peer)} `ggufdoctor`'s time")
    row(
        "`fix --installed --dry-run`, 50 models", fifty, f"{times(fifty, peer)} `ggufdoctor`'s time"
    )
    run([*alone, "fix", "--installed", "--yes", "--split"])
    checked, again = race(1, [[*alone, "check", "--installed"], [*alone, "fix", "--installed"]])
    row("`check --installed`, once they are mended", checked)
    row("`fix --installed` again", again, f"{times(again, checked)} that time")
    shutil.rmtree(folder / "home")


def rendering(runs: int) -> None:
    """`/apply-template` in a real server, under the overlay and without it."""
    from tests.support.engines import as_llama_server
    from tests.support.files import overlaid

    def milliseconds(render: Callable[[Any], Any], request: Any) -> float:
        began = time.perf_counter()
        if render(request) is None:
            raise SystemExit("the server refused the benchmark's request")
        return 1000 * (time.perf_counter() - began)

    hurry = {"role": "system", "content": "Hurry."}
    print("\n| template | 200 messages | 128 tools | 200, with a mend | 128, with a mend |")
    print("|---|---|---|---|---|")
    for name in ("qwen3_5_think", "qwen3", "gemma4_v10", "gptoss", "llama3_2"):
        bare, cells = stock_path(name).read_text("utf-8"), []
        with as_llama_server(bare) as before, as_llama_server(overlaid(name, terse=False)) as after:
            for needs_a_mend, shape in product((False, True), ((200, 3), (10, 128))):
                sent, plain = agents_request(*shape), agents_request(*shape)
                if needs_a_mend:  # which the bare template gets as it can take it
                    sent["messages"].append(hurry)
                    sent["tools"][0]["function"]["parameters"] = _WITH_A_UNION
                    plain["messages"].append(hurry | {"role": "user"})
                elif before(plain) != after(sent):
                    raise SystemExit(f"{name} mends the request that should need no mend")
                rounds = [
                    [milliseconds(before, plain), milliseconds(after, sent)]
                    for _ in range(3 * runs)
                ]
                less, more = (statistics.median(own) for own in zip(*rounds, strict=True))
                cells.append(f"{more:.0f} ms, {more / less:.2f}x")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    _rendering_with_text(milliseconds, runs)


def _rendering_with_text(milliseconds: Callable[[Any, Any], float], runs: int) -> None:
    """Time one long loop with text beside each call, which Gemma 4 prints after the result."""
    from tests.support.engines import as_llama_server
    from tests.support.files import overlaid

    request = agents_request(398)
    request["messages"][2:] = [
        {"content": "I will read it."} | message
        for message in request["messages"]
        if "tool_calls" in message or message["role"] == "tool"
    ]
    print("\n| template | 200 messages, with text beside each call |\n|---|---|")
    for name in ("gemma4", "gemma4_v10"):
        bare = stock_path(name).read_text("utf-8")
        with as_llama_server(bare) as before, as_llama_server(overlaid(name, terse=False)) as after:
            rounds = [
                [milliseconds(before, request), milliseconds(after, request)] for _ in range(runs)
            ]
        less, more = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"| `{name}` | {more:.0f} ms, {more / less:.2f}x |", flush=True)
