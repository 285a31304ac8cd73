"""The time that a real `llama-server` takes to render a request, under an overlay and without."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from scripts.benchmark.checking import LATE_SYSTEM, agents_request
from scripts.benchmark.timing import Workspace, cells, table
from scripts.sample_model import stock_path
from tests.support.engines import as_llama_server
from tests.support.files import overlaid

TEMPLATES = ("qwen3_5_think", "qwen3", "gemma4_v10", "gptoss", "llama3_2")
GEMMA_4 = ("gemma4", "gemma4_v10")
_LIMIT = {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "How many lines."}
_WITH_A_UNION = {"type": "object", "properties": {"limit": _LIMIT}}

_Request = dict[str, Any]
_Render = Callable[[_Request], str | None]


class _Servers(NamedTuple):
    """Two running servers, with a vendor's template as it is and under our overlay."""

    bare: _Render
    mended: _Render

    def compare(self, for_bare: _Request, for_mended: _Request, runs: int) -> str:
        """Return a table's cell: the mended template's time, and its ratio to the bare one's."""
        bare_times, mended_times = [], []
        for _ in range(runs):
            bare_times.append(_milliseconds(self.bare, for_bare))
            mended_times.append(_milliseconds(self.mended, for_mended))
        mended = statistics.median(mended_times)
        return f"{mended:.0f} ms, {mended / statistics.median(bare_times):.2f}x"


def in_llama_server(workspace: Workspace) -> None:
    """Time `/apply-template` for long conversations and for many tools."""
    table("template", "200 messages", "128 tools", "200, with a mend", "128, with a mend")
    for name in TEMPLATES:
        with _serving(name) as servers:
            cells(f"`{name}`", *_usual_requests(servers, workspace.runs))

    table("template", "200 messages, with text beside each call")
    request = _with_text_beside_calls()
    for name in GEMMA_4:
        with _serving(name) as servers:
            cells(f"`{name}`", servers.compare(request, request, workspace.runs))


@contextmanager
def _serving(name: str) -> Iterator[_Servers]:
    bare_text, mended_text = stock_path(name).read_text("utf-8"), overlaid(name, terse=False)
    with as_llama_server(bare_text) as bare, as_llama_server(mended_text) as mended:
        yield _Servers(bare, mended)


def _usual_requests(servers: _Servers, runs: int) -> Iterator[str]:
    """Yield the cells for two requests that need no mend, and for two that do."""
    shapes = ((200, 3), (10, 128))
    for message_count, tool_count in shapes:
        plain = agents_request(message_count, tool_count)
        if servers.bare(plain) != servers.mended(plain):
            raise SystemExit("the overlay mends a request that should need no mend")
        yield servers.compare(plain, plain, runs)
    for message_count, tool_count in shapes:
        faulty = agents_request(message_count, tool_count)
        faulty["messages"].append(LATE_SYSTEM)
        faulty["tools"][0]["function"]["parameters"] = _WITH_A_UNION
        # The bare template gets the nearest request that it can take.
        plain = agents_request(message_count, tool_count)
        plain["messages"].append(LATE_SYSTEM | {"role": "user"})
        yield servers.compare(plain, faulty, runs)


def _with_text_beside_calls() -> _Request:
    """Make one long tool loop with text beside each call, which Gemma 4 prints after the result."""
    request = agents_request(398)
    request["messages"][2:] = [
        {"content": "I will read it."} | message
        for message in request["messages"]
        if "tool_calls" in message or message["role"] == "tool"
    ]
    return request


def _milliseconds(render: _Render, request: _Request) -> float:
    started = time.perf_counter()
    if render(request) is None:
        raise SystemExit("the server refused the benchmark's request")
    return 1000 * (time.perf_counter() - started)
