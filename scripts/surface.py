"""Print all that a program can rely on: names, fields, signatures, flags, exit codes and JSON keys.

Run it on a release's checkout, and keep the output as `tests/releases/VERSION.json`.
"""

import contextlib
import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import sharp_gguf
from scripts.sample_model import make_model, stock_path

LINES = (
    *("inspect lfm.gguf", "inspect lfm.gguf --metadata", "inspect lfm.gguf --diff qwen.gguf"),
    *("inspect absent.gguf", "check lfm.gguf", "check qwen.gguf", "check qwen.gguf --strict"),
    *("check qwen.gguf --request late.json", "check qwen.gguf --ignore nothing"),
    *("render qwen.gguf hi.json", "render qwen.gguf late.json", "patch lfm.gguf"),
    *("patch lfm.gguf out.gguf --verify", "patch lfm.gguf out.gguf", "patch qwen.gguf q.gguf"),
    *("patch lfm.gguf --in-place --dry-run", "patch lfm.gguf --in-place", "restore lfm.gguf"),
    *("batch lfm.gguf qwen.gguf --out-dir all", "patch qwen.gguf q.gguf --overlay"),
    *("fix qwen.gguf --dry-run", "fix lfm.gguf qwen.gguf", "fix qwen.gguf", "restore out.gguf"),
    *("set lfm.gguf general.author=me --in-place", "set lfm.gguf nothing=1 --in-place"),
    *("inspect --installed", "check --installed", "fix --installed", "restore --installed"),
)
"""They are run in this order, each with --json."""
_OPEN_MAPPINGS = ("metadata", "defaults", "pins", "unmended", "skipped", "request")


def python_surface() -> dict[str, dict[str, Any]]:
    return {name: _described(getattr(sharp_gguf, name)) for name in sharp_gguf.__all__}


def _described(value: Any) -> dict[str, Any]:
    parameters = inspect.signature(value).parameters.values()
    keywords: dict[str, str | None] = {}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords |= dict.fromkeys(typing.get_args(parameter.annotation)[0].__annotations__)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            keywords[parameter.name] = _default_of(parameter)
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    is_class = inspect.isclass(value)
    return {
        "positional": [p.name for p in parameters if p.kind < inspect.Parameter.KEYWORD_ONLY],
        "keywords": keywords,
        "fields": [field.name for field in fields],
        "attributes": [name for name in dir(value) if is_class and name[0] != "_"],
        "bases": [base.__name__ for base in value.__mro__] if is_class else [],
    }


def _default_of(parameter: inspect.Parameter) -> str:
    return "required" if parameter.default is parameter.empty else repr(parameter.default)


def _run(folder: str, *words: str) -> subprocess.CompletedProcess[str]:
    package = str(Path(sharp_gguf.__file__).parents[1])
    variables = {"HOME": folder, "OLLAMA_MODELS": folder, "PYTHONPATH": package}
    return subprocess.run(
        [sys.executable, "-m", "sharp_gguf", *words],
        cwd=folder,
        env={"PATH": os.defpath, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def flags() -> dict[str, list[str]]:
    def listed(*words: str) -> str:
        return _run(tempfile.gettempdir(), *words, "--help").stdout

    commands = re.findall(r"(?m)^  (\w+)  ", listed().partition("Commands:")[2])
    helps = {name: listed(*name.split()).partition("Options:")[2] for name in ["", *commands]}
    spelt = {
        name: re.findall(r"(?m)^  (-\S+(?:,? /? ?-\S+)*)", text) for name, text in helps.items()
    }
    return {name: re.findall(r"-[\w-]+", " ".join(found)) for name, found in spelt.items()}


def runs(lines: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Each line's exit code and JSON keys. A line that this release does not know is left out."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, template in (("lfm", "lfm2_2_5_v3"), ("qwen", "qwen3_5_think")):
            text, architecture = stock_path(template).read_text("utf-8"), f"{name}2"
            make_model(Path(folder, f"{name}.gguf"), text, architecture=architecture)
        question = {"role": "user", "content": "Hi"}
        Path(folder, "hi.json").write_text(json.dumps([question]))
        Path(folder, "late.json").write_text(json.dumps([question, question | {"role": "system"}]))
        for line in lines:
            done = _run(folder, *line.split(), "--json")
            with contextlib.suppress(ValueError):
                keys = sorted(set(_keys_in(json.loads(done.stdout), "")))
                found[line] = {"code": done.returncode, "keys": keys}
    return found


def _keys_in(value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item, path)
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _OPEN_MAPPINGS:
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys_in(inner, f"{path}.{key}")


if __name__ == "__main__":
    print(json.dumps({"python": python_surface(), "flags": flags(), "runs": runs(LINES)}, indent=1))
