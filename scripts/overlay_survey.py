"""Give every template in a folder an overlay, and put generated requests to it in real engines.

Without a folder, it takes the templates in the `trl` wheel that are not for training. The requests
and their judge are in `tests/support/traffic.py`, and share no code with the rules.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from scripts.sample_model import stock_path
from sharp_gguf import RefusedError, TemplateOptions, check, export
from tests.support import engines, traffic
from tests.support.programs import llama_tool

_MARK = re.compile(r"[A-Z][a-z]+-(?:one|two|three)")
Render = Callable[[Any], str | None]
Counts = Counter[tuple[str, str]]
"""By engine and by what was counted."""


def vendors() -> list[Path]:
    folder = stock_path("qwen3").parent
    return sorted(path for path in folder.glob("*.jinja") if "training" not in path.stem)


def survey(path: Path, count: int, seed: str = "survey", verdicts: bool = False) -> Counts:
    """With `verdicts`, it also sets `check --runtime llama.cpp` beside the real server."""
    try:
        mended = export(template=TemplateOptions(source=path, overlay=True, terse=False)).text
    except RefusedError:
        return Counter([("both", "refused")])
    bare, counts = path.read_text("utf-8"), Counts()
    for engine, start in (
        ("transformers", lambda text: nullcontext(engines.as_transformers(text))),
        ("llama-server", engines.as_llama_server),
    ):
        requests = traffic.requests(f"{seed} {path.stem}", count, engine == "llama-server")
        with start(bare) as before, start(mended) as after:
            judge = traffic.Judge(before, engines.as_transformers(bare))
            found = _judged(judge, requests, before, after)
            if verdicts and found and engine == "llama-server":
                found += _verdicts(judge, path, requests, before)
        counts.update({(engine, what): number for what, number in found.items()})
    old, new = (
        engines.parser_in_llama_server(text, traffic.PLAIN_TOOLS) for text in (bare, mended)
    )
    if old and counts["llama-server", "templates"]:
        counts["llama-server", f"parser: {'kept' if old == new else 'changed'}"] = 1
    return counts


def _judged(judge: Any, requests: Iterable[Any], before: Render, after: Render) -> Counter[str]:
    counts = Counter[str]()
    if judge.takes_part:
        counts["templates"] = 1
        for request in requests:
            old, new = before(request), after(request)
            counts.update(["requests", f"bare: {judge.verdict(request, old)}"])
            counts[f"mended: {judge.verdict(request, new)}"] += 1
            counts["harmed"] += judge.is_harmed(request, old, new)
    return counts


def _verdicts(judge: Any, path: Path, requests: list[Any], served: Render) -> Counter[str]:
    """A finding is reproduced if the server raises, or prints the same marks in the same order."""
    counts = Counter[str]()
    for way, options in (
        ("--runtime", {"runtime": "llama.cpp"}),
        ("--llama-server", {"llama_server": llama_tool("llama-server")}),
    ):
        report = check(path, requests=requests, **options)
        own, *rows = (row for row in report.findings if row.id == "request" or not row.passed)
        failed = {mismatch.probe for mismatch in own.mismatches}
        for number, request in enumerate(requests, 1):
            is_whole = judge.verdict(request, served(request)) == "whole"
            agrees = is_whole != (f"request {number}" in failed)
            counts[f"verdicts with {way}: {'agree' if agrees else 'differ'}"] += 1
        for first in (row.mismatches[0] for row in rows if row.mismatches[0].request):
            prompt = served(first.request)
            is_met = (
                first.actual.startswith("(error")
                if prompt is None
                else _MARK.findall(prompt) == _MARK.findall(first.actual)
            )
            counts[f"findings with {way}: {'reproduced' if is_met else 'not reproduced'}"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--requests", type=int, default=50, help="for each template and engine")
    parser.add_argument("--seed", default="survey")
    parser.add_argument("--verdicts", action="store_true", help="judge `check` as well")
    given = parser.parse_args()
    paths = sorted(given.folder.glob("*.jinja")) if given.folder else vendors()
    work = partial(survey, count=given.requests, seed=given.seed, verdicts=given.verdicts)
    with ProcessPoolExecutor() as pool:
        results = dict(zip(paths, pool.map(work, paths), strict=True))
    for key, total in sorted(sum(results.values(), Counts()).items()):
        names = [f"{path.stem} {own[key]}" for path, own in results.items() if own[key]]
        is_good = re.search("^bare|^requests|^templates|: (whole|kept|agree|reproduced)", key[1])
        print(f"{key[0]}, {key[1]}: {total}", "" if is_good else f"({', '.join(names)})")
