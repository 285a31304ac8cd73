"""Choosing the bundled template's profile for a model."""

from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError
from sharp_gguf.families.lfm25.profiles import PROFILES, THINK, VISION, Profile
from sharp_gguf.targets.base import Target

_ANYWAY = "Use --template for another template, or --profile to embed Sharp anyway."


def choose_profile(model: Target, given: str | None, warnings: list[str]) -> Profile:
    if given:
        if model.sees_images and given != VISION.name:
            cause = f"the `{given}` profile would take images away from this vision model"
            if model.form == "folder":
                raise RefusedError(cause, advice="Leave --profile out, or use `vision`.")
            warnings.append(f"{cause}, in runtimes that pass image parts to the template")
        return PROFILES[given]
    if reason := model.why_not_sharp():
        raise UnsupportedError(reason, advice=_ANYWAY)
    if model.sees_images:
        return VISION
    if model.identity.profile in PROFILES:
        return PROFILES[model.identity.profile]
    return _by_rendering(model.text(), warnings)


def _by_rendering(text: str | None, warnings: list[str]) -> Profile:
    from sharp_gguf.families.lfm25.detection import nearest_profile

    try:
        if not text:
            raise TemplateError("the model has no chat template")
        match = nearest_profile(text)
    except TemplateError as error:
        cause = error.cause.partition("\n")[0]
        warnings.append(f"{cause}; assuming the `think` profile. Choose another with --profile.")
        return THINK
    if match.differences:
        shown, more = match.differences[:4], len(match.differences[4:])
        warnings.append(
            f"the model's template is unknown. The nearest profile, `{match.profile.name}`, "
            f"differs from it on: {', '.join(shown)}{f' and {more} more' if more else ''}. "
            "Choose another with --profile."
        )
    return match.profile
