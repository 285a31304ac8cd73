"""Telling LFM2.5's models and templates from LFM2's, and from anyone else's."""

import hashlib
import re

from sharp_gguf.families.family import Standing
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS, TOOL_LIST
from sharp_gguf.families.lfm25.profiles import STOCK_BY_SHA256, VISION
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.targets.base import Target

_ARCHITECTURES = {"lfm2": "lfm2", "lfm2moe": "lfm2moe"}
_ARCHITECTURES |= {"lfm2_moe": "lfm2moe", "lfm2_vl": "lfm2", "lfm2-vl": "lfm2"}  # a folder's
_MARKS = (TOOL_LIST, "<|tool_call_start|>", "keep_past_thinking", "<|startoftext|>")
_ANY_SHARP = re.compile(r"LFM2\.5 Sharp chat template v\d")


def identify(text: str) -> Identity | None:
    if (ours := banner.read(text)) and _ANY_SHARP.match(ours.title):
        return Identity(
            "sharp", profile=ours.profile, terse_default=ours.terse, edition=ours.edition
        )
    if (digest := hashlib.sha256(text.encode()).hexdigest()) in STOCK_BY_SHA256:
        stock = STOCK_BY_SHA256[digest]
        return Identity("stock", profile=stock.name if stock else None)
    if _ANY_SHARP.search(text):
        return Identity("sharp-upstream")
    return Identity("lfm2") if all(token in text for token in LFM2_TOKENS) else None


def standing(target: Target, identity: Identity) -> Standing | None:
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
    return Standing(identity.kind != "lfm2", refusal, sees_images(target), "<image>", architecture)


def sees_images(target: Target) -> bool:
    """Our own `vision` template does not overrule a config: --profile may have put it in."""
    held = (identify(vendors_text(one.decode(errors="replace"))) for one in target.copies())
    configured = target.form == "folder" and target.architecture
    return target.has_vision_config or any(
        one.profile == VISION.name and (one.kind == "stock" or not configured)
        for one in filter(None, held)
    )
