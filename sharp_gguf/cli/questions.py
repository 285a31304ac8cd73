"""The questions that a command asks before it changes installed models."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

from sharp_gguf.cli import terminal
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.result_words import bytes_to_write, name_of, summary_of
from sharp_gguf.planning.result import Result

Question = Callable[[Sequence[Result]], bool]
"""A function that is given the planned results, and returns the user's answer."""


def asking_to_go_ahead(bars: ProgressBars, *, as_json: bool) -> Question:
    """Return a function that shows the plans, and asks whether to carry them out."""

    def confirm(plans: Sequence[Result]) -> bool:
        bars.clear()
        rows = [[name_of(plan), bytes_to_write(plan), summary_of(plan)] for plan in plans]
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            terminal.show_table(["model", "to write", "plan"], rows)
        return terminal.ask("Go ahead?")

    return confirm


def offering_to_relink(bars: ProgressBars) -> Question:
    """Return a function that says what relinking cached models costs, and asks whether to."""

    def offer(plans: Sequence[Result]) -> bool:
        bars.clear()
        subject = f"{name_of(plans[0])} is" if len(plans) == 1 else f"{len(plans)} models are"
        lines = [
            f"{subject} in a cache. Without a relink, a server needs a flag to get the mends.",
            f"Relinking writes {bytes_to_write(*plans)}, and `restore` undoes it.",
            *dict.fromkeys(f"Note: {plan.relink_note}." for plan in plans),
        ]
        for line in lines:
            terminal.say(line, to_stderr=True)
        return terminal.ask("Relink?")

    return offer
