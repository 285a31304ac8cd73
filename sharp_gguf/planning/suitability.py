"""Whether someone else's template suits a model."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sharp_gguf.checks.comparing import differences
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.marks import ASKED, HISTORY, QUESTION
from sharp_gguf.checks.template import ChatTemplate, TemplateCache
from sharp_gguf.errors import TemplateError
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import chat, text_part, user
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.runtimes.parsers import parser_for

_IMAGE_MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")
_SURE_TOKEN = re.compile(r"<[|\uff5c][\w\u2581|:/.-]{1,60}[|\uff5c]>")
# In the source these may be XML or prose. Around a plain exchange they can only be turn markers.
_TURN_MARKER = re.compile(r"<\w+_\w+>|\[/?[A-Z_]{3,}\]")


class Review(NamedTuple):
    """What is wrong with a template that is about to be embedded."""

    faults: list[str]
    """Each of these is a reason to refuse the template."""
    warnings: list[str]


def review(text: str, original: str, model: Target | None, name: str) -> Review:
    """Check a template by itself, and as the template `name` of `model` if there is one.

    `original` is the text as it was before `--portable`.
    """
    alone = _by_itself(text, original)
    if model is None:
        return alone
    in_model = _in_model(text, model, name)
    return Review(alone.faults + in_model.faults, alone.warnings + in_model.warnings)


def why_useless(text: str) -> str | None:
    """Say why a template cannot serve even a plain question, or return None if it can."""
    if not text.strip():
        return "the template is empty"
    template = _load(text)
    if isinstance(template, TemplateError):
        return template.cause
    if template.requirements is not None:
        return None
    reason = "the template does not put a user's message in the prompt"
    error = template.trial().outcome(ASKED).error
    if error:
        return f"{reason}: {error}"
    return reason


def never_read(text: str, keys: Iterable[str]) -> list[str]:
    """Return those of `keys` that the template does not read. A broken one gives none."""
    if isinstance(_load(text), TemplateError):
        return []
    _, unbaked = unbake(text)  # since our own line of baked kwargs reads each of them
    template = _load(unbaked)
    if isinstance(template, TemplateError):
        return []
    return [key for key in keys if key not in template.program.reads]


@lru_cache(maxsize=16)
def _load(text: str) -> ChatTemplate | TemplateError:
    """Compile and try a template. An error is returned, so that the cache keeps that too."""
    try:
        template = TemplateCache().load(text)
        template.trial().render_ahead([ASKED, HISTORY])
    except TemplateError as error:
        return error
    return template


def _by_itself(text: str, original: str) -> Review:
    """Find what would be wrong with a template in any model."""
    template = _load(text)
    if isinstance(template, TemplateError) or not template.requirements:
        return Review([str(why_useless(text))], [])

    def differs_from(other: str) -> bool:
        return bool(differences(template, template.with_texts(other, other), COMMON))

    faults = []
    warnings = []
    if text != original and differs_from(original):
        faults.append("the template renders differently without its `generation` tags")
    trimmed = text.rstrip() + "\n"
    if "\n" in text[len(trimmed) :] and differs_from(trimmed):
        warnings.append("the template ends in a blank line, which reaches the prompt")
    for key in template.requirements.variables:
        warnings.append(
            f"the template needs a variable of its own, `{key}`: pass it in each request, "
            f"or store it in the template with --default {key}=VALUE"
        )
    return Review(faults, warnings)


def _in_model(text: str, model: Target, name: str) -> Review:
    """Find what the model would lose with this template: its parser, images or tokens."""
    faults, warnings = _for_the_familys_parser(text, model)
    if name == DEFAULT and _loses_images(text, model):
        cause = "the template would take images away from this vision model"
        if model.form == "folder":
            faults.append(cause)
        else:  # llama.cpp puts images in by itself, so for a GGUF this is no reason to refuse
            warnings.append(cause)
    held_text = model.text(name) or model.text()
    if model.form == "gguf" and held_text:
        old, new = parser_for(held_text).name, parser_for(text).name
        if old != new:
            warnings.append(f"llama.cpp's parser changes from {old} to {new}")
    if name == TOOL_USE and model.form == "folder" and TOOL_USE not in model.templates:
        warnings.append("the source's template `tool_use` is not copied: the folder has none")
    missing = _missing_tokens(text, model)
    if missing:
        warnings.append(
            f"the vocabulary lacks the template's control tokens {' '.join(missing)}, "
            "so the model would read them as ordinary text"
        )
    return Review(faults, warnings)


def _for_the_familys_parser(text: str, model: Target) -> Review:
    """Run the check of the model's family. A fault that its vendor has shipped only warns."""
    family = match_family(model).guard
    if family is None:
        return Review([], [])
    check = f"the check of {family.name}'s parser"
    parser_faults = family.guard(text)
    warnings = [f"{check}: {fault}" for fault in parser_faults if fault.cost]
    serious = [fault.text for fault in parser_faults if not fault.cost]
    if serious:
        return Review([f"the template fails {check}: {'; '.join(serious)}"], warnings)
    return Review([], warnings)


def _loses_images(text: str, model: Target) -> bool:
    """Tell whether a working template lacks a marker by which this model is shown an image."""
    traits = match_family(model).traits
    if not traits.sees_images or why_useless(text):
        return False
    needed = _image_markers(model.text())
    if traits.image_marker:
        needed.add(traits.image_marker)
    return bool(needed - _image_markers(text))


def _missing_tokens(text: str, model: Target) -> list[str]:
    """Return the template's markers that the model would see spelt out letter by letter."""
    template = _load(text)
    if isinstance(template, TemplateError):
        return []
    markers = set(_SURE_TOKEN.findall(text))
    markers.update(_TURN_MARKER.findall(template.trial().prompt(HISTORY)))
    if not markers:  # which spares reading the vocabulary
        return []
    tokens = model.vocabulary().tokens
    if not tokens:
        return []
    return sorted(markers - tokens)


def _image_markers(text: str | None) -> set[str]:
    """Return the tokens that an image part adds to a prompt."""
    template = _load(text or "")
    if isinstance(template, TemplateError):
        return set()
    trial = template.trial()
    with_image = trial.prompt(chat(user([{"type": "image"}, text_part(QUESTION)])))
    without_image = trial.prompt(chat(user([text_part(QUESTION)])))
    return set(_IMAGE_MARKER.findall(with_image)) - set(_IMAGE_MARKER.findall(without_image))
