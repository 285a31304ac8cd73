"""Whether a model's mends are in effect. `inspect`, `check` and `fix` all ask here."""

from contextlib import suppress

from sharp_gguf.errors import SharpError, UnsupportedError
from sharp_gguf.families.known import identify, is_up_to_date
from sharp_gguf.phrases import command, our_command
from sharp_gguf.planning.advice import fix_command
from sharp_gguf.planning.earlier import holding_ours, lost_by, with_template_file
from sharp_gguf.runtimes import ollama
from sharp_gguf.status import MendStatus
from sharp_gguf.targets.base import DEFAULT, Model, Target
from sharp_gguf.targets.locations import Remote
from sharp_gguf.targets.opening import open_model

_UNMENDED = "it holds no mend for its faults"
_UNTRIED = "it holds none of today's mends, and `check` says whether it needs any"


def status_of(
    target: Target,
    address: str | None = None,
    has_faults: bool | None = None,
    profile: str | None = None,
) -> MendStatus:
    """`has_faults` says whether `fix` can mend anything. Without rendering, that is not known,
    and a template that is not ours is taken to have some. `address` is what to type for it.
    """
    is_mended = is_up_to_date(target.text() or "") and not has_faults
    is_in_ollama = isinstance(target.location, Remote) and target.location.on_disk()
    if isinstance(target, Model) and (step := _lost(target, address)):
        return MendStatus("lost", "a new download has replaced what was changed", step)
    if not is_mended and has_faults is False:
        return MendStatus("needs nothing", "it has no fault that can be mended")
    if isinstance(target, Model) and is_in_ollama:
        return _in_ollama(target, is_mended, address)
    if is_mended:
        return MendStatus("in effect", "the usual start command gets the mends")
    step = fix_command(target, profile, address)
    if isinstance(target, Model) and with_template_file(target):
        return MendStatus("needs a flag", "only a template file was written", step)
    return MendStatus("not mended", _UNMENDED if has_faults else _UNTRIED, step)


def _lost(model: Model, address: str | None) -> str | None:
    with suppress(SharpError):  # a damaged record hides no other status
        if lost := lost_by(model):
            is_terse = identify(lost.templates.get(DEFAULT)).terse_default
            step = fix_command(model, None, address)
            return f"{step} --terse" if is_terse and "--no-terse" not in step else step
    return None


def _in_ollama(model: Model, is_mended: bool, address: str | None) -> MendStatus:
    try:
        require_ollama_runs(model)
        copy = None if is_mended else mended_copy(model)
    except SharpError as error:
        return MendStatus("cannot be mended here", error.cause.partition("\n")[0])
    if is_mended:
        return MendStatus("in effect", "Ollama runs the mended template under this name")
    if copy and is_up_to_date(copy.text() or ""):
        name = str(copy.location).partition("://")[2]
        return MendStatus(
            "needs its copy", f"the mends are in {name}", command("ollama", "run", name)
        )
    step = our_command("fix", address or model.location)
    return MendStatus("not mended", _UNMENDED, step)


def require_ollama_runs(model: Model) -> None:
    """Raises `UnsupportedError` unless a running Ollama would run an embedded template."""
    from sharp_gguf.runtimes.ollama_server import OllamaServer
    from sharp_gguf.targets.ollama import OllamaModel

    location = model.location
    assert isinstance(location, OllamaModel)
    if reason := ollama.why_unused(model.architecture):
        raise UnsupportedError(f"Ollama would ignore a mended template: {reason}")
    if parts := location.own_parts(model.text() or ""):
        cause = f"Ollama renders it with its own {' and '.join(parts)}, which a copy would lose"
        by_hand = our_command("patch", location, location.copy_at(), "--overlay", "--no-terse")
        raise UnsupportedError(cause, advice=f"To make the copy all the same: {by_hand}")
    try:
        too_old = ollama.why_too_old(OllamaServer().version)
    except SharpError as error:
        raise UnsupportedError("Ollama is not running", advice=error.advice) from None
    if too_old:
        raise UnsupportedError(too_old, advice="Upgrade Ollama.")


def mended_copy(model: Model) -> Model | None:
    """What `fix` has made of an Ollama model. Another model of that name is an error."""
    from sharp_gguf.targets.ollama import OllamaModel

    location = model.location
    assert isinstance(location, OllamaModel)
    if not (destination := location.copy_at()).exists():
        return None
    copy = open_model(destination)
    is_alike = copy.weights_digest() == model.weights_digest()
    if not (is_alike and holding_ours(model, copy.templates.get(DEFAULT, b""))):
        raise UnsupportedError(
            f"{destination.listed_as} is there already, and is no mended copy of it",
            advice="Rename that one with `ollama cp`, or remove it with `ollama rm`.",
        )
    return copy
