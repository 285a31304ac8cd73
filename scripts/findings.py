"""Write the snapshot of what the rules find in the vendors' templates."""

import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from scripts.environment import ROOT
from sharp_gguf.checks.judging import judge_both
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.sandbox import Shelf
from tests.support.stock import VENDORS, stock

SNAPSHOT = ROOT / "tests" / "checks" / "findings.json"


def findings_in(name: str) -> dict[str, dict[str, str]]:
    """By rule, with its severity and runtimes: each problem, and the probes that meet it."""
    found = {}
    for row in judge_both(Subject(Shelf(), stock(name))).findings:
        probes = defaultdict(list)
        for one in row.mismatches:
            probes[str(one.problem)].append(one.probe)
        if probes:
            title = f"{row.id}, {row.severity} in {' and '.join(row.runtimes)}"
            found[title] = {problem: "; ".join(names) for problem, names in probes.items()}
    return found


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        snapshot = dict(zip(VENDORS, pool.map(findings_in, VENDORS), strict=True))
    SNAPSHOT.write_text(json.dumps(snapshot, indent=1) + "\n", newline="\n")
