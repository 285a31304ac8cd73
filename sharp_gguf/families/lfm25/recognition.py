"""Telling LFM2.5's models and templates from LFM2's, and choosing a model's profile."""

import hashlib
import re

from sharp_gguf.errors import RefusedError, TemplateError
from sharp_gguf.families.family import ModelTraits
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS, TOOL_LIST
from sharp_gguf.families.lfm25.profiles import PROFILES, STOCK_BY_SHA256, THINK, VISION
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.base import Target
from sharp_gguf.overlay.stored import vendors_text

_ARCHITECTURES = {"lfm2": "lfm2", "lfm2moe": "lfm2moe"}
_ARCHITECTURES |= {"lfm2_moe": "lfm2moe", "lfm2_vl": "lfm2", "lfm2-vl": "lfm2"}  # a folder's
_MARKS = (TOOL_LIST, "<|tool_call_start|>", "keep_past_thinking", "<|startoftext|>")
_ANY_SHARP = re.compile(r"LFM2\.5 Sharp chat template v\d")


def identify(text: str) -> Identity | None:
    if (ours := banner.read(text)) and _ANY_SHARP.match(ours.title):
        _, edition, profile, terse, keeps = ours
        return Identity(
            "sharp", profile=profile, terse_default=terse, edition=edition, keeps_cache=keeps
        )
    if (digest := hashlib.sha256(text.encode()).hexdigest()) in STOCK_BY_SHA256:
        stock = STOCK_BY_SHA256[digest]
        return Identity("stock", profile=stock.name if stock else None)
    if _ANY_SHARP.search(text):
        return Identity("sharp-upstream")
    return Identity("lfm2") if all(token in text for token in LFM2_TOKENS) else None


def traits(target: Target, identity: Identity) -> ModelTraits | None:
    if target.architecture or target.form == "gguf":
        if target.architecture not in _ARCHITECTURES:
            return None
    else:
        # With no architecture to go by, the template tells. One mark could be anyone's.
        text = target.text() or ""
        if sum(mark in text for mark in _MARKS) < 2 and not identify(vendors_text(text)):
            return None
    refusal = None
    if identity.kind == "lfm2":
        refusal = "has an LFM2 template, whose tool format is not LFM2.5's"
    elif identity.kind == "stock" and identity.profile is None:
        refusal = "has VL-450M's stock template, whose tool call format has no Sharp profile"
    architecture = _ARCHITECTURES.get(target.architecture or "")
    return ModelTraits(
        identity.kind != "lfm2", refusal, sees_images(target), "<image>", architecture
    )


def sees_images(target: Target) -> bool:
    """Our own `vision` template does not overrule a config: --profile may have put it in."""
    held = (
        identify(vendors_text(template.decode(errors="replace"))) for template in target.copies()
    )
    configured = target.form == "folder" and target.architecture
    return target.has_vision_config or any(
        identity.profile == VISION.name and (identity.kind == "stock" or not configured)
        for identity in filter(None, held)
    )


def choose_profile(model: Target, identity: Identity, given: str | None) -> Text:
    if sees_images(model) and given not in (None, VISION.name):
        cause = f"the `{given}` profile would take images away from this vision model"
        if model.form == "folder":
            raise RefusedError(cause, advice="Leave --profile out, or use `vision`.")
        return Text(given or "", (f"{cause}, in runtimes that pass image parts to the template",))
    known = given or (VISION.name if sees_images(model) else identity.profile)
    return Text(known) if known in PROFILES else _by_rendering(vendors_text(model.text() or ""))


def _by_rendering(text: str | None) -> Text:
    from sharp_gguf.families.lfm25.detection import nearest_profile

    another = "Choose another with --profile."
    try:
        if not text:
            raise TemplateError("the model has no chat template")
        match = nearest_profile(text)
    except TemplateError as error:
        cause = error.cause.partition("\n")[0]
        return Text(THINK.name, (f"{cause}; assuming the `think` profile. {another}",))
    if not match.differences:
        return Text(match.profile.name)
    shown, more = match.differences[:4], len(match.differences[4:])
    warning = (
        f"the model's template is unknown. The nearest profile, `{match.profile.name}`, "
        f"differs from it on: {', '.join(shown)}{f' and {more} more' if more else ''}. {another}"
    )
    return Text(match.profile.name, (warning,))
