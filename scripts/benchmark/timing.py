"""Timing whole processes side by side, and printing the results as Markdown."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

MIB = 1 << 20
LFM25_TOKENS = 128_000

Command = Sequence[object]


def program(name: str) -> str:
    """Find a program beside this Python, or else on the PATH."""
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        raise SystemExit(f"the benchmark needs the program `{name}`")
    return path


SHARP = program("sharp-gguf")


@dataclass(frozen=True)
class Workspace:
    """The temporary folder in which the groups work, and the options of this run."""

    folder: Path
    gib: float
    runs: int

    @cached_property
    def model(self) -> Path:
        """Make the LFM2.5 model that the groups share. Each leaves it with its stock template."""
        return make(self.folder / "model.gguf", self.gib)


@dataclass(frozen=True)
class Timing:
    """What a command cost, from its start to its exit."""

    seconds: float
    peak_mib: float


def run(command: Command, *, may_fail: bool = False) -> Timing:
    """Time one run. With `may_fail` it may exit with 1, as a checker does for a faulty model."""
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        error_text = errors.read()
    is_a_verdict = may_fail and child.returncode == 1 and "Traceback" not in error_text
    if child.returncode and not is_a_verdict:
        raise SystemExit(f"failed: {' '.join(words)}\n{error_text[-2000:]}")
    return Timing(seconds, usage.ru_maxrss / 1024)


def race(
    runs: int,
    commands: Sequence[Command],
    reset: Callable[[], object] = lambda: None,
    *,
    may_fail: bool = False,
) -> list[Timing]:
    """Return each command's median time and highest memory.

    They take turns, so that noise hits all alike. `reset` is called after every run.
    """
    by_command: list[list[Timing]] = [[] for _ in commands]
    for _ in range(runs):
        for command, timings in zip(commands, by_command, strict=True):
            os.sync()
            timings.append(run(command, may_fail=may_fail))
            reset()
    return [
        Timing(
            statistics.median(timing.seconds for timing in timings),
            max(timing.peak_mib for timing in timings),
        )
        for timings in by_command
    ]


def table(*headings: str) -> None:
    """Start a table, by default one whose rows `row` prints."""
    headings = headings or ("command", "time", "peak memory", "ratio")
    print()
    cells(*headings)
    print("|" + "---|" * len(headings))


def cells(*values: object) -> None:
    """Print one row of any table."""
    print(f"| {' | '.join(map(str, values))} |", flush=True)


def row(name: str, timing: Timing, note: str = "") -> None:
    """Print a command's row."""
    cells(name, f"{timing.seconds:.2f} s", f"{timing.peak_mib:.0f} MiB", note)


def times(timing: Timing, unit: Timing) -> str:
    """Say how many times as long as `unit` something took, as in "1.50x"."""
    ratio = timing.seconds / unit.seconds
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2f}x"


def make(path: Path, gib: float, *options: object, tokens: int = 0) -> Path:
    """Write a model in a child, since a large parent would show in its children's peak memory."""
    shape = ["--vocabulary", tokens or LFM25_TOKENS, "--gib", gib]
    run([sys.executable, "-m", "scripts.sample_model", path, *shape, *options])
    return path


def copy_sparse(model: Path, count: int) -> None:
    """Put further copies beside a sparse model, until there are `count` in all."""
    for index in range(1, count):
        run(["cp", "--sparse=always", model, model.with_stem(f"{model.stem}-{index}")])


def at_home(home: Path) -> list[object]:
    """Return the start of a command that sees no models but those installed below `home`."""
    return ["env", "-i", f"HOME={home}", f"OLLAMA_MODELS={home}/none"]


def in_place(model: Path) -> Command:
    """Return the command that most rows are compared with."""
    return [SHARP, "patch", model, "--in-place"]


def restore(*models: Path) -> None:
    """Undo the last run's changes, so that the next run has the same work."""
    run([SHARP, "restore", *models])
