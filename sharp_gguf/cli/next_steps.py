"""One command for many models."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.cli.terminal import say
from sharp_gguf.phrases import our_command
from sharp_gguf.status import Advice

_WHERE = ("--in-place", "--relink")


class Waiting(NamedTuple):
    """A model, and the command that is advised for it alone."""

    path: str
    installed_as: str | None
    """For an installed model, the address that names it and nothing else."""
    advice: Advice | None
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
    """`patch` comes first. A `fix` of the same folder then leaves its work as it is."""
    groups: dict[tuple[str, ...], dict[Waiting, Advice]] = {}
    for model in models:
        if model.advice:
            key = tuple(word for word in model.advice.for_many if word not in _WHERE)
            groups.setdefault(key, {})[model] = model.advice

    def word_for(model: Waiting, words: tuple[str, ...]) -> str | Path:
        """A folder or `--installed` stands for it, unless the command is wrong for others there."""
        spared = [
            other
            for key, group in groups.items()
            for other in group
            if key != words and (words != ("fix",) or key[:1] != ("patch",))
        ]
        if words == ("fix",) and model.installed_as and "--installed" in given:
            return "--installed"
        spared += [
            other for other in models if other.is_broken or not (other.advice or words == ("fix",))
        ]
        for word in given:
            is_safe = not any(Path(other.path).is_relative_to(word) for other in spared)
            if is_safe and Path(word).is_dir() and Path(model.path).is_relative_to(word):
                return Path(word)
        return model.installed_as or (model.path if "://" in model.path else Path(model.path))

    for words, group in sorted(
        groups.items(), key=lambda item: (item[0][:1] != ("patch",), not item[0])
    ):
        if words and len(group) > 1:
            flags = (flag for flag in _WHERE if any(flag in own.for_many for own in group.values()))
            named = dict.fromkeys(word_for(model, words) for model in group)
            yield our_command(words[0], *named, *flags, *words[1:])
        else:
            yield from dict.fromkeys(advice.command for advice in group.values())
