"""The options that the commands share: which template is wanted, and how a change is made."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sharp_gguf.decoding import MAX_TEXT_BYTES, is_deeper
from sharp_gguf.errors import UsageError
from sharp_gguf.families.known import FAMILIES, owner_of
from sharp_gguf.models.base import Guard
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import Progress

THINKING = ("off", "on", "low", "medium", "high", "auto")
DROPPABLE = ("system", "terse-prompt", "portable", "runtime", "template", "overlay", "all")
"""What `--drop` takes, besides the name of a --default or a --pin."""
# Jinja's own words and functions, and the conversation itself.
_RESERVED = re.compile(
    r"(?i:true|false|none)|and|or|not|in|is|if|else|self|loop|messages"
    r"|namespace|range|raise_exception|strftime_now"
)
# Within these, every engine can still read a baked value, and does so quickly.
_MAX_DEPTH = 32
_MAX_INTEGER, _MIN_FLOAT = (1 << 63) - 1, 1e-300
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(["terse_prompt", "system", "profile"], (str | None, "the text itself")),
    **dict.fromkeys(["defaults", "pins"], (Mapping, "a mapping")),
    **dict.fromkeys(["drop", "ignore"], (list | tuple | set | frozenset, "a list of names")),
    "terse": (int | None, "True, False or None"),
}


@dataclass(frozen=True, kw_only=True)
class TemplateOptions:
    """What one command is told about the template. Whatever it leaves out stays as it was."""

    terse: bool | None = None
    """Whether terseness is on unless a request says otherwise."""
    terse_prompt: str | None = None
    """Other wording for the terseness prompt."""
    profile: str | None = None
    """The bundled template's profile. None detects it."""
    source: Address | None = None
    """Where to take a template from, in place of the bundled one."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Kwargs to bake in that a request can override."""
    pins: Mapping[str, Any] = field(default_factory=dict)
    """Kwargs to bake in that nothing overrides."""
    portable: bool = False
    """Leave out the `generation` tags."""
    skip_checks: bool = False
    """Write a template that fails a check."""
    overlay: bool = False
    """Keep the model's own template, or the `source`, and put mends and terseness before it."""
    system: str | None = None
    """The system prompt for a request that has none."""
    keep_cache: bool | None = None
    """Make each prompt of a growing conversation start with the one before it."""
    thinking: str | None = None
    """Set the template's own switch to one of `THINKING`. `auto` takes that back."""
    runtime: str | None = None
    """A runtime to mend for, besides those that load the model."""
    ignore: Collection[str] = ()
    """The rules that are to get no mends."""
    drop: Collection[str] = ()
    """Earlier choices to take back: any of `DROPPABLE`, or the name of a --default or a --pin."""
    readable: bool = False
    """Write an overlay with its comments, on separate lines."""
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By flag, the files that `terse_prompt` and `system` were read from, for `words` to name."""

    def words(self) -> list[object]:
        """Spell every option as `patch`, `batch`, `fix` and `export` take it."""
        switches = {
            "--overlay": self.overlay,
            "--terse": self.terse,
            "--no-terse": self.terse is not None and not self.terse,
            "--keep-cache": self.keep_cache,
            "--no-keep-cache": self.keep_cache is False,
            "--portable": self.portable,
            "--skip-checks": self.skip_checks,
            "--readable": self.readable,
        }
        valued: list[tuple[str, object]] = [
            ("--thinking", self.thinking),
            ("--terse-prompt", self.terse_prompt and self._file_for("--terse-prompt")),
            ("--system", self.system and self._file_for("--system")),
            ("--profile", self.profile),
            ("--template", self.source),
            *(("--default", _key_value(*pair)) for pair in self.defaults.items()),
            *(("--pin", _key_value(*pair)) for pair in self.pins.items()),
            ("--runtime", self.runtime),
            *(("--ignore", rule) for rule in sorted(self.ignore)),
            *(("--drop", name) for name in sorted(self.drop)),
        ]
        words: list[object] = [flag for flag, is_given in switches.items() if is_given]
        for flag, value in valued:
            if value is not None:
                words += [flag, value]
        return words

    def _file_for(self, flag: str) -> Path:
        return Path(self.files.get(flag, "FILE"))

    def __post_init__(self) -> None:
        for name, (kind, wanted) in _KINDS.items():
            value = getattr(self, name)
            if not isinstance(value, kind):
                raise UsageError(f"`{name}` takes {wanted}, not a {type(value).__name__}")
        self._refuse_unknown_names()
        self._refuse_contradictions()
        for flag, text in (("--terse-prompt", self.terse_prompt), ("--system", self.system)):
            if text is not None and not text.strip():
                raise UsageError(f"the text for {flag} is empty")
        _refuse_unspeakable({**self.defaults, **self.pins}, [self.terse_prompt, self.system])

    def _refuse_unknown_names(self) -> None:
        if self.profile is not None and owner_of(self.profile) is None:
            names = ", ".join(name for family in FAMILIES for name in family.profiles)
            raise UsageError(f"no profile `{self.profile}`; there are: {names}")
        if self.thinking not in (None, *THINKING):
            raise UsageError(f"--thinking takes one of: {', '.join(THINKING)}")
        for key in (*self.defaults, *self.pins):
            if not _is_a_kwarg(key):
                raise UsageError(f"`{key}` cannot be the name of a --default or a --pin")
        for name in self.drop:
            if name not in DROPPABLE and not _is_a_kwarg(name):
                raise UsageError(
                    f"--drop takes a --default or --pin name, or: {', '.join(DROPPABLE)}"
                )

    def _refuse_contradictions(self) -> None:
        if self.source is not None and self.profile is not None:
            raise UsageError("--profile is for the bundled template only")
        for key in self.defaults.keys() & self.pins.keys():
            raise UsageError(f"`{key}` is given to both --default and --pin")
        baked_terse = {**self.defaults, **self.pins}.get("terse", self.terse)
        if self.terse is not None and baked_terse != self.terse:
            raise UsageError("--terse or --no-terse contradicts the value given to `terse`")
        needs_an_overlay = self.terse or self.terse_prompt or self.system or self.keep_cache
        if "overlay" in self.drop and (self.overlay or self.runtime or needs_an_overlay):
            raise UsageError("--drop overlay contradicts another option, which needs the overlay")


Template: TypeAlias = TemplateOptions | Address | None
"""Options, or just the source of a template. None gives no option."""


def as_options(template: Template) -> TemplateOptions:
    """Return the options that a public function's argument `template` stands for."""
    return template if isinstance(template, TemplateOptions) else TemplateOptions(source=template)


