"""Which tests a run takes, and in what order."""

import signal
import time
import zlib
from collections import defaultdict

import pytest

from sharp_gguf import __version__

QUICK_SECONDS = 90
LONGEST_TEST_SECONDS = 3
_UNKNOWN_SECONDS = 0.1
"""What a test is taken to cost until it has run. It is little, so that a new test comes early."""


def version_number():
    """Return a number that changes with each version, and so picks other cases for it.

    Within a version every run takes the same cases, so that a failure comes back when it is sought.
    """
    return zlib.crc32(__version__.encode())


def usual_tests(items, turn):
    """Return every test, but of one that is marked `sampled` only every nth case.

    With the mark's `each`, at least one case is kept for each value of that parameter.
    """
    groups = defaultdict(list)
    for item in items:
        mark = item.get_closest_marker("sampled")
        if mark:
            parameter = mark.kwargs.get("each")
            value = item.callspec.params[parameter] if parameter else None
            groups[item.function, value, mark.kwargs["every"]].append(item)
    left_out = set()
    for (_, _, every), cases in groups.items():
        first = turn % min(every, len(cases))
        left_out |= set(cases) - set(cases[first::every])
    return [item for item in items if item not in left_out]


def quick_tests(items, turn, seconds_by_name):
    """Return one case of each test that is not `sampled`, in the order for a run against the clock.

    Wherever that order is cut off, each folder has had about the same time, and has spent it on
    the fastest tests of each of its files.
    """

    def seconds(item):
        return seconds_by_name.get(item.originalname, _UNKNOWN_SECONDS)

    cases_by_test = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("sampled"):
            cases_by_test[item.path, item.originalname].append(item)
    chosen = [cases[turn % len(cases)] for cases in cases_by_test.values()]
    fastest_first = sorted(chosen, key=seconds)
    fair_to_files = _taking_turns(fastest_first, lambda item: item.path, seconds)
    return _taking_turns(fair_to_files, lambda item: item.path.parent, seconds)


def _taking_turns(items, group_of, seconds):
    """Interleave the groups, so that the one that has had the least time goes next."""
    spent_by_group = defaultdict(float)
    start = {}
    for item in items:
        start[item] = spent_by_group[group_of(item)]
        spent_by_group[group_of(item)] += seconds(item)
    return sorted(items, key=start.get)


class Timings:
    """A plugin that keeps in pytest's cache how long each test took, whichever file it is in."""

    _KEY = "sharp_gguf/seconds"

    def __init__(self, cache):
        self._cache = cache
        self._setup_seconds = {}
        self.seconds_by_name = cache.get(self._KEY, {}) if cache else {}

    def pytest_runtest_logreport(self, report):
        if report.when == "setup":
            self._setup_seconds[report.nodeid] = report.duration
        elif report.when == "call":
            name = report.nodeid.partition("[")[0].rpartition("::")[2]
            self.seconds_by_name[name] = self._setup_seconds[report.nodeid] + report.duration

    def pytest_sessionfinish(self, session):
        is_xdist_worker = hasattr(session.config, "workerinput")
        if self._cache and not is_xdist_worker:
            self._cache.set(self._KEY, self.seconds_by_name)


class Deadline:
    """A plugin that skips every test that would start too late, and any that goes on too long."""

    def __init__(self):
        self._end = time.monotonic() + QUICK_SECONDS

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        if time.monotonic() >= self._end:
            pytest.skip(f"the {QUICK_SECONDS} seconds of --quick are over")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        if not hasattr(signal, "SIGALRM"):  # Windows has no way to interrupt a test
            return (yield)
        signal.signal(signal.SIGALRM, _give_up)
        # The timer repeats, because Python drops an exception that is raised inside a finalizer.
        signal.setitimer(signal.ITIMER_REAL, LONGEST_TEST_SECONDS, LONGEST_TEST_SECONDS)
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up(_signal_number, _frame):
    pytest.skip(f"--quick gives a test {LONGEST_TEST_SECONDS} seconds")
