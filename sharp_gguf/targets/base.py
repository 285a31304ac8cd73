"""What every holder of a template can tell, and what a model that we can change adds to that."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from sharp_gguf.families.identity import Identity, identify
from sharp_gguf.families.lfm25.guard import TOOL_LIST, guard_problems
from sharp_gguf.families.lfm25.profiles import ARCHITECTURES
from sharp_gguf.storage.plan import Change
from sharp_gguf.storage.undo import Slots, record_for
from sharp_gguf.targets.locations import Location, local

DEFAULT, TOOL_USE = "default", "tool_use"
_LFM_MARKS = (TOOL_LIST, "<|tool_call_start|>", "keep_past_thinking", "<|startoftext|>")


@dataclass(frozen=True)
class Vocabulary:
    variables: Mapping[str, str] = field(default_factory=dict)
    """The special tokens that a template can name: `bos_token`, `eos_token` and so on."""
    tokens: frozenset[str] = frozenset()
    """Empty if unknown. A folder gives only its added tokens, which hold the control tokens."""


class Target:
    form: ClassVar[Literal["gguf", "folder", "file"]]
    location: Location
    templates: dict[str, bytes]
    """By name, without our padding."""
    size_bytes: int | None = None
    architecture: str | None = None
    name: str | None = None
    quant: str | None = None
    accessory: str | None = None
    """What the file is, if it is not a language model."""
    sees_images: bool = False

    @cached_property
    def identity(self) -> Identity:
        return identify(self.templates.get(DEFAULT))

    def text(self, name: str = DEFAULT) -> str | None:
        return self.templates[name].decode(errors="replace") if name in self.templates else None

    @property
    def is_lfm(self) -> bool:
        """Whether this is LFM2 or LFM2.5. With no architecture to go by, the template tells."""
        if self.architecture or self.form == "gguf":
            return self.architecture in ARCHITECTURES
        marks = sum(mark in (self.text() or "") for mark in _LFM_MARKS)
        return marks > 1 or self.identity.kind not in ("other", "none")

    @property
    def is_lfm25(self) -> bool:
        return self.is_lfm and self.identity.kind != "lfm2"

    def vocabulary(self) -> Vocabulary:
        return Vocabulary()

    def token_warnings(self, control_tokens: frozenset[str]) -> list[str]:
        """A warning, if the model would see any of these tokens spelt out letter by letter."""
        known = self.vocabulary().tokens if control_tokens else None
        if known and (missing := sorted(control_tokens - known)):
            return [f"the vocabulary lacks the template's control tokens {' '.join(missing)}"]
        return []

    def why_not_sharp(self) -> str | None:
        """Why the bundled template does not suit this model, if it does not."""
        if not self.is_lfm:
            return f"is not an LFM2.5 model: its architecture is {self.architecture or 'unknown'}"
        if self.identity.kind == "lfm2":
            return "has an LFM2 template, whose tool format is not LFM2.5's"
        if self.identity.kind == "stock" and self.identity.profile is None:
            return "has VL-450M's stock template, whose tool call format has no Sharp profile"
        return None

    def guard_problems(self) -> tuple[str, ...]:
        """The guard's findings for the templates that llama.cpp uses."""
        problems = guard_problems(self.text() or "")
        for_tools = guard_problems(self.text(TOOL_USE) or self.text() or "")
        return problems + tuple(f"`tool_use`: {one}" for one in for_tools if one not in problems)

    def warnings(self) -> tuple[str, ...]:
        """What may keep the default template from reaching the prompt."""
        found = self.obstacles(self.templates.get(DEFAULT), self.location)
        if self.text(TOOL_USE) not in (None, self.text()):
            return ("requests with tools use the template `tool_use`, which is another one", *found)
        return found

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Those of the warnings that a patch does not remove, were `template` written to `at`."""
        return ()

    def files(self) -> list[Location]:
        """Every file that it was read from."""
        return [self.location]


class Model(Target, ABC):
    """A target that can be changed in place. A slot is one place that stores a template."""

    slots: Slots

    @property
    def subject(self) -> Path:
        """The real file or folder, for the lock."""
        return local(self.location).resolve()

    @property
    def record_path(self) -> Path:
        return record_for(self.subject)

    @abstractmethod
    def binding(self) -> tuple[str, bytes]:
        """For an undo record: a hash of what no patch changes, and a GGUF's alignment gap."""

    @abstractmethod
    def slots_for(self, default: bytes, tool_use: bytes | None, pad: bool) -> Slots:
        """The slots when they hold these templates. Without `tool_use`, `default` serves."""

    @abstractmethod
    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        """The name and text of each template in `slots`, those that loaders prefer first."""

    def carried_over(self, slots: Slots) -> Slots:
        """Slots from an undo record, placed where the model keeps its templates today."""
        return slots

    @abstractmethod
    def changes(
        self, slots: Slots, *, guarded: bool, copying: bool = False, gap: bytes | None = None
    ) -> list[Change]:
        """How to give the model these slots in place. Each source is spelt as it was reached."""
