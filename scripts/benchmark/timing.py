"""Timing whole processes side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
SHARP = BIN / "sharp-gguf"
DOCTOR = BIN / "ggufdoctor"
MIB = 1 << 20

Command = Sequence[object]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float


def run(command: Command, may_fail: bool = False) -> Timing:
    """A checker may exit with 1, which is its verdict."""
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    is_verdict = may_fail or "check" in command or command[0] == DOCTOR
    if child.returncode not in (0, int(is_verdict)):
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss / 1024)


def race(
    runs: int, commands: Sequence[Command], reset: Callable[[], object] = lambda: None
) -> list[Timing]:
    """Each command's median time and highest memory. They take turns, so noise hits all alike."""
    rounds = []
    for _ in range(runs):
        timings = []
        for command in commands:
            os.sync()
            timings.append(run(command))
            reset()
        rounds.append(timings)
    return [
        Timing(
            statistics.median(timing.seconds for timing in own),
            max(timing.peak_mib for timing in own),
        )
        for own in zip(*rounds, strict=True)
    ]


def row(name: str, timing: Timing, note: str = "") -> None:
    print(f"| {name} | {timing.seconds:.2f} s | {timing.peak_mib:.0f} MiB | {note} |", flush=True)


def times(slow: Timing, fast: Timing) -> str:
    ratio = slow.seconds / fast.seconds
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2f}x"


def make(path: Path, gib: float, *options: object) -> Path:
    """In a child, since a large parent would show in its children's peak memory."""
    shape = ["--vocabulary", 128_000, "--gib", gib]
    run([sys.executable, "-m", "scripts.sample_model", path, *shape, *options])
    return path


def in_place(model: Path) -> Command:
    return [SHARP, "patch", model, "--in-place"]
