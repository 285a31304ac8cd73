"""Whether someone else's template suits a model."""

import re

from sharp_gguf.families.lfm25.guard import excusable, guard_problems
from sharp_gguf.jinja.vetting import render_alike, vet
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target

_IMAGE_MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")


def review(
    text: str, original: str, model: Target | None, name: str, warnings: list[str]
) -> list[str]:
    """The reasons to refuse `text`, which is `original` after `--portable`. Lesser ones warn."""
    vetting = vet(text)
    problems = [vetting.problem] if vetting.problem else []
    if not problems:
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
    if model is None:
        return problems

    if model.is_lfm25:
        lesser = excusable(text)
        warnings += [f"the LFM2.5 guard: {one}, so {cost}" for one, cost in lesser.items()]
        if failures := [one for one in guard_problems(text) if one not in lesser]:
            problems.append(f"the template fails the LFM2.5 guard: {'; '.join(failures)}")
    if model.sees_images and name == DEFAULT and not vetting.problem:
        lost = _image_markers(model.text()) - _image_markers(text)
        if lost or (model.is_lfm and "<image>" not in _image_markers(text)):
            # llama.cpp puts images in by itself, so for a GGUF this is no reason to refuse.
            cause = "the template would take images away from this vision model"
            (problems if model.form == "folder" else warnings).append(cause)
    before, after = model.text(name) or model.text(), llama_cpp_parser(text)
    if model.form == "gguf" and before and llama_cpp_parser(before) != after:
        warnings.append(f"llama.cpp's parser changes from {llama_cpp_parser(before)} to {after}")
    if name == TOOL_USE and model.form == "folder" and TOOL_USE not in model.templates:
        warnings.append("the source's template `tool_use` is not copied: the folder has none")
    warnings += model.token_warnings(vetting.control_tokens)
    return problems


def _image_markers(text: str | None) -> set[str]:
    """The tokens that an image part adds to a prompt."""
    with_image, without = vet(text or "").image_prompts
    return set(_IMAGE_MARKER.findall(with_image)) - set(_IMAGE_MARKER.findall(without))