class BuiltTemplate(NamedTuple):
    """The text that the choices come to for one model."""

    default: str
    tool_use: str | None = None
    """Only if there is a template of its own for requests with tools."""
    guard: Guard | None = None
    """The guard that it passed, which is then run again on the written file."""
    warnings: tuple[str, ...] = ()
    mended: tuple[str, ...] | None = None
    """None unless an overlay was tried."""
    unmended: Mapping[str, str] = {}
    proven_in: str | None = None
    taken_from: str | None = None
    """The name of its source, if that is not the model itself."""
    cured_clients: tuple[str, ...] = ()
    """The clients that are `ok` with it, and were not with the model's own template."""

    def warning(self, *warnings: str) -> "BuiltTemplate":
        """Return the same template with these warnings too, each of them once."""
        return self._replace(warnings=tuple(dict.fromkeys([*self.warnings, *warnings])))


def _key_value(key: str, value: object) -> str:
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def _is_a_kwarg(key: object) -> bool:
    if not (isinstance(key, str) and key.isascii() and key.isidentifier()):
        return False
    return not _RESERVED.fullmatch(key)


def _refuse_unspeakable(values: Mapping[str, Any], texts: list[str | None]) -> None:
    """Refuse what could be written into a template, but not read back by every engine."""

    def integer(digits: str) -> None:
        if abs(int(digits)) > _MAX_INTEGER:
            advice = "llama.cpp cannot read it. In double quotes it would be a string."
            raise UsageError(
                f"an integer to embed is beyond the limit of ±{_MAX_INTEGER}", advice=advice
            )

    def fraction(digits: str) -> None:
        if 0 < abs(float(digits)) < _MIN_FLOAT:
            raise UsageError(f"a number to embed is nearer to zero than the limit of {_MIN_FLOAT}")

    if is_deeper(values, _MAX_DEPTH + 1):
        raise UsageError(f"a value to embed is nested deeper than the limit of {_MAX_DEPTH}")
    try:
        spelt = json.dumps([values, texts], allow_nan=False, ensure_ascii=False)
        size_bytes = len(spelt.encode())
    except (TypeError, ValueError) as error:
        raise UsageError(f"a value to embed is not JSON text: {error}") from None
    if size_bytes > MAX_TEXT_BYTES:
        limit = f"over the limit of {size(MAX_TEXT_BYTES)}"
        raise UsageError(f"the prompts and values come to {size(size_bytes)}, {limit}")
    json.loads(spelt, parse_int=integer, parse_float=fraction)
    if "\\u0000" in spelt.replace("\\\\", ""):
        raise UsageError("a template cannot hold a NUL character: llama.cpp would end it there")


class Run(NamedTuple):
    """How a change is to be carried out."""

    force: bool = False
    dry_run: bool = False
    verify: bool = False
    pad: bool | None = None
    progress: Progress | None = None
    before_commit: Callable[[], None] | None = None
    skip_checks: bool = False
    """Write to a program that would ignore the template."""
    split: bool = False
    """In place, a header that grows goes into a new first shard."""
    relink: bool = False
    """In the Hugging Face cache, the model's own blobs are changed."""

    def words(self) -> list[str]:
        """Spell it as flags on the command line."""
        flags = {
            "--relink": self.relink,
            "--split": self.split,
            "--force": self.force,
            "--dry-run": self.dry_run,
            "--verify": self.verify,
            "--pad": self.pad is True,
            "--no-pad": self.pad is False,
        }
        return [flag for flag, is_given in flags.items() if is_given]
