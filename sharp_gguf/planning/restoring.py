"""Planning a restore from a model's undo record."""

from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import identify, identity_of
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.models.locations import on_disk
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.in_place import (
    drops_an_original,
    holds_our_write,
    is_in_our_file,
    relocated,
)
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.result import Result
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Plan, RecordChange
from sharp_gguf.storage.undo import Record, Slots


def plan_restore(model: Model, force: bool) -> Result:
    """Plan what gives the model's own files their original bytes, and removes the undo record."""
    data = undo.read_record(model.record_path)
    if data is not None:
        return _from_record(model, data, force)
    identity = identity_of(model)
    slots = model.slots
    warnings = []
    if identity.is_our_work:
        slots = _without_a_record(model, identity, force)
        warnings.append("without an undo record, the bytes may differ from the publisher's")
    changes = tuple(model.changes(slots))
    return restored(model, Plan(model.subject, changes, in_place=True), slots, warnings)


def _without_a_record(model: Model, identity: Identity, force: bool) -> Slots:
    """Take an overlay off by force. Sharp has no vendor's template below it, and is refused."""
    if force and identity.claim != "sharp":
        default = vendors_text(model.text(DEFAULT) or "")
        for_tools = vendors_text(model.text(TOOL_USE) or "")
        return model.slots_for(default.encode(), for_tools.encode() or None, spare_bytes=None)
    way = "--force takes the mends off the template, and any edit that was made to them is lost."
    if identity.claim == "sharp":
        source = model.base_model or "hf://OWNER/REPO"
        options = TemplateOptions(source=source, drop=["all"])
        stock = Command("patch", template=options).on(model.location)
        way = f"To embed the stock template from the publisher's repository: {stock}"
    raise UnsupportedError(
        f"has no undo record: there is no {model.record_path.name} beside it",
        advice=f"If the model was moved or renamed, move its record too. {way}",
    )


def require_explained(model: Model, record: Record, force: bool) -> None:
    """Refuse another file's record, and without `force` to undo what someone else has written."""
    edited_slots = record.unexplained(model.held(record.original), can_tear=model.is_overwritten)
    if record.binding != model.binding(record.original).digest:
        _require_force_for_a_changed_header(model, record, edited_slots, force)
    elif edited_slots and not force:
        what = "a setting" if all(map(undo.is_setting, edited_slots)) else "its template"
        raise RefusedError(
            f"{what} was edited, or replaced by something else, since sharp-gguf changed it",
            advice=f"If the model was downloaded again, delete {model.record_path.name}. "
            "To discard the change and put what was recorded back, use --force.",
        )


def _require_force_for_a_changed_header(
    model: Model, record: Record, edited_slots: set[str], force: bool
) -> None:
    """Refuse a record that fits no longer. `force` counts only if the model has a write of ours."""
    name = model.record_path.name
    cause = f"the undo record {name} belongs to another file, or a setting has changed"
    removes_the_file = bool(record.split) or is_in_our_file(record, model)
    if not (removes_the_file or holds_our_write(record, model)):
        raise RefusedError(cause, advice=f"If the model was downloaded again, delete {name}.")
    if not force:
        fate = "discards" if removes_the_file or edited_slots else "keeps"
        advice = f"If another program edited it, --force restores and {fate} that edit."
        raise RefusedError(cause, advice=advice)


def _from_record(model: Model, data: bytes, force: bool) -> Result:
    """Plan the restore of a model whose undo record has these bytes."""
    path = model.record_path
    recorded = undo.decode(data, path)
    if recorded.split:
        advice = "Give the shards their names back, or restore the files that a link points at."
        raise RefusedError(
            "was made by --split, and its second shard is not the recorded one", advice=advice
        )
    record = relocated(recorded, model)
    require_explained(model, record, force)
    slots = {
        name: record.original.get(name, value)
        for name, value in model.held(record.original).items()
    }
    changes = tuple(model.changes(slots, back_to=record))
    aside = None
    warnings = []
    if drops_an_original(recorded, model):
        aside = undo.aside_for(path, data)
        warnings.append(
            "one original template was not put back, because the file that held it is gone: "
            f"the undo record is kept as {aside.name}"
        )
    removal = RecordChange(path, old=undo.fingerprint(data), new=None, set_aside=aside)
    plan = Plan(model.subject, changes, in_place=True, record=removal)
    return restored(model, plan, slots, warnings)


def restored(model: Model, plan: Plan | None, slots: Slots, warnings: list[str]) -> Result:
    """Describe a plan that leaves the model with `slots`."""
    path = on_disk(model.location)
    template = identify(model.templates_by_name(slots).get(DEFAULT))
    if template.is_our_work:
        warnings = [
            *warnings,
            "the model still holds a template written by sharp-gguf, since it already held that "
            "when this undo record was started. If you have an earlier record, put that one "
            "beside the model, and restore again",
        ]
    return Result(
        str(model.location),
        "planned",
        output=path,
        previous=identity_of(model),
        template=template,
        plan=plan,
        warnings=tuple(warnings),
    )
