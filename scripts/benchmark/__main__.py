"""Time sharp-gguf beside its peers, and print the tables of docs/benchmarks.md. Linux only.

It needs the `benchmark` extra and `trl` installed, `llama-server`, Ollama for the upload, root for
the XFS and Btrfs rows, and 35 GB of free space for the rows at the real size.
"""

import argparse
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from scripts.benchmark.timing import Workspace


class Group(NamedTuple):
    """One section of the page, and the function that prints its tables."""

    heading: str
    module: str
    function: str


# A large parent shows in its children's peak memory. So a group's module is loaded only when its
# turn has come, and the groups that load the most are last.
GROUPS = {
    "patch": Group("Patching and inspecting", "patching", "beside_peers"),
    "real-size": Group("At the real size", "patching", "at_real_size"),
    "clones": Group("On XFS and Btrfs", "patching", "with_shared_data"),
    "set": Group("Setting a key", "patching", "setting_a_key"),
    "many": Group("Many models", "patching", "many_models"),
    "check": Group("Checking and mending", "checking", "one_model"),
    "installed": Group("Checking and mending all installed models", "checking", "installed_models"),
    "transfers": Group("Downloads and uploads", "stores", "transfers"),
    "relink": Group("Relinking", "stores", "relinking"),
    "rendering": Group("Rendering under an overlay", "rendering", "in_llama_server"),
    "faults": Group("Finding faults", "finding", "scores"),
}


def main() -> None:
    """Run the groups. How long each took goes to standard error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2, help="tensor data in the model")
    parser.add_argument("--runs", type=int, default=3, help="more runs give steadier figures")
    parser.add_argument("--dir", type=Path, help="where to work; by default the temporary folder")
    parser.add_argument("--only", choices=GROUPS, action="append", help="these groups of rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        workspace = Workspace(Path(folder), options.gib, options.runs)
        for name in options.only or GROUPS:
            group = GROUPS[name]
            started = time.monotonic()
            print(f"\n## {group.heading}", flush=True)
            module = import_module(f"scripts.benchmark.{group.module}")
            getattr(module, group.function)(workspace)
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
