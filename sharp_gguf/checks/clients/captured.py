"""This module reads the requests that real clients sent, in which every text is replaced.

`scripts.clients` captures them.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.runtimes.openai_requests import Request, request_in

_PATH = Path(__file__).with_name("requests.jsonl")


class Client(NamedTuple):
    """This holds what one version of a client sent in a tool loop, after it, and in a long chat."""

    name: str
    version: str
    requests: tuple[Request, ...]


@cache
def captured_clients() -> tuple[Client, ...]:
    """Return the clients in the order in which reports list them."""
    requests: dict[tuple[str, str], list[Request]] = {}
    for line in _PATH.read_text("utf-8").splitlines():
        record = json.loads(line)
        request = request_in(record["body"], {}, record["route"])
        requests.setdefault((record["client"], record["version"]), []).append(request)
    return tuple(Client(name, version, tuple(sent)) for (name, version), sent in requests.items())
