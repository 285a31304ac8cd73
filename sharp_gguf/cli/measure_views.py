"""How a measurement looks to a person."""

from sharp_gguf.cli.terminal import say, show_table
from sharp_gguf.measuring.bootstrap import Change
from sharp_gguf.measuring.report import Measurement


def report(found: Measurement) -> None:
    planned = f" of {found.pairs_planned}" if found.pairs < found.pairs_planned else ""
    say(f"{found.model or 'The model'}: {found.tasks} tasks, {found.pairs}{planned} pairs")
    on, off = found.on, found.off
    rows = (
        (
            "tokens a reply",
            on.completion_tokens,
            off.completion_tokens,
            ".1f",
            _change(found.token_change, "%"),
        ),
        ("  of reasoning", on.reasoning_tokens, off.reasoning_tokens, ".1f", ""),
        ("  of the answer", on.answer_tokens, off.answer_tokens, ".1f", ""),
        ("right answers", on.correct, off.correct, ".0%", _change(found.correct_change, " points")),
        ("cut at the limit", on.cut, off.cut, ".0%", ""),
        ("failed requests", on.failed, off.failed, "d", ""),
    )
    show_table(
        ["", "terse on", "terse off", "change (95% interval)"],
        (
            [name, format(left, form), format(right, form), change]
            for name, left, right, form, change in rows
            if left is not None and right is not None
        ),
    )
    say()
    if found.prompt_tokens is not None:
        say(f"The terseness prompt itself adds {found.prompt_tokens:.0f} tokens to each request.")
    say(found.summary)


def _change(change: Change | None, unit: str) -> str:
    if change is None:
        return ""
    estimate = f"{change.estimate * 100:+.0f}{unit}"
    if change.low is None or change.high is None:
        return estimate
    return f"{estimate} ({change.low * 100:+.0f} to {change.high * 100:+.0f})"
