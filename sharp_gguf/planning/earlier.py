"""What an earlier run made of a model, where the model itself does not hold it.

A name proves nothing, so it counts only if the weights and the vocabulary are the same.
"""

from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.errors import SharpError
from sharp_gguf.families.known import identify, match_family
from sharp_gguf.models.base import DEFAULT, Model
from sharp_gguf.models.locations import read_small
from sharp_gguf.models.opening import open_model
from sharp_gguf.models.settings import Settings
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.in_place import relocated
from sharp_gguf.storage import undo
from sharp_gguf.storage.undo import Record
from sharp_gguf.stores.hub_cache.data_folder import template_file_for
from sharp_gguf.stores.hub_cache.relinking import file_records, template_in_files


class Lost(NamedTuple):
    templates: dict[str, bytes]
    """Those that we had written, and that a new download has replaced."""
    fits: bool = False
    """Whether the download has the very templates that those took the place of."""


def lost_by(model: Model) -> Lost | None:
    if not model.is_local or identify(model.templates.get(DEFAULT)).is_our_work:
        return None
    if record := _record_of(model):
        held = model.held(record.original)
        now, old, new = (
            dict(reversed(model.templates_in(slots)))
            for slots in (held, record.original, record.after)
        )
        if new != old and now != new and (now == old or identify(new.get(DEFAULT)).is_our_work):
            return Lost(new, now == old)
    if not (cached := model.cached):
        return None
    records = file_records(cached).values() if model.form == "folder" else ()
    written = [record.after for record in records if record.weights == model.weights_digest()]
    if (template := template_in_files(written)) and identify(template).is_our_work:
        return Lost({DEFAULT: template})
    for other in cached.in_each_snapshot()[1:] if cached.has_records else ():
        with suppress(SharpError):
            earlier = open_model(other.path)
            if identify(earlier.templates.get(DEFAULT)).is_our_work and _is_same(earlier, model):
                return Lost(earlier.templates)
    return None


def lost_settings(model: Model) -> Settings:
    """Those that we had changed, and that are as they first were again."""
    if not (model.is_local and (record := _record_of(model))):
        return Settings()
    held, written = model.held(record.original), undo.settings_in(record.after).items()
    return model.settings_for(
        {name: new for name, new in written if held[name] == record.original[name] != new}
    )


def _record_of(model: Model) -> Record | None:
    if (found := undo.load(model.record_path)) is None:
        return None
    record = relocated(found, model)
    is_same = record.binding == model.binding(record.original)[0]
    return record if is_same and record.weights == model.weights_digest() else None


def _is_same(model: Model, other: Model) -> bool:
    same_weights = model.weights_digest() == other.weights_digest()
    return same_weights and model.vocabulary().by_id == other.vocabulary().by_id


def fingerprint_of(model: Model) -> str:
    """For a record that does not lie with its model."""
    return f"{model.binding()[0]} {model.weights_digest()}"


def with_template_file(model: Model) -> Model | None:
    """A cached model as it is served with the template file that `fix` wrote for it."""
    if not ((file := template_file_for(model.location)) and file.is_file()):
        return None
    record = undo.load(undo.record_for(file))
    if record and record.weights != fingerprint_of(model):
        return None
    return holding_ours(model, read_small(file))


def holding_ours(model: Model, template: bytes) -> Model | None:
    """The model as if it held what an earlier run made of its template. None for any other."""
    own, theirs = map(vendors_text, (model.text() or "", template.decode(errors="replace")))
    if identify(template).claim == "sharp":
        return model.holding({DEFAULT: template}) if match_family(model).family else None
    if theirs != own:
        from sharp_gguf.jinja.portable import for_llama_cpp

        if theirs != for_llama_cpp(own):
            return None
    return model.holding({DEFAULT: template})
