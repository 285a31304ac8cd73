"""Set up all that the tests need from pip, and run them.

Arguments go to pytest. `--quick` is for everyday work, and `--all` for a release.
"""

import sys

from scripts.environment import install, run

if __name__ == "__main__":
    install(".[test]")
    run("python", "-m", "pytest", "--numprocesses", "auto", *sys.argv[1:])
