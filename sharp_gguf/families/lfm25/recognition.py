"""Telling LFM2.5's models and templates from LFM2's, and choosing a model's profile."""

import hashlib
import re
from collections.abc import Callable

from sharp_gguf.errors import RefusedError, TemplateError
from sharp_gguf.families.family import ModelTraits
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25.guard import TOOL_LIST, is_for_lfm2
from sharp_gguf.families.lfm25.profiles import PROFILES, STOCK_BY_SHA256, THINK, VISION
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.base import Target
from sharp_gguf.overlay.stored import vendors_text

_GGUF_ARCHITECTURES = {
    "lfm2": "lfm2",
    "lfm2moe": "lfm2moe",
    "lfm2_moe": "lfm2moe",
    "lfm2_vl": "lfm2",
    "lfm2-vl": "lfm2",
}
"""This gives a GGUF's name for each architecture of the family. The last three are a folder's."""
_SIGNS = (TOOL_LIST, "<|tool_call_start|>", "keep_past_thinking", "<|startoftext|>")
"""Liquid's templates hold these texts. One alone could be in anyone's."""
_ANY_SHARP = re.compile(r"LFM2\.5 Sharp chat template v\d")
_MAX_SHOWN_DIFFERENCES = 4
_CHOOSE_ANOTHER = "Choose another with --profile."


def identify(text: str) -> Identity | None:
    """Recognise our Sharp, a stock template, upstream's Sharp or LFM2's, and else return None."""
    first_line = banner.read(text)
    if first_line and _ANY_SHARP.match(first_line.title):
        return Identity(
            "sharp",
            profile=first_line.profile,
            terse_default=first_line.terse,
            edition=first_line.edition,
            keeps_cache=first_line.keeps_cache,
        )
    digest = hashlib.sha256(text.encode()).hexdigest()
    if digest in STOCK_BY_SHA256:
        profile = STOCK_BY_SHA256[digest]
        return Identity("stock", profile=profile.name if profile else None)
    if _ANY_SHARP.search(text):
        return Identity("sharp-upstream")
    if is_for_lfm2(text):
        return Identity("lfm2")
    return None


def traits(target: Target, identity: Identity) -> ModelTraits | None:
    """Describe an LFM2 or LFM2.5 model, and return None for any other."""
    if not _is_liquids(target):
        return None
    refusal = None
    if identity.kind == "lfm2":
        refusal = "has an LFM2 template, whose tool format is not LFM2.5's"
    elif identity.kind == "stock" and identity.profile is None:
        refusal = "has VL-450M's stock template, whose tool call format Sharp does not support"
    return ModelTraits(
        guarded=identity.kind != "lfm2",
        refusal=refusal,
        sees_images=sees_images(target),
        image_marker="<image>",
        architecture=_GGUF_ARCHITECTURES.get(target.architecture or ""),
    )


def _is_liquids(target: Target) -> bool:
    """Tell an LFM2 or LFM2.5 model by its architecture, or by its template if it has none."""
    if target.architecture or target.form == "gguf":
        return target.architecture in _GGUF_ARCHITECTURES
    text = target.text() or ""
    signs = [sign for sign in _SIGNS if sign in text]
    return len(signs) >= 2 or identify(vendors_text(text)) is not None


def sees_images(target: Target) -> bool:
    """Tell a vision model by its config, or by a template of the `vision` profile."""
    if target.has_vision_config:
        return True
    has_config = target.form == "folder" and target.architecture
    for template in target.copies():
        identity = identify(vendors_text(template.decode(errors="replace")))
        if identity is None or identity.profile != VISION.name:
            continue
        # Our own template does not overrule a config, since --profile may have put it in.
        if identity.kind == "stock" or not has_config:
            return True
    return False


def choose_profile(model: Target, identity: Identity, wanted: str | None) -> Text:
    """Name a model's profile, with warnings. `wanted` is the user's choice, if there is one."""
    if not sees_images(model):
        name = wanted or identity.profile
        if name in PROFILES:
            return Text(name)
        return _by_rendering(vendors_text(model.text() or ""))
    if wanted is None or wanted == VISION.name:
        return Text(VISION.name)
    cause = f"the `{wanted}` profile would take images away from this vision model"
    if model.form == "folder":
        raise RefusedError(cause, advice="Leave --profile out, or use `vision`.")
    return Text(wanted, (f"{cause}, in runtimes that pass image parts to the template",))


def _by_rendering(text: str) -> Text:
    """Name the profile nearest to an unknown template, and warn unless the two render alike."""
    from sharp_gguf.families.lfm25.detection import nearest_profile

    if not text:
        return _assuming_think("the model has no chat template")
    try:
        nearest = nearest_profile(text)
    except TemplateError as error:
        return _assuming_think(error.cause.partition("\n")[0])
    if not nearest.differences:
        return Text(nearest.profile.name)
    shown = ", ".join(nearest.differences[:_MAX_SHOWN_DIFFERENCES])
    if len(nearest.differences) > _MAX_SHOWN_DIFFERENCES:
        shown += f" and {len(nearest.differences) - _MAX_SHOWN_DIFFERENCES} more"
    warning = (
        f"the model's template is unknown. The nearest profile, `{nearest.profile.name}`, "
        f"differs from it on: {shown}. {_CHOOSE_ANOTHER}"
    )
    return Text(nearest.profile.name, (warning,))


def _assuming_think(cause: str) -> Text:
    """Fall back on the `think` profile, with a warning that gives the cause."""
    return Text(THINK.name, (f"{cause}; assuming the `think` profile. {_CHOOSE_ANOTHER}",))


def gets_ollamas_renderer(architecture: str | None, has_tensor: Callable[[str], bool]) -> bool:
    """Tell whether Ollama gives this file a renderer as it converts it, which hides any template.

    That is so for the file in Ollama's own library that is called `lfm2.5-thinking`.
    """
    if architecture != "lfm2":
        return False
    return has_tensor("output_norm.weight") and not has_tensor("token_embd_norm.weight")
