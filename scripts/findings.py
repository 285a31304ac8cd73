"""Write the snapshot of what the rules find in the vendors' templates."""

import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from scripts.environment import ROOT
from sharp_gguf import check
from tests.support.stock import VENDORS, stock_path

SNAPSHOT = ROOT / "tests" / "checks" / "findings.json"


def findings_in(name: str) -> dict[str, dict[str, str]]:
    """By rule, with its severity and runtimes: each problem, and the probes that meet it."""
    found = {}
    for row in check(stock_path(name)).findings:
        probes = defaultdict(list)
        for mismatch in row.mismatches:
            probes[mismatch.problem or "another prompt"].append(mismatch.probe)
        if probes:
            title = f"{row.id}, {row.severity} in {' and '.join(row.runtimes)}"
            title += ", mendable" if row.mendable else ""
            found[title] = {problem: "; ".join(names) for problem, names in probes.items()}
    return found


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        snapshot = dict(zip(VENDORS, pool.map(findings_in, VENDORS), strict=True))
    SNAPSHOT.write_text(json.dumps(snapshot, indent=1) + "\n", newline="\n")
