"""Time sharp-gguf beside its peers in one run, and print Markdown. Linux only.

It needs the `benchmark` extra and `trl` installed, Ollama for the upload, root for the XFS and
Btrfs rows, and 30 GB of free space for the row at the real size.
"""

import argparse
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from scripts.benchmark import patching
from scripts.benchmark.timing import make
from scripts.loop_disk import CannotMountError

GROUPS = (
    "peers",
    "start-up",
    "scale",
    "many",
    "clones",
    "real-size",
    "places",
    "relink",
    "check",
    "fix",
    "rendering",
    "faults",
)


def _late(name: str) -> ModuleType:
    """A large parent would show in its children's peak memory, so the largest groups come last."""
    return import_module(f"scripts.benchmark.{name}")


def _clones(model: Path, runs: int) -> None:
    for kind in ("xfs", "btrfs"):
        try:
            patching.cloning(model, kind, runs)
        except CannotMountError as error:
            print(f"| {kind} | | | not run: {error} |")


def _places(model: Path, runs: int) -> None:
    _late("places").installed(model, runs)
    _late("places").transfers(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2, help="tensor data in the model")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--dir", type=Path, help="where to work; by default the temporary folder")
    parser.add_argument("--earlier", type=Path, help="the sharp-gguf program of the last release")
    parser.add_argument("--only", choices=GROUPS, action="append", help="these groups of rows")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.dir) as name:
        folder, runs = Path(name), given.runs
        model = make(folder / "model.gguf", given.gib)
        groups: dict[str, Callable[[], None]] = {
            "peers": lambda: patching.against_peers(model, runs),
            "start-up": lambda: patching.against_the_last_release(model, given.earlier, runs),
            "scale": lambda: patching.at_scale(model, given.gib, runs),
            "many": lambda: patching.many_models(folder, runs),
            "clones": lambda: _clones(model, runs),
            "check": lambda: _late("checking").run_all(folder, runs),
            "fix": lambda: _late("checking").fixing(folder),
            "rendering": lambda: _late("checking").rendering(runs),
            "real-size": lambda: patching.at_real_size(folder),
            "places": lambda: _places(model, runs),
            "relink": lambda: _late("places").relinking(model, runs),
            "faults": lambda: _late("finding").scores(folder),
        }
        print("| command | time | peak memory | ratio |\n|---|---|---|---|")
        for group in given.only or GROUPS:
            if group != "start-up" or given.earlier:
                groups[group]()


if __name__ == "__main__":
    main()
