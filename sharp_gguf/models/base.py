"""What every holder of a template can tell, and what a model that we can change adds to that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Self

from sharp_gguf.container.splices import read_span
from sharp_gguf.models.locations import Location, Readable, on_disk
from sharp_gguf.models.settings import Field, Settings
from sharp_gguf.models.vocabulary import Specials, Vocabulary, specials_in
from sharp_gguf.storage.plan import Change
from sharp_gguf.storage.undo import Record, Slots, record_for

DEFAULT = "default"
TOOL_USE = "tool_use"
"""The name of the template that some models have for requests with tools."""
_SAMPLE_COUNT = 64
_SAMPLE_BYTES = 256
Guard = Callable[[str], str | None]
"""A function that says what is wrong with a template that was read back, or returns None."""


class Binding(NamedTuple):
    """What ties an undo record to one model."""

    digest: str
    """A hash of what no patch changes."""
    gap: bytes
    """The bytes between a GGUF's header and its data. A folder has none."""


class LostTemplates(NamedTuple):
    """Templates that we wrote for a model, and that it no longer holds."""

    templates: dict[str, bytes]
    fits: bool = False
    """Whether the model again has the very templates that ours took the place of."""


class Surroundings:
    """What a model's store knows of it besides its files, such as where its undo record is.

    This class answers for a model that stands alone, with its undo record beside it.
    """

    name: str | None = None
    """What the model is called, if the name of its folder does not say."""
    takes_new_files = True
    """Whether a loader would see a file that is added to the model's folder."""
    changes_in_place = True
    """Whether `--in-place` can change the model. In a cache, only `--relink` can."""
    keeps_undo_records = True
    """Whether the model can have an undo record. One that is only ever read cannot."""

    def record_path(self, model: "Model") -> Path:
        """Return where the model's undo record lies, or would lie."""
        return record_for(model.subject)

    def restore_discards_edits(self, model: "Model") -> bool:
        """Tell whether a restore removes the very file that the model is read from."""
        return False

    def template_file(self, model: "Model") -> bytes | None:
        """Return the template that was last written for the model, if it went into another file."""
        return None

    def replaced_templates(self, model: "Model") -> Iterable[LostTemplates]:
        """Yield the templates that earlier downloads of the same model were left with."""
        return ()

    def replaced_settings(self, model: "Model") -> Slots:
        """Return the settings that we gave to earlier downloads, and that this one lacks."""
        return {}

    def obstacles(self, target: "Target") -> tuple[str, ...]:
        """Return why the program that keeps the model would not use its template."""
        return ()


class Target:
    """Anything that holds a chat template: a model, a lone template, or a server's report."""

    form: ClassVar[Literal["gguf", "folder", "file"]]
    location: Location
    surroundings = Surroundings()
    templates: dict[str, bytes]
    """Its templates by name, without our padding."""
    size_bytes: int | None = None
    architecture: str | None = None
    name: str | None = None
    quant: str | None = None
    accessory: str | None = None
    """What the file is, if it is not a language model."""
    is_for_mlx: bool = False
    """Whether its weights are quantized in MLX's own way."""
    is_an_embedder: bool = False
    """Whether it gives vectors or scores, and so needs no chat template."""
    has_vision_config: bool = False
    base_model: str | None = None
    """The address of the model that it was made from, if it names one."""

    def text(self, name: str = DEFAULT) -> str | None:
        """Return one of its templates as text, or None if it has none of that name."""
        return self.templates[name].decode(errors="replace") if name in self.templates else None

    def copies(self) -> list[bytes]:
        """Return every copy of a template that it holds. Loaders differ in which they take."""
        return [self.templates[DEFAULT]] if DEFAULT in self.templates else []

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Return its tokens, as they would be with the settings in `slots`."""
        return Vocabulary()

    def specials(self) -> Specials:
        """Return its BOS and EOS tokens, and whether BOS is added."""
        return specials_in(self.vocabulary())

    def metadata(self) -> dict[str, Field]:
        """Return every key that `inspect --metadata` lists."""
        return {}

    def warnings(self) -> tuple[str, ...]:
        """Return what may keep the default template from reaching the prompt."""
        warnings = self.obstacles(self.templates.get(DEFAULT), self.location)
        warnings += self.surroundings.obstacles(self)
        if self.text(TOOL_USE) not in (None, self.text()):
            for_tools = "requests with tools use the template `tool_use`, which is another one"
            return (for_tools, *warnings)
        return warnings

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Return the warnings that would remain if `template` were written to `at`."""
        return ()

    def why_bypassed(self) -> str | None:
        """Return why a runtime that loads the model would use no template, if that is known."""
        return None

    def files(self) -> list[Location]:
        """Return every file that it was read from."""
        return [self.location]


