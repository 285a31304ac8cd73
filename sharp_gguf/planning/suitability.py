"""Whether someone else's template suits a model."""

import re
from typing import NamedTuple

from sharp_gguf.checks.vetting import render_alike, vet
from sharp_gguf.families.known import kinship
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target

_IMAGE_MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")


class Review(NamedTuple):
    problems: list[str]
    """The reasons to refuse the template."""
    warnings: list[str]


def review(text: str, original: str, model: Target | None, name: str) -> Review:
    """`text` is `original` after `--portable`, and is to be the model's template `name`."""
    alone = _by_itself(text, original)
    fitted = Review([], []) if model is None else _in_model(text, model, name)
    return Review(alone.problems + fitted.problems, alone.warnings + fitted.warnings)


def _by_itself(text: str, original: str) -> Review:
    vetting = vet(text)
    if vetting.problem:
        return Review([vetting.problem], [])
    problems, warnings = [], []
    if text != original and not render_alike(text, original):
        problems.append("the template renders differently without its `generation` tags")
    trimmed = text.rstrip() + "\n"
    if "\n" in text[len(trimmed) :] and not render_alike(text, trimmed):
        warnings.append("the template ends in a blank line, which reaches the prompt")
    warnings += [
        f"the template needs a variable of its own, `{key}`: pass it in each request, "
        f"or bake it in with --default {key}=VALUE"
        for key in vetting.dialect.variables
    ]
    return Review(problems, warnings)


def _in_model(text: str, model: Target, name: str) -> Review:
    vetting, kin = vet(text), kinship(model)
    problems, warnings = [], []
    if family := kin.guard:
        found, guard = family.guard(text), f"the {family.name} guard"
        warnings += [f"{guard}: {one}" for one in found if one.cost]
        if failures := [one.text for one in found if not one.cost]:
            problems.append(f"the template fails {guard}: {'; '.join(failures)}")
    if kin.standing.sees_images and name == DEFAULT and not vetting.problem:
        needed = _image_markers(model.text()) | {*filter(None, [kin.standing.image_marker])}
        if needed - _image_markers(text):
            # llama.cpp puts images in by itself, so for a GGUF this is no reason to refuse.
            cause = "the template would take images away from this vision model"
            (problems if model.form == "folder" else warnings).append(cause)
    before, after = model.text(name) or model.text(), llama_cpp_parser(text)
    if model.form == "gguf" and before and llama_cpp_parser(before) != after:
        warnings.append(f"llama.cpp's parser changes from {llama_cpp_parser(before)} to {after}")
    if name == TOOL_USE and model.form == "folder" and TOOL_USE not in model.templates:
        warnings.append("the source's template `tool_use` is not copied: the folder has none")
    return Review(problems, warnings + _token_warnings(model, vetting.control_tokens))


def _token_warnings(model: Target, control_tokens: frozenset[str]) -> list[str]:
    """A warning, if the model would see any of these tokens spelt out letter by letter."""
    known = model.vocabulary().tokens if control_tokens else None
    if known and (missing := sorted(control_tokens - known)):
        return [f"the vocabulary lacks the template's control tokens {' '.join(missing)}"]
    return []


def _image_markers(text: str | None) -> set[str]:
    """The tokens that an image part adds to a prompt."""
    with_image, without = vet(text or "").image_prompts
    return set(_IMAGE_MARKER.findall(with_image)) - set(_IMAGE_MARKER.findall(without))
