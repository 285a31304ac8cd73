"""`--split`: a header that grows goes into a new first shard, and no tensor moves.

The undo record lies beside the first shard, and takes in the one from before the split.
`docs/safety.md` has the order of the steps, and why every state between them can be undone.
"""

import io
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.header import scan
from sharp_gguf.container.shards import shard_names, stem_of
from sharp_gguf.container.splices import Splice, read_span
from sharp_gguf.container.splitting import first_shard, second_head
from sharp_gguf.errors import RefusedError
from sharp_gguf.models.base import Guard, Model
from sharp_gguf.models.gguf_model import GgufModel, binding_of, check_written
from sharp_gguf.models.locations import Location, plain_path
from sharp_gguf.planning.in_place import digest_behind, history_of, is_body_of
from sharp_gguf.storage import undo
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.names import fits
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.undo import Record, Slots, Split


class Names(NamedTuple):
    """A model's name as one file, and its two names once it is split."""

    whole: Path
    first: Path
    second: Path


def names_for(path: Path) -> Names:
    """Return a split model's three file names, given any one of them."""
    first, second = (path.with_name(name) for name in shard_names(path.name, 2))
    return Names(path.with_name(f"{stem_of(path.name)}.gguf"), first, second)


def is_a_copy(plan: Plan, model: Model) -> bool:
    """Tell whether the plan writes a model's tensors again."""
    has_tensors = isinstance(model, GgufModel) and model.header.tensor_count
    return bool(has_tensors) and plan.changes[0].action == "write"


def can_split(model: Model) -> bool:
    """Tell whether `--split` would be accepted for the model."""
    try:
        return isinstance(model, GgufModel) and bool(_head_for(model))
    except RefusedError:
        return False


def plan_split(model: Model, slots: Slots, guard: Guard | None) -> tuple[Plan, list[str]]:
    """Return the plan that puts the new header into a first shard, and its warnings."""
    assert isinstance(model, GgufModel)
    whole, first, second = names_for(model.subject)
    head, end_offset = _head_for(model), model.header.data_offset
    with whole.open("rb") as file:
        data = first_shard(file, model.header, model.splices(slots, copying=False))
        old_head = read_span(file, 0, head.offset + len(head.old))
    split = Split(old_head, end_offset, digest_behind(whole, len(old_head), end_offset))
    held, shard, history = model.held(slots), io.BytesIO(data), history_of(model)
    binding = binding_of(shard, scan(shard, len(data)), held)
    new = Record(*binding, held, held, {**held, **slots}, split=split, earlier=history.record)
    record, warnings = RecordChange(undo.record_for(first), None, new), history.warnings
    if (old := undo.read_record(record.path)) is not None:
        aside = undo.aside_for(record.path, old)
        record = replace(record, old=undo.fingerprint(old), set_aside=aside)
        warnings.append(f"an undo record of an earlier set is kept as {aside.name}")
    stamp, check = model.shards[0].stamp, partial(check_written, slots=slots, guard=guard)
    changes = (
        Change(whole, stamp, second, "rename"),
        Change(whole, stamp, second, "overwrite", (head,), end_offset),
        Change(first, None, first, "write", (Splice("the header", 0, b"", data),), check=check),
    )
    taken_in = None if history.data is None else history.giving_way_to(None)
    return Plan(
        first, changes, in_place=True, record=record, other_name=whole, other_record=taken_in
    ), warnings


def _head_for(model: GgufModel) -> Splice:
    if why := _why_not(model, names_for(model.subject)):
        advice = "Without --split, the model is copied."
        raise RefusedError(f"cannot be split: {why}", advice=advice)
    with model.subject.open("rb") as file:
        return second_head(file, model.header)


def _why_not(model: GgufModel, names: Names) -> str | None:
    if len(model.shards) > 1:
        return "it is a set already, and its first shard holds tensors"
    if plain_path(model.location).is_symlink():
        return "it is a link, which would then point at nothing"
    if model.subject != names.whole:
        return "its name does not end in .gguf, or is that of a shard"
    if not fits(names.first):
        return "its name is too long to take a shard's ending"
    taken = [path for path in names[1:] if os.path.lexists(path)]
    return f"the name {taken[0].name} is taken" if taken else None


class Unsplit(NamedTuple):
    """The way back from a split, whether it was finished or stopped."""

    plan: Plan
    names: Names
    record: Record | None
    """None unless both shards are there."""


def plan_unsplit(location: Location) -> Unsplit | None:
    """Plan the way back from a split, given the old name or a new one. None if there was none."""
    if not (isinstance(location, Path) and location.suffix == ".gguf"):
        return None
    names = whole, first, second = names_for(location.parent.resolve() / location.name)
    if location.name not in (name.name for name in names) or location.is_symlink():
        return None
    if not fits(first):  # so it was never split
        return None
    nothing, path = Change(first, stamp_of(first), first, "keep"), undo.record_for(first)
    if (data := undo.read_record(path)) is None:
        is_litter = os.path.lexists(lock_for(first)) and not nothing.stamp and whole.exists()
        return (
            Unsplit(Plan(first, (nothing,), in_place=True, other_name=whole), names, None)
            if is_litter
            else None
        )
    record, body = undo.decode(data, path), second if os.path.lexists(second) else whole
    if not (record.split and is_body_of(record.split, body)):
        return None
    if body == second and os.path.lexists(whole):
        if location.name == whole.name:  # another file, with a history of its own
            return None
        raise RefusedError(f"its old name is taken: {whole.name}", advice="Move that file away.")
    stamp = stamp_of(body)
    with body.open("rb") as file:
        head = Splice("the first bytes", 0, file.read(len(record.split.head)), record.split.head)
    changes = (
        replace(nothing, action="remove" if nothing.stamp else "keep"),
        Change(body, stamp, body, "keep" if head.old == head.new else "overwrite", (head,)),
        Change(body, stamp, whole, "keep" if body == whole else "rename"),
    )
    removal = RecordChange(path, undo.fingerprint(data), None)
    earlier = _handed_back(record.earlier, undo.record_for(whole)) if record.earlier else None
    plan = Plan(
        first, changes, in_place=True, record=removal, other_name=whole, other_record=earlier
    )
    return Unsplit(plan, names, record if nothing.stamp and body == second else None)


def _handed_back(earlier: Record, path: Path) -> RecordChange:
    """Put the earlier record back. One that is there and is another file's is kept aside."""
    if (data := undo.read_record(path)) is None:
        return RecordChange(path, None, earlier)
    is_the_same = undo.decode(data, path).original == earlier.original
    aside = None if is_the_same else undo.aside_for(path, data)
    return RecordChange(path, undo.fingerprint(data), earlier, aside)
