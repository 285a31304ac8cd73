"""Which of the planted faults each checker finds, and what it says of the sound models."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from scripts.benchmark.timing import BIN, DOCTOR
from sharp_gguf import check
from tests.support.planted import planted, vendors


class Said(NamedTuple):
    """A checker's errors and warnings, in whatever form it tells them apart."""

    findings: Counter[str]
    has_error: bool


def _ours(model: Path, _template: Path) -> Said:
    """One of the faults is met by transformers alone."""
    reports = check(model), check(model, runtime="transformers")
    failed = {finding.id for report in reports for finding in report.findings if not finding.passed}
    return Said(Counter(failed), not reports[0].passed)


def _ggufdoctor(model: Path, _template: Path) -> Said:
    report = model.with_suffix(".json")
    done = subprocess.run([DOCTOR, model, "--json", report], capture_output=True)
    found = (
        finding
        for finding in json.loads(report.read_bytes())["findings"]
        if finding["severity"] != "info"
    )
    return Said(
        Counter(f"{finding['id']} {finding['message']}" for finding in found), bool(done.returncode)
    )


def _chatlint(_model: Path, template: Path) -> Said:
    command = [str(BIN / "chatlint"), "check", "--show", "9999", str(template)]
    done = subprocess.run(command, capture_output=True, text=True)
    return Said(
        Counter(re.findall(r"(?m)^ +\[(?:error|warn\w*)\].*", done.stdout)), bool(done.returncode)
    )


CHECKERS: dict[str, Callable[[Path, Path], Said]] = {
    "sharp-gguf": _ours,
    "ggufdoctor": _ggufdoctor,
    "chatlint": _chatlint,
}


def scores(folder: Path) -> None:
    """A peer finds a fault if it gives any error or warning that the sound model does not get."""

    def ask(model: Any) -> dict[str, Said]:
        (template := folder / "planted.jinja").write_text(model.text, "utf-8")
        path = model.write(folder / "planted.gguf")
        return {name: checker(path, template) for name, checker in CHECKERS.items()}

    sound = {name: ask(model) for name, model in vendors().items()}
    totals: Counter[str] = Counter()
    found: Counter[tuple[str, str]] = Counter()
    for rule, vendor, model in planted():
        totals.update([rule, "**all**"])
        for checker, said in ask(model).items():
            new = said.findings - sound[vendor][checker].findings
            if rule in new if checker == "sharp-gguf" else new:
                found.update([(rule, checker), ("**all**", checker)])
    print(f"\n| fault | planted | {' | '.join(CHECKERS)} |\n|---|---|---|---|---|")
    for rule in sorted(totals, key=lambda rule: rule == "**all**"):
        counts = " | ".join(str(found[rule, checker]) for checker in CHECKERS)
        print(f"| {rule} | {totals[rule]} | {counts} |")
    failing = (str(sum(said[checker].has_error for said in sound.values())) for checker in CHECKERS)
    print(f"| vendors' own templates that exit with 1 | {len(sound)} | {' | '.join(failing)} |")
