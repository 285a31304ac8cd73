"""`--split`: a header that grows goes into a new first shard, and no tensor moves.

The undo record lies beside the first shard, and takes in the one from before the split.
`docs/design.md` has the order of the steps, and why every state between them can be undone.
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
from sharp_gguf.container.splitting import first_shard, second_shard_splice
from sharp_gguf.errors import RefusedError
from sharp_gguf.models.base import Guard, Model
from sharp_gguf.models.gguf_model import GgufModel, binding_of, check_written
from sharp_gguf.models.locations import Location, plain_path
from sharp_gguf.planning.in_place import digest_behind, history_of, is_second_shard_of
from sharp_gguf.storage import undo
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.names import fits
from sharp_gguf.storage.plan import Action, Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.undo import Record, Slots, Split


class SplitNames(NamedTuple):
    """A model's name as one file, and its two names once it is split."""

    unsplit: Path
    first: Path
    second: Path


def names_for(path: Path) -> SplitNames:
    """Return a split model's three file names, given any one of them."""
    first, second = (path.with_name(name) for name in shard_names(path.name, 2))
    return SplitNames(path.with_name(f"{stem_of(path.name)}.gguf"), first, second)


def copies_tensors(plan: Plan, model: Model) -> bool:
    """Tell whether the plan writes the model's tensors again, which `--split` would avoid."""
    has_tensors = isinstance(model, GgufModel) and model.header.tensor_count
    return bool(has_tensors) and plan.changes[0].action == "write"


def can_split(model: Model) -> bool:
    """Tell whether `--split` would be accepted for the model."""
    try:
        return isinstance(model, GgufModel) and bool(_head_splice(model))
    except RefusedError:
        return False


def plan_split(model: Model, slots: Slots, guard: Guard | None) -> tuple[Plan, list[str]]:
    """Return the plan that puts the new header into a first shard, and its warnings."""
    assert isinstance(model, GgufModel)
    names = names_for(model.subject)
    head_splice = _head_splice(model)
    data_offset = model.header.data_offset
    with names.unsplit.open("rb") as file:
        new_shard = first_shard(file, model.header, model.splices(slots, copying=False))
        old_head = read_span(file, 0, head_splice.offset + len(head_splice.old))

    history = history_of(model)
    held = model.held(slots)
    stream = io.BytesIO(new_shard)
    binding = binding_of(stream, scan(stream, len(new_shard)), held)
    new_record = Record(
        binding=binding.digest,
        gap=binding.gap,
        original=held,
        before=held,
        after={**held, **slots},
        split=Split(
            head=old_head,
            rest_end_offset=data_offset,
            rest_sha256=digest_behind(names.unsplit, len(old_head), data_offset),
        ),
        earlier=history.record,
    )
    record = _first_shards_record(names.first, new_record)
    warnings = history.warnings
    if record.set_aside:
        warnings.append(f"an undo record of an earlier set is kept as {record.set_aside.name}")

    stamp = model.shards[0].stamp
    renaming = Change(names.unsplit, stamp, names.second, "rename")
    new_head = replace(
        renaming, action="overwrite", splices=(head_splice,), data_offset=data_offset
    )
    new_first_shard = Change(
        source=names.first,
        stamp=None,
        target=names.first,
        action="write",
        splices=(Splice("the header", 0, b"", new_shard),),
        check=partial(check_written, slots=slots, guard=guard),
    )
    plan = Plan(
        subject=names.first,
        changes=(renaming, new_head, new_first_shard),
        in_place=True,
        record=record,
        other_name=names.unsplit,
        other_record=None if history.data is None else history.replaced_by(None),
    )
    return plan, warnings


def _first_shards_record(first: Path, new: Record) -> RecordChange:
    """Plan the record beside a new first shard. Any that lies there already is kept aside."""
    path = undo.record_for(first)
    old = undo.read_record(path)
    if old is None:
        return RecordChange(path, old=None, new=new)
    aside = undo.aside_for(path, old)
    return RecordChange(path, old=undo.fingerprint(old), new=new, set_aside=aside)


