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
    problems: list[str]
    """The reasons to refuse the template."""
    warnings: list[str]


def review(text: str, original: str, model: Target | None, name: str) -> Review:
    """`text` is `original` after `--portable`, and is to be the model's template `name`."""
    alone = _by_itself(text, original)
    fitted = Review([], []) if model is None else _in_model(text, model, name)
    return Review(alone.problems + fitted.problems, alone.warnings + fitted.warnings)


def why_useless(text: str) -> str | None:
    if not text.strip():
        return "the template is empty"
    if isinstance(template := _loaded(text), str):
        return template
    if template.requirements is None:
        error = template.trial().outcome(ASKED).error
        return "the template does not put a user's message in the prompt" + (
            f": {error}" if error else ""
        )
    return None


def never_read(text: str, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that the template itself, without what is baked into it, does not read."""
    if isinstance(_loaded(text), str) or isinstance(plain := _loaded(unbake(text)[1]), str):
        return []
    return [key for key in keys if key not in plain.program.reads]


@lru_cache(maxsize=16)
def _loaded(text: str) -> ChatTemplate | str:
    """In its place, why it does not compile or does not stop. Once is enough to find that out."""
    try:
        template = TemplateCache().load(text)
        template.trial().expect([ASKED, HISTORY])
    except TemplateError as error:
        return error.cause
    return template


def _by_itself(text: str, original: str) -> Review:
    if isinstance(template := _loaded(text), str) or not template.requirements:
        return Review([str(why_useless(text))], [])

    def differs_from(other: str) -> bool:
        return bool(differences(template, template.with_texts(other, other), COMMON))

    problems, warnings = [], []
    if text != original and differs_from(original):
        problems.append("the template renders differently without its `generation` tags")
    trimmed = text.rstrip() + "\n"
    if "\n" in text[len(trimmed) :] and differs_from(trimmed):
        warnings.append("the template ends in a blank line, which reaches the prompt")
    warnings += [
        f"the template needs a variable of its own, `{key}`: pass it in each request, "
        f"or bake it in with --default {key}=VALUE"
        for key in template.requirements.variables
    ]
    return Review(problems, warnings)


def _in_model(text: str, model: Target, name: str) -> Review:
    match = match_family(model)
    problems, warnings = [], []
    if family := match.guard:
        found, check = family.guard(text), f"the check of {family.name}'s parser"
        warnings += [f"{check}: {problem}" for problem in found if problem.cost]
        if failures := [problem.text for problem in found if not problem.cost]:
            problems.append(f"the template fails {check}: {'; '.join(failures)}")
    if match.traits.sees_images and name == DEFAULT and not why_useless(text):
        needed = _image_markers(model.text()) | {*filter(None, [match.traits.image_marker])}
        if needed - _image_markers(text):
            # llama.cpp puts images in by itself, so for a GGUF this is no reason to refuse.
            cause = "the template would take images away from this vision model"
            (problems if model.form == "folder" else warnings).append(cause)
    before, after = model.text(name) or model.text(), parser_for(text).name
    if model.form == "gguf" and before and parser_for(before).name != after:
        warnings.append(f"llama.cpp's parser changes from {parser_for(before).name} to {after}")
    if name == TOOL_USE and model.form == "folder" and TOOL_USE not in model.templates:
        warnings.append("the source's template `tool_use` is not copied: the folder has none")
    return Review(problems, warnings + _token_warnings(model, text))


def _token_warnings(model: Target, text: str) -> list[str]:
    """A warning, if the model would see any of its markers spelt out letter by letter."""
    if isinstance(template := _loaded(text), str):
        return []
    control_tokens = {
        *_SURE_TOKEN.findall(text),
        *_TURN_MARKER.findall(template.trial().prompt(HISTORY)),
    }
    known = model.vocabulary().tokens if control_tokens else None
    if known and (missing := sorted(control_tokens - known)):
        return [f"the vocabulary lacks the template's control tokens {' '.join(missing)}"]
    return []


def _image_markers(text: str | None) -> set[str]:
    """The tokens that an image part adds to a prompt."""
    if isinstance(template := _loaded(text or ""), str):
        return set()
    with_image, without = (
        template.trial().prompt(chat(user([*image, text_part(QUESTION)])))
        for image in ([{"type": "image"}], [])
    )
    return set(_IMAGE_MARKER.findall(with_image)) - set(_IMAGE_MARKER.findall(without))
