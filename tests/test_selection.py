"""`--quick`, tried on a small suite of its own."""

import re
import subprocess
import sys

import pytest

from scripts.environment import ROOT

FILES = {
    "first/test_a.py": """
def test_slow(): time.sleep(1)
def test_fast(): pass
@pytest.mark.sampled(every=1)
def test_sampled(): pass
""",
    "first/test_b.py": """
@pytest.mark.parametrize("case", range(3))
def test_cases(case): pass
""",
    "second/test_c.py": "def test_last(): pass",
}


@pytest.fixture
def passing_tests(here):
    """Return a function that runs the small suite, and lists the tests that pass, in order."""
    for name, text in FILES.items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(f"import time, pytest\n{text}")

    def run_suite(*options, seconds=600, longest_seconds=600):
        start = "import pytest, tests.support.selection as s; "
        start += f"s.QUICK_SECONDS = {seconds}; s.LONGEST_TEST_SECONDS = {longest_seconds}; "
        start += "raise SystemExit(pytest.main())"
        command = [sys.executable, "-c", start, "-p", "tests.conftest", "-v", here, *options]
        command += ["--rootdir", here]
        done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
        return re.findall(r"::test_(\w+)\S* PASSED", done.stdout)

    return run_suite


def test_folders_take_turns_and_a_test_that_was_slow_comes_later_though_moved(passing_tests, here):
    assert passing_tests("--quick") == ["slow", "last", "cases", "fast"]
    (here / "first/test_a.py").rename(here / "first/test_moved.py")
    order = passing_tests("--quick")
    assert order.index("fast") < order.index("slow")
    assert "last" in order[:2]


def test_nothing_starts_after_the_deadline_of_a_quick_run_and_other_runs_have_none(passing_tests):
    assert passing_tests("--quick", seconds=0) == []
    assert passing_tests(seconds=0) == ["slow", "fast", "sampled", *["cases"] * 3, "last"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no way to interrupt a test")
def test_a_quick_run_gives_up_on_a_slow_test_and_goes_on(passing_tests):
    assert passing_tests("--quick", longest_seconds=0.5) == ["last", "cases", "fast"]
