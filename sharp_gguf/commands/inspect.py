"""`inspect`: what a target holds, read without rendering anything."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from sharp_gguf.commands.advising import advised
from sharp_gguf.commands.odd_quants import odd_quants
from sharp_gguf.commands.status import status_of
from sharp_gguf.container.constants import TEMPLATE_KEY
from sharp_gguf.errors import SharpError
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import FamilyMatch, guard_findings, identify, match_family, owner_of
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.models.gguf_model import GgufModel
from sharp_gguf.models.locations import Address
from sharp_gguf.models.settings import Field
from sharp_gguf.models.siblings import Sibling, sibling_of
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.overlay.stored import folded
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.runtimes.parsers import parser_for
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.discovery import FoundModel, for_each
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_target, open_template
from sharp_gguf.stores.selecting import find, select

_LONG_LINE_CHARS = 300
_BETWEEN_TAGS = re.compile(r"(?<=[%}]\})(?=\{[{%])")


class NextStep(NamedTuple):
    """A command that a user may want to run next, and what it is for."""

    aim: str
    command: str

    def __str__(self) -> str:
        return f"to {self.aim}: {self.command}"


@dataclass(frozen=True)
class Inspection:
    """What one target holds, as far as that can be told without running its template."""

    path: str
    error: SharpError | None = None
    """Why the target could not be read. The other fields are then empty."""
    format: str | None = None
    name: str | None = None
    architecture: str | None = None
    quant: str | None = None
    size_bytes: int | None = None
    shards: int | None = None
    accessory: str | None = None
    template: Identity = field(default_factory=lambda: Identity("none"))
    slot_bytes: int | None = None
    """The room that a GGUF has for a template, padding included."""
    named_templates: tuple[str, ...] = ()
    llama_cpp_parser: str | None = None
    guard_problems: tuple[str, ...] | None = None
    """Why llama.cpp would misread its replies. None if we do not know that for its family."""
    guard_summary: str | None = None
    """What its template holds if there are no such problems, in words."""
    undo_record: bool = False
    differs_from_siblings: bool = False
    warnings: tuple[str, ...] = ()
    program: str | None = None
    """The program that keeps it, for an installed model."""
    listed_as: str | None = None
    """The name that this program shows."""
    address: str | None = None
    """What to type for it. It names this model and nothing else."""
    specials: Specials = field(default_factory=Specials)
    """Its BOS and EOS tokens, and whether BOS is added."""
    tokens_differ_from_siblings: bool = False
    metadata: Mapping[str, Field] | None = None
    steps: tuple[NextStep, ...] = ()
    mend_status: MendStatus | None = None

    @property
    def next_step(self) -> str | None:
        """All of its `steps` in one line."""
        return "; ".join(map(str, self.steps)) or None


def inspect(*targets: Address, installed: bool = False, metadata: bool = False) -> list[Inspection]:
    """Describe each target. A folder stands for the models below it.

    `installed` adds the models of Ollama, LM Studio, the Hugging Face cache and llama.cpp.
    `metadata` lists every key.
    """
    models = select(targets, installed)
    opened = for_each(models, partial(_inspect_one, metadata=metadata), _unread)
    by_template: dict[Target, Sibling] = {}
    by_tokens: dict[Target, Sibling] = {}
    for inspection, target in opened:
        sibling = sibling_of(target) if target else None
        if target and sibling:
            by_template[target] = sibling
            by_tokens[target] = sibling._replace(trait=inspection.specials)
    odd_templates, odd_tokens = odd_quants(by_template), odd_quants(by_tokens)
    return [
        replace(
            inspection,
            differs_from_siblings=target in odd_templates,
            tokens_differ_from_siblings=target in odd_tokens,
            program=found.program,
            listed_as=found.listed_as,
            address=found.address,
        )
        for found, (inspection, target) in zip(models, opened, strict=True)
    ]


def read_template(target: Address) -> bytes:
    """Return the exact bytes of a target's default template, without our padding."""
    return open_template(find(target)).templates[DEFAULT]


