"""Choosing the Sharp template's profile for a model."""

from sharp_gguf.errors import RefusedError, TemplateError
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25.profiles import PROFILES, THINK, VISION
from sharp_gguf.families.lfm25.recognition import sees_images
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.jinja.text import Text
from sharp_gguf.targets.base import Target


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
