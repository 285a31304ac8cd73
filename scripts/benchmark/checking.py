"""The time of `check`, and of choosing an overlay's mends."""

import shutil
from pathlib import Path

from scripts.benchmark.timing import DOCTOR, SHARP, Command, make, race, row, run, times


def run_all(folder: Path, runs: int) -> None:
    quants = folder / "qwen"
    quants.mkdir()
    model = make(
        quants / "0.gguf", 0, "--vocabulary", 152_000, "--stock", "qwen3_5_think", "--sparse"
    )
    for index in range(1, 20):
        run(["cp", "--sparse=always", model, quants / f"{index}.gguf"])
    # A dry run, so that the copy of the model is not what is timed.
    dry_run = ["--in-place", "--dry-run"]
    commands: list[Command] = [
        [DOCTOR, model],
        [SHARP, "check", model],
        [SHARP, "check", quants],
        [SHARP, "patch", model, *dry_run, "--profile", "think"],
        [SHARP, "patch", model, *dry_run, "--overlay"],
        [SHARP, "batch", quants, *dry_run, "--overlay"],
    ]
    peer, one, twenty, plain, overlay, batch = race(3 * runs, commands)
    row("`ggufdoctor`", peer)
    row("`check`", one, f"{times(one, peer)} `ggufdoctor`'s time")
    row("`check`, 20 quants", twenty, f"{times(twenty, one)} the time of one")
    added = overlay.seconds - plain.seconds
    note = f"choosing the mends adds {added:.2f} s, which is {added / one.seconds:.2f}x one `check`"
    row("`patch --overlay --dry-run`", overlay, note)
    row("`batch --overlay --dry-run`, 20 quants", batch, f"{times(batch, overlay)} the time of one")
    shutil.rmtree(quants)
