"""What an earlier run made of a model, where the model itself does not hold it.

A name proves nothing, so it counts only if the weights and the vocabulary are the same.
"""

from sharp_gguf.families.known import identify, identity_of, match_family
from sharp_gguf.models.base import DEFAULT, LostTemplates, Model
from sharp_gguf.models.settings import Settings
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.in_place import relocated
from sharp_gguf.storage import undo
from sharp_gguf.storage.undo import Record


def lost_templates(model: Model) -> LostTemplates | None:
    """Return the templates that we wrote for the model, if it holds none of ours any more."""
    if not model.surroundings.keeps_undo_records or _holds_our_template(model):
        return None
    record = _record_of(model)
    if record:
        now = model.templates_by_name(model.held(record.original))
        original = model.templates_by_name(record.original)
        written = model.templates_by_name(record.after)
        is_gone = written not in (original, now)
        if is_gone and (now == original or identify(written.get(DEFAULT)).is_our_work):
            return LostTemplates(written, fits=now == original)
    for lost in model.surroundings.replaced_templates(model):
        if identify(lost.templates.get(DEFAULT)).is_our_work:
            return lost
    return None


def lost_settings(model: Model) -> Settings:
    """Return the settings that we had changed, and that a new download has taken back."""
    if not model.surroundings.keeps_undo_records:
        return Settings()
    lost = dict(model.surroundings.replaced_settings(model))
    record = _record_of(model)
    if record:
        held = model.held(record.original)
        for name, written in undo.settings_in(record.after).items():
            if held[name] == record.original[name] != written:
                lost[name] = written
    return model.settings_for(lost) if lost else Settings()


def original_templates(model: Model) -> dict[str, bytes]:
    """Return the templates that the model had before we changed it, if its record has them."""
    record = _record_of(model) if model.surroundings.keeps_undo_records else None
    return model.templates_by_name(record.original) if record else {}


def _holds_our_template(model: Model) -> bool:
    return identity_of(model).is_our_work


def _record_of(model: Model) -> Record | None:
    """Return the model's record if it is for these weights, or our template vouches for it."""
    recorded = undo.load(model.record_path)
    if recorded is None:
        return None
    record = relocated(recorded, model)
    if record.binding != model.binding(record.original).digest:
        return None
    is_the_same_model = _holds_our_template(model) or record.weights == model.weights_digest()
    return record if is_the_same_model else None


def as_if_written_whole(model: Model) -> Model:
    """Return the model with the template of our last write, if a crash left that half written.

    Such a template starts as ours do and differs from ours, but it is nobody's edit either.
    """
    if not (model.surroundings.keeps_undo_records and _is_edited(model)):
        return model
    record = undo.load(model.record_path)
    if record is None:
        return model
    held = model.held(record.original)
    is_half_written = record.unexplained(held, can_tear=False)
    if is_half_written and not record.unexplained(held, can_tear=model.is_overwritten):
        return model.holding(model.templates_by_name(record.after))
    return model


def _is_edited(model: Model) -> bool:
    return any(identify(template).kind == "edited" for template in model.templates.values())


def with_template_file(model: Model) -> Model | None:
    """Return the model as it is served with the template file that `fix` last wrote for it."""
    template = model.surroundings.template_file(model)
    if template is None or _is_edited(model):  # the file must not hide an edit of the model itself
        return None
    return holding_ours(model, template)


def holding_ours(model: Model, template: bytes) -> Model | None:
    """Return the model as if it held `template`, or None unless that was made for this model."""
    if identify(template).claim == "sharp":
        return model.holding({DEFAULT: template}) if match_family(model).family else None
    vendors_in_model = vendors_text(model.text() or "")
    vendors_in_template = vendors_text(template.decode(errors="replace"))
    if vendors_in_template != vendors_in_model:
        from sharp_gguf.jinja.portable import for_llama_cpp

        if vendors_in_template != for_llama_cpp(vendors_in_model):
            return None
    return model.holding({DEFAULT: template})
