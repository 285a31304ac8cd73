"""The wheel on Windows Python, under Wine."""

import os
import shutil
import subprocess
import sys

import pytest

from scripts.environment import ROOT
from tests.support.programs import TOOLS, missing

PYTHON = TOOLS / "winpy" / "python.exe"
ON_WINDOWS = [
    "tests/storage/test_undo.py",
    "tests/storage/test_guards.py",
    "tests/storage/test_executor.py",
    "tests/storage/test_faults.py",
    "tests/storage/test_split.py",
    "tests/windows/test_main_commands.py",
    # Wine cannot tell another process's CPU time, so this would wait for the bound on the clock.
    "--deselect=tests/windows/test_main_commands.py::test_a_runaway_template_is_stopped[time]",
    # Wine's file operations are too slow to fail each one in turn.
    "-k",
    "not (leaves_no_temporary or random_moments or each_operation)",
]


def test_the_main_commands_and_the_tests_of_locks_renames_and_undo(tmp_path):
    if not (sys.platform == "linux" and shutil.which("wine") and PYTHON.exists()):
        missing("Wine or Windows Python is not installed")
    # Without the checkout's package beside them, the tests can only import the wheel's.
    for name in ("tests", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True, capture_output=True)
    variables = os.environ | {
        "WINEPREFIX": str(TOOLS / "wine"),
        "WINEDEBUG": "-all",
        "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile all that it imports
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
        "PYTHONPATH": f"Z:{tmp_path / 'site'}",
    }
    variables = {name: value for name, value in variables.items() if "PYTEST" not in name}
    command = [
        "wine",
        PYTHON,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        *ON_WINDOWS,
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=variables, input="", capture_output=True, errors="replace"
    )
    print(done.stdout[-20_000:], done.stderr[-2000:])
    if done.returncode or " passed" not in done.stdout:
        pytest.fail("the tests failed on Windows")
