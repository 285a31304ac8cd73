"""Which tests a run takes, and in what order."""

import subprocess
from collections import defaultdict
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path


def commit_number():
    """Return a number that changes with each commit, so that no case is left out for ever."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", Path(__file__).parent, "rev-parse", "HEAD"]
        return int(subprocess.run(command, check=True, capture_output=True).stdout[:8], 16)
    return 0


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


def quick_tests(items, turn):
    """Return one case of each test that is not `sampled`, taking a test from each file in turn.

    In this order a run that is stopped by the clock has still been through every file.
    """
    cases_by_test = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("sampled"):
            cases_by_test[item.path, item.originalname].append(item)
    tests_by_file = defaultdict(list)
    for (path, _), cases in cases_by_test.items():
        tests_by_file[path].append(cases[turn % len(cases)])
    rounds = zip_longest(*(_rotated(tests, turn) for tests in tests_by_file.values()))
    return [item for item in chain.from_iterable(rounds) if item is not None]


def _rotated(tests, turn):
    first = turn % len(tests)
    return tests[first:] + tests[:first]
