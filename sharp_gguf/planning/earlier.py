"""What an earlier run made of a model, where the model itself does not hold it."""

from pathlib import Path
from typing import NamedTuple

from sharp_gguf.families.known import identify
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.planning.in_place import for_today
from sharp_gguf.storage import undo
from sharp_gguf.storage.undo import KEY, Slots
from sharp_gguf.targets.base import DEFAULT, Model
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import read_small


class Lost(NamedTuple):
    templates: dict[str, bytes]
    """Those that we had written, if they are gone."""
    fits: bool
    """Whether the download has the very templates that those took the place of."""
    settings: Slots
    """Those that we had changed, and that the download has as they first were."""


def lost_by(model: Model) -> Lost | None:
    """In a cache, a new commit is a new snapshot, so the record may be that of another."""
    if not isinstance(model.location, Path) or identify(model.templates.get(DEFAULT)).is_our_work:
        return None
    others = model.cached.with_records() if model.cached else []
    path = model.record_path if not others or model.record_path.exists() else others[0].record_path
    if (data := undo.read_record(path)) is None:
        return None
    record = for_today(undo.decode(data, path), model)
    held = model.held(record.original)
    now, old, new = (
        dict(reversed(model.templates_in(slots))) for slots in (held, record.original, record.after)
    )
    was_ours = identify(new.get(DEFAULT)).is_our_work
    is_gone = new != old and now != new and (now == old or was_ours)
    is_same_model = now == old and record.weights in (None, model.weights_digest())
    settings = {
        name: value
        for name, value in undo.settings_in(record.after).items()
        if held[name] == record.original[name] != value and (name.startswith(KEY) or is_same_model)
    }
    is_a_download = is_gone or now == old
    return (
        Lost(new if is_gone else {}, now == old, settings)
        if is_a_download and (is_gone or settings)
        else None
    )


def with_template_file(model: Model) -> Model | None:
    """A cached model as it is served with the template file that `fix` wrote for it."""
    file = template_file_for(model.location)
    return holding_ours(model, read_small(file)) if file and file.is_file() else None


def holding_ours(model: Model, template: bytes) -> Model | None:
    """The model as if it held what an earlier run made of its template. None for any other."""
    own, theirs = map(vendors_text, (model.text() or "", template.decode(errors="replace")))
    if identify(template).kind != "sharp" and theirs != own:
        from sharp_gguf.jinja.portable import for_llama_cpp

        if theirs != for_llama_cpp(own):
            return None
    return model.holding({DEFAULT: template})
