"""One of our commands as a value. The same value is tried, printed as advice, and run."""

from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal

from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import Target
from sharp_gguf.models.locations import Location
from sharp_gguf.models.settings import Settings
from sharp_gguf.phrases import command, our_command
from sharp_gguf.planning.options import Run, TemplateOptions

Verb = Literal["patch", "batch", "fix", "set", "export", "restore", "check"]
_NEED_IN_PLACE = ("patch", "batch", "set")
"""The verbs that change a model itself only if they are told to."""


@dataclass(frozen=True)
class Command:
    """What to do, and to which models. `str` spells it for this system's shell.

    Without targets, it says what is wanted of any model. `Store.advised` then aims it at one, in
    the way that works where that model lives.
    """

    verb: Verb
    targets: tuple[Location | str, ...] = ()
    """Paths, addresses, or the names of installed models."""
    _: KW_ONLY
    output: Location | None = None
    """Where a copy or an exported template goes. None changes the targets themselves."""
    template: TemplateOptions = field(default_factory=TemplateOptions)
    source_is_base: bool = False
    """Whether the template's source also gives its token settings, as with `fix --base`."""
    settings: Settings = field(default_factory=Settings)
    run: Run = field(default_factory=Run)
    installed: bool = False
    """Whether it is also for every installed model."""
    yes: bool = False
    """Whether it goes ahead without asking."""
    copied_from: Path | None = None
    """A model folder that is first copied to the target, since a folder only changes in place."""

    def with_template(self, **options: object) -> "Command":
        """Return the same command with these fields of its `TemplateOptions` replaced."""
        return replace(self, template=replace(self.template, **options))  # type: ignore[arg-type]

    def with_run(self, **options: object) -> "Command":
        """Return the same command with these fields of its `Run` replaced."""
        return replace(self, run=self.run._replace(**options))  # type: ignore[arg-type]

    def on(self, location: Location, address: str | None = None) -> "Command":
        """Return the command for this one model itself. `address` is a shorter name for it."""
        target = location if address is None or address == str(location) else address
        verb = "patch" if self.verb == "batch" else self.verb
        return replace(self, verb=verb, targets=(target,), output=None, installed=False)

    def on_a_copy(self, model: Target, output: Location) -> "Command":
        """Return the command that leaves `model` as it is, and does the same to a new copy."""
        plain = self.with_run(relink=False, split=False)
        if isinstance(model.location, Path) and model.form == "folder":
            return replace(plain.on(output), copied_from=model.location)
        # A copy loses no edit, and with an output `--force` would replace that output.
        patch = plain._as_a_patch(model).with_run(force=False)
        return replace(patch.on(model.location), output=output)

    def as_an_export(self, source: Target, output: Path) -> "Command":
        """Return the `export` that writes what this command would make of a template."""
        options = self._as_a_patch(source).template
        if options.profile is None and options.source is None:
            options = replace(options, source=str(source.location))
        return Command("export", output=output, template=options)

    def _as_a_patch(self, model: Target) -> "Command":
        """Turn a `fix` into the `patch` that does the same, since only `patch` makes copies."""
        if self.verb != "fix":
            return self
        options = self.template
        held_terse = identity_of(model).choices.terse
        is_baked = "terse" in {*options.defaults, *options.pins}
        if options.terse is None and held_terse is None and not is_baked:
            options = replace(options, terse=False)
        options = replace(options, overlay=options.profile is None)
        return replace(self, verb="patch", template=options, source_is_base=False)

    def __str__(self) -> str:
        line = our_command(self.verb, *self._operands(), *self._options())
        if self.copied_from is None:
            return line
        return f"{command('cp', '-RL', self.copied_from, *self.targets)} && {line}"

    def _operands(self) -> list[object]:
        """Spell what the command works on, and where its result goes."""
        words: list[object] = [_as_an_operand(target) for target in self.targets]
        words += self.settings.words()
        if self.installed:
            words.append("--installed")
        if self.output and self.verb == "patch":
            words.append(self.output)
        is_implied = self.run.relink or self.installed
        if self.output is None and self.verb in _NEED_IN_PLACE and not is_implied:
            words.append("--in-place")
        return words

    def _options(self) -> list[object]:
        """Spell every option that is not at its default."""
        if self.source_is_base:
            words = [*replace(self.template, source=None).words(), "--base", self.template.source]
        else:
            words = self.template.words()
        if self.output and self.verb != "patch":
            words += ["--out-dir" if self.verb == "batch" else "-o", self.output]
        words += self.run.words()
        if self.yes:
            words.append("--yes")
        return words


def _as_an_operand(target: Location | str) -> Location | str:
    """Make a path of a name that would be read as an option. It is then spelt with `./`."""
    if isinstance(target, str) and target.startswith("-"):
        return Path(target)
    return target