class Model(Target, ABC):
    """A target that can be changed in place. A slot stores one template, or one setting."""

    slots: Slots
    """The slots that hold its templates, or could hold one."""
    is_overwritten: ClassVar[bool] = False
    """Whether a change may be written into its file, which a crash can leave half done."""

    @property
    def subject(self) -> Path:
        """The real file or folder, for the lock."""
        return on_disk(self.location).resolve()

    @property
    def record_path(self) -> Path:
        """Where its undo record lies, or would lie."""
        return self.surroundings.record_path(self)

    @abstractmethod
    def binding(self, names: Iterable[str] = ()) -> Binding:
        """Return what ties an undo record to the model.

        The templates and the slots in `names` are left out of it, since we change those.
        """

    @abstractmethod
    def held(self, names: Iterable[str]) -> Slots:
        """Return what the model now holds in its templates' slots, and in the named settings."""

    @abstractmethod
    def slots_with(self, settings: Settings) -> Slots:
        """Return the slots that `settings` change. A bad key, value or token is refused."""

    @abstractmethod
    def settings_for(self, slots: Slots) -> Settings:
        """Turn slots back into settings, as far as `set` can spell them."""

    @abstractmethod
    def stopping_at(self, token: str) -> Iterator[Settings]:
        """Yield the ways to make `token` a stop and keep every other, the best first."""

    @abstractmethod
    def stopping_also_at(self, token: str, beside: Settings) -> Settings:
        """Return the setting that makes `token` one more stop, on top of the settings `beside`."""

    @abstractmethod
    def taking(self, specials: Specials) -> Settings:
        """Return the settings that give the model these tokens. A None leaves one as it is."""

    @abstractmethod
    def weights_digest(self) -> str:
        """Return a hash that tells its weights from a fine-tune's or another quant's."""

    def holding(self, templates: Mapping[str, bytes]) -> Self:
        """Return the model as it would be read with these templates."""
        changed = copy(self)
        changed.templates = {**self.templates, **templates}
        return changed

    def key_order(self) -> tuple[str, ...]:
        """Return its keys in their order, if a restore has to bring that order back."""
        return ()

    @abstractmethod
    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
        """Return the slots with these templates in them. Without `tool_use`, `default` serves.

        `spare_bytes` is the least padding for a slot that has to grow. None means no padding.
        """

    @abstractmethod
    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        """Return the name and text of each template in `slots`, loaders' first choice first."""

    def templates_by_name(self, slots: Slots) -> dict[str, bytes]:
        """Return, for each name, the template in `slots` that loaders would take first."""
        return dict(reversed(self.templates_in(slots)))

    def carried_over(self, slots: Slots) -> Slots:
        """Move the slots of an undo record to where the model keeps its templates today."""
        return slots

    @abstractmethod
    def changes(
        self,
        slots: Slots,
        *,
        guard: Guard | None = None,
        copying: bool = False,
        back_to: Record | None = None,
    ) -> list[Change]:
        """Plan to give the model these slots in place. Each source is spelt as it was reached.

        `back_to` is the record whose layout a restore brings back.
        """


def samples_of(file: Readable, start_offset: int, end_offset: int) -> bytes:
    """Read enough of the weights between two offsets to tell them from others."""
    size_bytes = end_offset - start_offset
    step_bytes = max(size_bytes // _SAMPLE_COUNT, 1)
    samples = [
        read_span(file, offset, offset + _SAMPLE_BYTES)
        for offset in range(start_offset, end_offset, step_bytes)
    ]
    return b"%d\n" % size_bytes + b"".join(samples)