def diff(target: Address, other: Address) -> str:
    """Return a unified diff from one default template to another, or "" if they are the same."""
    import difflib

    before, after = _readable_lines(target), _readable_lines(other)
    return "\n".join(difflib.unified_diff(before, after, str(target), str(other), lineterm=""))


def _readable_lines(address: Address) -> list[str]:
    """Return a template's lines, with a verified overlay summed up and long lines broken."""
    template = read_template(address)
    text, identity = template.decode(errors="backslashreplace"), identify(template)
    if identity.kind == "overlay" and not identity.is_outdated:
        text = folded(text)
    lines: list[str] = []
    for line in text.split("\n"):
        # A compact template is one long line, of which no one could read a diff.
        lines += _BETWEEN_TAGS.split(line) if len(line) > _LONG_LINE_CHARS else [line]
    return lines


def _inspect_one(found: FoundModel, metadata: bool) -> tuple[Inspection, Target | None]:
    """Describe one target, and return it too, so that it can be compared with its siblings."""
    target = open_target(found.location)
    inspection = _describe(target, found.address)
    if metadata:
        inspection = replace(inspection, metadata=target.metadata())
    return inspection, target


def _unread(found: FoundModel, error: SharpError) -> tuple[Inspection, None]:
    """Describe a target that could not be read."""
    return Inspection(str(found.location), error), None


def _describe(target: Target, address: str) -> Inspection:
    """Read what can be told of one target without looking at the others."""
    text = target.text()
    has_record = isinstance(target, Model) and store_of(target.location).has_undo_record
    match = match_family(target)
    family = match.guard
    if family is None and match.identity.claim == "sharp":
        family = owner_of(match.identity.profile)
    guard_problems = None
    if family and text is not None:
        guard_problems = guard_findings(family, text, target.text(TOOL_USE))
    stored = target.slots[TEMPLATE_KEY] if isinstance(target, GgufModel) else None
    is_a_model = isinstance(target, Model) and not target.accessory
    has_a_status = is_a_model and (text is not None or has_record)
    status = status_of(target, address) if has_a_status else None
    steps = _steps(target, match, status, has_record, address) if is_a_model else ()
    return Inspection(
        path=str(target.location),
        format=target.form,
        name=target.name,
        architecture=match.traits.architecture or target.architecture,
        quant=target.quant,
        size_bytes=target.size_bytes,
        shards=len(target.shards) if isinstance(target, GgufModel) else None,
        accessory=target.accessory,
        template=match.identity,
        slot_bytes=None if stored is None else len(stored),
        named_templates=tuple(sorted(target.templates.keys() - {DEFAULT})),
        llama_cpp_parser=None if text is None else parser_for(text).name,
        guard_problems=guard_problems,
        guard_summary=family.guard_summary if family else None,
        undo_record=has_record,
        warnings=target.warnings(),
        specials=_specials(target),
        steps=tuple(steps),
        mend_status=status,
    )


def _specials(target: Target) -> Specials:
    with suppress(SharpError):  # a damaged tokenizer file does not hide the template
        return target.specials()
    return Specials()


def _steps(
    target: Target, match: FamilyMatch, status: MendStatus | None, has_record: bool, address: str
) -> Iterator[NextStep]:
    """Yield what a user may want to run next for one model."""

    def step(aim: str, command: Command) -> NextStep:
        return NextStep(aim, str(advised(command, target, address)))

    if status is None and match.bundled:
        yield step("embed Sharp", Command("patch"))
    elif status is None:
        yield step("embed a template", Command("patch", template=TemplateOptions(source="FILE")))
    elif status.name == "in effect":
        yield NextStep("test it", str(Command("check").on(target.location, address)))
    elif status.name == "not mended" and match.bundled:
        drop = ["template"] if match.identity.is_our_work else []
        yield step("embed Sharp", Command("patch", template=TemplateOptions(drop=drop)))
        yield step("mend it, and add no prompt", Command("fix"))
    elif status.next_step:
        yield NextStep(status.aim, status.next_step)
    if not has_record or (status and status.name == "lost"):
        return
    restore = Command("restore").on(target.location, address)
    if status and status.name == "edited":
        yield NextStep("discard the edit, and undo", str(restore.with_run(force=True)))
    else:
        yield NextStep("undo", str(restore))
