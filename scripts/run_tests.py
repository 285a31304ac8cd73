"""Set up all that the tests need from pip, and run them. Arguments go to pytest."""

import sys

from scripts.environment import install, run

if __name__ == "__main__":
    install(".[test]")
    run("python", "-m", "pytest", "--numprocesses", "auto", *sys.argv[1:])
