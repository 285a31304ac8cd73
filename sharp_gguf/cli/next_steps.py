"""One command for many models."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.cli.terminal import say
from sharp_gguf.phrases import our_command


class Waiting(NamedTuple):
    """A model, and the command that is advised for it alone."""

    path: str
    is_installed: bool
    step: str | None
    is_broken: bool = False


def show(aim: str, models: Sequence[Waiting], given: Sequence[str]) -> None:
    """`given` are the words by which the user named the models."""
    steps = list(_commands(models, given))
    if len(steps) == 1:
        say(f"{aim}: {steps[0]}")
    elif steps:
        for line in (f"{aim}:", *(f"  {step}" for step in steps)):
            say(line)


def _commands(models: Sequence[Waiting], given: Sequence[str]) -> Iterator[str]:
    advised = [model for model in models if model.step]
    together = [model for model in advised if str(model.step).startswith("sharp-gguf fix ")]
    alone = [model for model in advised if model not in together]
    refusing = [Path(model.path) for model in models if model.is_broken or model in alone]
    folders = [
        word
        for word in given
        if Path(word).is_dir() and not any(path.is_relative_to(word) for path in refusing)
    ]

    def word_for(model: Waiting) -> str | Path:
        if model.is_installed and "--installed" in given:
            return "--installed"
        around = (Path(word) for word in folders if Path(model.path).is_relative_to(word))
        return next(around, model.path if "://" in model.path else Path(model.path))

    if len(together) > 1:
        relinks = any("--relink" in str(model.step) for model in together)
        words = dict.fromkeys(map(word_for, together))
        yield our_command("fix", *words, *(["--relink"] if relinks else []))
    yield from dict.fromkeys(str(model.step) for model in (alone if together[1:] else advised))
