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
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import Progress

THINKING = ("off", "on", "low", "medium", "high", "auto")
DROPPABLE = ("system", "terse-prompt", "portable", "runtime", "template", "overlay", "all")
"""`--drop` takes these, besides the name of a --default or a --pin."""
# Jinja's own words and functions, and the conversation itself.
_RESERVED = re.compile(
    r"(?i:true|false|none)|and|or|not|in|is|if|else|self|loop|messages"
    r"|namespace|range|raise_exception|strftime_now"
)
# Within these, every engine can still read a baked value, and does so quickly.
_MAX_DEPTH = 32
_MAX_INTEGER = (1 << 63) - 1
_MIN_FLOAT = 1e-300
_TEXT = (str | None, "the text itself")
_MAPPING = (Mapping, "a mapping")
_NAMES = (list | tuple | set | frozenset, "a list of names")
_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    "terse_prompt": _TEXT,
    "system": _TEXT,
    "profile": _TEXT,
    "defaults": _MAPPING,
    "pins": _MAPPING,
    "drop": _NAMES,
    "ignore": _NAMES,
    "terse": (int | None, "True, False or None"),
}
"""A program can easily get these fields wrong. Each has its type, and that type in words."""


@dataclass(frozen=True, kw_only=True)
class TemplateOptions:
    """What one command is told about the template. Whatever it leaves out stays as it was."""

    terse: bool | None = None
    """Whether terseness is on unless a request says otherwise."""
    terse_prompt: str | None = None
    """This replaces the wording of the terseness prompt."""
    profile: str | None = None
    """This picks a profile of the bundled template. With None, it is told from the model."""
    source: Address | None = None
    """The template is taken from this file or model, in place of the bundled one."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """These kwargs are stored in the template, and a request can override them."""
    pins: Mapping[str, Any] = field(default_factory=dict)
    """These kwargs are stored in the template, and nothing overrides them."""
    portable: bool = False
    """Leave out transformers' `{% generation %}` tags, which some engines reject."""
    skip_checks: bool = False
    """Write a template that fails a check, or that Ollama would ignore."""
    overlay: bool = False
    """Keep the model's own template, or the `source`, and put mends and terseness before it."""
    system: str | None = None
    """A request without a system prompt gets this one."""
    keep_cache: bool | None = None
    """Make each prompt of a growing conversation start with the one before it."""
    thinking: str | None = None
    """Set the template's own switch to one of `THINKING`. `auto` takes that back."""
    runtime: str | None = None
    """The mends are also for this runtime, besides those that load the model."""
    ignore: Collection[str] = ()
    """These rules get no mends."""
    drop: Collection[str] = ()
    """These earlier choices are taken back. Each is in `DROPPABLE`, or a --default or a --pin."""
    readable: bool = False
    """Write an overlay with its comments, on separate lines."""
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    """`terse_prompt` and `system` came from these files, which `words` looks up by flag."""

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
        ]
        valued += [("--default", _key_value(key, value)) for key, value in self.defaults.items()]
        valued += [("--pin", _key_value(key, value)) for key, value in self.pins.items()]
        valued.append(("--runtime", self.runtime))
        valued += [("--ignore", rule) for rule in sorted(self.ignore)]
        valued += [("--drop", name) for name in sorted(self.drop)]

        words: list[object] = [flag for flag, is_given in switches.items() if is_given]
        for flag, value in valued:
            if value is not None:
                words += [flag, value]
        return words

    def _file_for(self, flag: str) -> Path:
        """Return the file that this flag was given, or a placeholder if a program gave text."""
        return Path(self.files.get(flag, "FILE"))

    def __post_init__(self) -> None:
        """Refuse options that are wrong whatever model they are for."""
        for name, (expected_type, in_words) in _FIELD_TYPES.items():
            value = getattr(self, name)
            if not isinstance(value, expected_type):
                raise UsageError(f"`{name}` takes {in_words}, not a {type(value).__name__}")
        self._refuse_unknown_names()
        self._refuse_contradictions()
        for flag, text in (("--terse-prompt", self.terse_prompt), ("--system", self.system)):
            if text is not None and not text.strip():
                raise UsageError(f"the text for {flag} is empty")
        _refuse_unreadable({**self.defaults, **self.pins}, [self.terse_prompt, self.system])

    def _refuse_unknown_names(self) -> None:
        """Refuse a profile or a level that does not exist, and a name that no kwarg can have."""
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
        """Refuse two options of which only one could be obeyed."""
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
"""A public function takes options, or just the source of a template, or None for neither."""


def as_options(template: Template) -> TemplateOptions:
    """Return the options that a public function's argument `template` stands for."""
    if isinstance(template, TemplateOptions):
        return template
    return TemplateOptions(source=template)


def _key_value(key: str, value: object) -> str:
    """Spell a kwarg as `--default` and `--pin` read it."""
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def _is_a_kwarg(key: object) -> bool:
    """Tell whether every engine would take `key` as the name of a free variable."""
    if not (isinstance(key, str) and key.isascii() and key.isidentifier()):
        return False
    return not _RESERVED.fullmatch(key)


def _refuse_unreadable(values: Mapping[str, Any], texts: list[str | None]) -> None:
    """Refuse what could be written into a template, but not read back by every engine."""
    if is_deeper(values, _MAX_DEPTH + 1):
        raise UsageError(f"a value to embed is nested deeper than the limit of {_MAX_DEPTH}")
    try:
        as_json = json.dumps([values, texts], allow_nan=False, ensure_ascii=False)
        size_bytes = len(as_json.encode())
    except (TypeError, ValueError) as error:
        raise UsageError(f"a value to embed is not JSON text: {error}") from None
    if size_bytes > MAX_TEXT_BYTES:
        limit = f"over the limit of {size(MAX_TEXT_BYTES)}"
        raise UsageError(f"the prompts and values come to {size(size_bytes)}, {limit}")
    # Parsing it again is the shortest way to visit every number, however deep it lies.
    json.loads(as_json, parse_int=_refuse_a_huge_integer, parse_float=_refuse_a_tiny_number)
    if "\\u0000" in as_json.replace("\\\\", ""):
        raise UsageError("a template cannot hold a NUL character: llama.cpp would end it there")


def _refuse_a_huge_integer(digits: str) -> None:
    """Refuse an integer that does not fit in 64 bits."""
    if abs(int(digits)) > _MAX_INTEGER:
        raise UsageError(
            f"an integer to embed is beyond the limit of ±{_MAX_INTEGER}",
            advice="llama.cpp cannot read it. In double quotes it would be a string.",
        )


def _refuse_a_tiny_number(digits: str) -> None:
    """Refuse a number that is so near to zero that an engine could fail to read it."""
    if 0 < abs(float(digits)) < _MIN_FLOAT:
        raise UsageError(f"a number to embed is nearer to zero than the limit of {_MIN_FLOAT}")


class Run(NamedTuple):
    """How a change is to be carried out."""

    force: bool = False
    """Replace an output that exists, or a template that someone has edited."""
    dry_run: bool = False
    verify: bool = False
    """Read the tensor data back, and compare it with the input's."""
    pad: bool | None = None
    """Leave room after the template, so that later changes fit. None lets the edit decide."""
    progress: Progress | None = None
    before_commit: Callable[[], None] | None = None
    """A function that may raise to stop the run, just before the first change to a model."""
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
