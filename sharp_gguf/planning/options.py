"""The options that the commands share: which template is wanted, and how a change is made."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sharp_gguf.decoding import MAX_TEXT_BYTES, is_deeper
from sharp_gguf.errors import UnsupportedError, UsageError
from sharp_gguf.families.known import FAMILIES, owner_of
from sharp_gguf.jinja.baking import Baked
from sharp_gguf.models.base import Guard
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import Progress

if TYPE_CHECKING:
    from sharp_gguf.checks.template import TemplateCache

THINKING = ("off", "on", "low", "medium", "high")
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
    "terse": (int | None, "True, False or None"),
}


@dataclass(frozen=True, kw_only=True)
class TemplateOptions:
    terse: bool | None = None
    """The default of the `terse` kwarg. None leaves it alone: on, in the bundled template."""
    terse_prompt: str | None = None
    """Other wording for the bundled template."""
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
    """Embed a `source` that fails a check."""
    overlay: bool = False
    """Keep the model's own template, or the `source`, and put mends and terseness before it."""
    system: str | None = None
    """The system prompt for a request that has none."""
    keep_cache: bool | None = None
    """Make each prompt of a growing conversation start with the one before it."""
    thinking: str | None = None
    """Pin the template's own switch to one of `THINKING`."""
    readable: bool = False
    """Write an overlay with its comments, on separate lines."""
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By flag, the files that `terse_prompt` and `system` were read from. Only messages use it."""

    def words(self) -> list[object]:
        """As flags on the command line."""
        words: list[object] = ["--overlay"] if self.overlay else []
        words += {True: ["--terse"], False: ["--no-terse"], None: []}[self.terse]
        words += ["--keep-cache"] if self.keep_cache else []
        words += ["--thinking", self.thinking] if self.thinking else []
        for flag, text in (("--terse-prompt", self.terse_prompt), ("--system", self.system)):
            words += [] if text is None else [flag, Path(self.files.get(flag, "FILE"))]
        words += [] if self.profile is None else ["--profile", self.profile]
        words += [] if self.source is None else ["--template", self.source]
        for flag, values in (("--default", self.defaults), ("--pin", self.pins)):
            for key, value in values.items():
                words += [flag, f"{key}={json.dumps(value, ensure_ascii=False)}"]
        return (
            words
            + (["--portable"] if self.portable else [])
            + (["--skip-checks"] if self.skip_checks else [])
        )

    def __post_init__(self) -> None:
        for name, (kind, wanted) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind):
                raise UsageError(f"`{name}` takes {wanted}, not a {type(value).__name__}")
        if self.profile is not None and owner_of(self.profile) is None:
            names = ", ".join(name for family in FAMILIES for name in family.profiles)
            raise UsageError(f"no profile `{self.profile}`; there are: {names}")
        if self.thinking not in (None, *THINKING):
            raise UsageError(f"--thinking takes one of: {', '.join(THINKING)}")
        if self.source is not None and self.profile is not None:
            raise UsageError("--profile is for the bundled template only")
        for flag, text in (("--terse-prompt", self.terse_prompt), ("--system", self.system)):
            if text is not None and self.source is not None and not self.overlay:
                raise UsageError(f"with --template, {flag} needs --overlay")
            if text is not None and not text.strip():
                raise UsageError(f"the text for {flag} is empty")
        for key in (*self.defaults, *self.pins):
            is_name = isinstance(key, str) and key.isascii() and key.isidentifier()
            if not is_name or _RESERVED.fullmatch(key):
                raise UsageError(f"`{key}` cannot be the name of a baked kwarg")
            if key in self.defaults and key in self.pins:
                raise UsageError(f"`{key}` is given to both --default and --pin")
        values = Baked(self.defaults, self.pins).values
        if self.terse is not None and values.get("terse", self.terse) != self.terse:
            raise UsageError("--terse or --no-terse contradicts the baked value of `terse`")
        _refuse_unspeakable(values, [self.terse_prompt, self.system])


Template: TypeAlias = TemplateOptions | Address | None
"""Options, or just the source of a template. None is the bundled one."""


class Work(NamedTuple):
    """What `fix` and `check` tell a builder besides the user's options."""

    is_asked_for: bool = True
    """An overlay that is asked for by name gets a warning if it turns out to be needless."""
    ignored: frozenset[str] = frozenset()
    runtimes: tuple[str, ...] = ()
    """Those to mend for, besides the ones that load the model."""
    cache: "TemplateCache | None" = None


def no_switch(level: str, had: Collection[str]) -> UnsupportedError:
    if had:
        return UnsupportedError(f"its template has no --thinking {level}, only: {', '.join(had)}")
    return UnsupportedError(
        "its template has no switch for thinking: no kwarg changes the prompt in that way",
        advice="To close `<think>` for such a model is no cure, as it may reason all the same.",
    )


class BuiltTemplate(NamedTuple):
    """The text that the options come to for one model."""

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


def _refuse_unspeakable(values: Mapping[str, Any], texts: list[str | None]) -> None:
    """Refuse what could be written into a template, but not read back by every engine."""

    def integer(digits: str) -> None:
        if abs(int(digits)) > _MAX_INTEGER:
            advice = "llama.cpp cannot read it. In double quotes it would be a string."
            raise UsageError(
                f"a baked integer is beyond the limit of ±{_MAX_INTEGER}", advice=advice
            )

    def fraction(digits: str) -> None:
        if 0 < abs(float(digits)) < _MIN_FLOAT:
            raise UsageError(f"a baked number is nearer to zero than the limit of {_MIN_FLOAT}")

    if is_deeper(values, _MAX_DEPTH + 1):
        raise UsageError(f"a baked value is nested deeper than the limit of {_MAX_DEPTH}")
    try:
        spelt = json.dumps([values, texts], allow_nan=False, ensure_ascii=False)
        size_bytes = len(spelt.encode())
    except (TypeError, ValueError) as error:
        raise UsageError(f"a baked value is not JSON text: {error}") from None
    if size_bytes > MAX_TEXT_BYTES:
        limit = f"over the limit of {size(MAX_TEXT_BYTES)}"
        raise UsageError(f"the prompts and baked values come to {size(size_bytes)}, {limit}")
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

    def words(self, in_place: bool) -> list[str]:
        """As flags on the command line."""
        flags = {"--force": self.force, "--dry-run": self.dry_run, "--verify": self.verify}
        flags |= {"--pad": self.pad is True, "--no-pad": self.pad is False}
        flags |= {"--split": self.split and in_place, "--relink": self.relink and in_place}
        return [flag for flag, given in flags.items() if given]
