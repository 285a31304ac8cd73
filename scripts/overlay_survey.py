"""Give every template in a folder an overlay, and put generated requests to it in real runtimes.

Without a folder, it takes the templates in the `trl` wheel that are not for training. The requests
and their judge are in `tests/support`, and share no code with the rules.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from scripts.law_survey import overlaid
from scripts.sample_model import stock_path
from sharp_gguf import TemplateOptions, check, export
from tests.support import caching, engines, traffic, well_formed
from tests.support.programs import BUILDS, llama_tool

_MARK = re.compile(r"[A-Z][a-z]+-(?:one|two|three)")
_A_LOOPS_TOKENS = 4000
Render = Callable[[Any], str | None]
Counts = Counter[tuple[str, str]]
"""By runtime and by what was counted."""


def vendors() -> list[Path]:
    """Return the vendors' templates in the `trl` wheel, without its variants for training."""
    folder = stock_path("qwen3").parent
    return sorted(path for path in folder.glob("*.jinja") if "training" not in path.stem)


def survey(
    path: Path,
    count: int,
    seed: str = "survey",
    verdicts: bool = False,
    runtimes: Iterable[str] = engines.REAL,
    overlays: Path | None = None,
) -> Counts:
    """With `verdicts`, it also sets `check --runtime llama.cpp` beside the real server."""
    mended = overlaid(path, overlays)
    if mended is None:
        return Counter([("all", "beyond mending")])
    bare, counts = path.read_text("utf-8"), Counts()
    for name in runtimes:
        requests = traffic.requests(f"{seed} {path.stem}", count, name != "transformers")
        with engines.real(name, bare) as before, engines.real(name, mended) as after:
            judge = traffic.Judge(before, engines.as_transformers(bare))
            found = _judged(judge, requests, {bare: before, mended: after}, name, path.stem)
            varied = well_formed.requests(f"{seed} {path.stem}", count // 3, name != "transformers")
            for request in varied if found else ():
                is_changed = well_formed.is_changed(judge, request, before(request), after(request))
                found[f"well formed: {'changed' if is_changed else 'kept'}"] += 1
            if verdicts and found and name == "llama.cpp 9222":
                found += _verdicts(judge, path, requests, before)
        if found and (old := engines.choices_of(name, bare)):
            found[
                f"choices: {'kept' if old == engines.choices_of(name, mended) else 'changed'}"
            ] = 1
        counts.update({(name, what): number for what, number in found.items()})
    return counts


def survey_cache(path: Path) -> Counts:
    """Count what a question after eight tool steps costs, with `--keep-cache` and without."""
    counts, bare = Counts(), path.read_text("utf-8")
    for build in BUILDS:
        if (before := caching.tokens_read(bare, build) or 0) > _A_LOOPS_TOKENS:
            kept = export(template=TemplateOptions(source=path, keep_cache=True)).text
            is_cured = 20 * (caching.tokens_read(kept, build) or before) <= before
            counts[f"llama.cpp {build}", f"cache: {'kept' if is_cured else 'still read again'}"] = 1
    return counts


def _judged(
    judge: Any, requests: list[Any], real: dict[str, Render], name: str, template: str
) -> Counter[str]:
    counts = Counter[str]()
    if judge.takes_part:
        counts["templates"] = 1
        imitations = [engines.imitated(name, text) for text in real]
        for request in requests:
            prompts = [render(request) for render in real.values()]
            old, new = prompts[0], prompts[-1]
            counts.update(["requests", f"bare: {judge.verdict(request, old)}"])
            counts[f"mended: {judge.verdict(request, new)}"] += 1
            if judge.verdict(request, new) != "whole":
                counts["left by the law"] += traffic.is_left_by_the_law(template, request)
            counts["harmed"] += judge.is_harmed(request, old, new)
            for ours, prompt in zip(imitations, prompts, strict=True):
                counts[f"imitation: {'same' if ours(request) == prompt else 'differs'}"] += 1
    return counts


def _verdicts(judge: Any, path: Path, requests: list[Any], served: Render) -> Counter[str]:
    """Count the findings that a real server reproduces.

    One is reproduced if the server raises, or prints the same marks in the same order.
    """
    counts = Counter[str]()

    def in_this_build(rows: Iterable[Any]) -> list[Any]:
        return [row for row in rows if row.builds in ((), (9222,))]

    for way, options in (
        ("--runtime", {"runtime": "llama.cpp"}),
        ("--llama-server", {"llama_server": llama_tool("llama-server")}),
    ):
        report = check(path, requests=requests, **options)
        own, *rows = (row for row in report.findings if row.id == "request" or not row.passed)
        failed = {mismatch.probe for mismatch in in_this_build(own.mismatches)}
        for number, request in enumerate(requests, 1):
            is_told = judge.lists_tools or "tools" not in request
            is_whole = is_told and judge.verdict(request, served(request)) == "whole"
            agrees = is_whole != (f"request {number}" in failed)
            counts[f"verdicts with {way}: {'agree' if agrees else 'differ'}"] += 1
        for first in (
            row.mismatches[0] for row in in_this_build(rows) if row.mismatches[0].request
        ):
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
    parser.add_argument("--requests", type=int, default=50, help="for each template and runtime")
    parser.add_argument("--seed", default="survey")
    parser.add_argument("--verdicts", action="store_true", help="judge `check` as well")
    parser.add_argument("--cache", action="store_true", help="survey `--keep-cache` instead")
    parser.add_argument("--every", type=int, default=1, help="take every Nth template")
    parser.add_argument("--runtime", action="append", choices=engines.REAL)
    parser.add_argument("--overlays", type=Path, help="a folder that keeps the mended templates")
    given = parser.parse_args()
    paths = sorted(given.folder.glob("*.jinja")) if given.folder else vendors()
    paths = paths[:: given.every]
    work = partial(
        survey,
        count=given.requests,
        seed=given.seed,
        verdicts=given.verdicts,
        runtimes=given.runtime or engines.REAL,
        overlays=given.overlays,
    )
    with ProcessPoolExecutor() as pool:
        results = dict(
            zip(paths, pool.map(survey_cache if given.cache else work, paths), strict=True)
        )
    for key, total in sorted(sum(results.values(), Counts()).items()):
        names = [f"{path.stem} {own[key]}" for path, own in results.items() if own[key]]
        is_good = re.search(
            "^bare|^requests|^templates|: (whole|kept|same|agree|reproduced)", key[1]
        )
        print(f"{key[0]}, {key[1]}: {total}", "" if is_good else f"({', '.join(names)})")