def _head_splice(model: GgufModel) -> Splice:
    """Return the edit that makes the model's file a second shard, or refuse to split it."""
    why = _why_not(model, names_for(model.subject))
    if why:
        advice = "Without --split, the model is copied."
        raise RefusedError(f"cannot be split: {why}", advice=advice)
    with model.subject.open("rb") as file:
        return second_shard_splice(file, model.header)


def _why_not(model: GgufModel, names: SplitNames) -> str | None:
    """Return why the model cannot be split, or None if it can."""
    if len(model.shards) > 1:
        return "it is split already, and its first file holds weights too"
    if plain_path(model.location).is_symlink():
        return "it is a link, which would then point at nothing"
    if model.subject != names.unsplit:
        return "its name does not end in .gguf, or is that of a shard"
    if not fits(names.first):
        return "its name is too long to take a shard's ending"
    taken = [path for path in (names.first, names.second) if os.path.lexists(path)]
    return f"the name {taken[0].name} is taken" if taken else None


class UnsplitPlan(NamedTuple):
    """The way back from a split, whether it was finished or stopped."""

    plan: Plan
    names: SplitNames
    record: Record | None
    """The split's undo record if the split was finished, and None if it was stopped."""


def plan_unsplit(location: Location) -> UnsplitPlan | None:
    """Plan the way back from a split, given the old name or a new one. None if there was none."""
    if not (isinstance(location, Path) and location.suffix == ".gguf"):
        return None
    names = names_for(location.parent.resolve() / location.name)
    if location.name not in (path.name for path in names) or location.is_symlink():
        return None
    if not fits(names.first):  # so it was never split
        return None
    first_shard_kept = Change(names.first, stamp_of(names.first), names.first, "keep")
    has_first_shard = first_shard_kept.stamp is not None
    plan = Plan(names.first, (first_shard_kept,), in_place=True, other_name=names.unsplit)

    record_path = undo.record_for(names.first)
    data = undo.read_record(record_path)
    if data is None:
        # A run that was killed before it wrote the record leaves its lock, which the plan clears.
        if (
            os.path.lexists(lock_for(names.first))
            and not has_first_shard
            and names.unsplit.exists()
        ):
            return UnsplitPlan(plan, names, record=None)
        return None
    record = undo.decode(data, record_path)
    was_renamed = os.path.lexists(names.second)
    tensor_file = names.second if was_renamed else names.unsplit
    if not (record.split and is_second_shard_of(record.split, tensor_file)):
        return None
    if was_renamed and os.path.lexists(names.unsplit):
        if location.name == names.unsplit.name:  # another file, with a history of its own
            return None
        cause = f"its old name is taken: {names.unsplit.name}"
        raise RefusedError(cause, advice="Move that file away.")

    first_step = replace(first_shard_kept, action="remove" if has_first_shard else "keep")
    plan = replace(
        plan,
        changes=(first_step, *_changes_back(tensor_file, record.split, names.unsplit)),
        record=RecordChange(record_path, old=undo.fingerprint(data), new=None),
    )
    if record.earlier:
        earlier = _handed_back(record.earlier, undo.record_for(names.unsplit))
        plan = replace(plan, other_record=earlier)
    was_finished = has_first_shard and was_renamed
    return UnsplitPlan(plan, names, record if was_finished else None)


def _changes_back(tensor_file: Path, split: Split, old_name: Path) -> tuple[Change, Change]:
    """Return the steps that give the file of tensors its old first bytes, and its old name."""
    stamp = stamp_of(tensor_file)
    with tensor_file.open("rb") as file:
        head = Splice("the first bytes", 0, file.read(len(split.head)), split.head)
    head_action: Action = "keep" if head.old == head.new else "overwrite"
    name_action: Action = "keep" if tensor_file == old_name else "rename"
    return (
        Change(tensor_file, stamp, tensor_file, head_action, (head,)),
        Change(tensor_file, stamp, old_name, name_action),
    )


def _handed_back(earlier: Record, path: Path) -> RecordChange:
    """Put the earlier record back. One that is there and is another file's is kept aside."""
    data = undo.read_record(path)
    if data is None:
        return RecordChange(path, old=None, new=earlier)
    is_the_same = undo.decode(data, path).original == earlier.original
    aside = None if is_the_same else undo.aside_for(path, data)
    return RecordChange(path, old=undo.fingerprint(data), new=earlier, set_aside=aside)
