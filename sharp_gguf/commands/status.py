"""Whether a model's mends are in effect, and what to run. `inspect`, `check` and `fix` ask here."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import SharpError
from sharp_gguf.families.known import identify, is_up_to_date, match_family
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.locations import Remote
from sharp_gguf.phrases import our_command
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.earlier import lost_by
from sharp_gguf.planning.options import Run, TemplateOptions
from sharp_gguf.status import Advice, MendStatus
from sharp_gguf.storage.shared_files import store_holding
from sharp_gguf.stores.known import place_of

_UNMENDED = "it holds no mend for its faults"
_UNTRIED = "it holds none of today's mends, and `check` says whether it needs any"


def status_of(
    target: Target,
    address: str | None = None,
    has_faults: bool | None = None,
    advice: Advice | None = None,
) -> MendStatus:
    """`has_faults` says whether `fix` can mend anything. Without rendering, that is not known,
    and a template that is not ours is taken to have some. `address` is what to type for it.
    """
    identity = identify(target.templates.get(DEFAULT))
    if identity.kind == "edited":
        reason = "its template was edited after we wrote it, and --force discards that edit"
        status = MendStatus(
            "edited", reason, Advice(fix_advice(target, address, "--force").command)
        )
    elif identity.is_outdated:
        status = MendStatus(
            "outdated", "an earlier release wrote its template", fix_advice(target, address)
        )
    elif isinstance(target, Model) and (step := _after_a_download(target, address)):
        status = MendStatus("lost", "a new download has replaced what was changed", step)
    elif is_up_to_date(target.text() or "", ()) and not has_faults:
        status = MendStatus("in effect", "the usual start command gets the mends")
    elif has_faults is False:
        status = MendStatus("needs nothing", "it has no fault that can be mended")
    else:
        step = advice or first_advice(target, address)
        status = MendStatus("not mended", _UNMENDED if has_faults else _UNTRIED, step)
    return (
        place_of(target.location).status(target, status, address)
        if isinstance(target, Model)
        else status
    )


def _after_a_download(model: Model, address: str | None) -> Advice | None:
    with suppress(SharpError):  # a damaged record hides no other status
        if lost := lost_by(model):
            is_terse = identify(lost.templates.get(DEFAULT)).terse_default
            return fix_advice(model, address, *(["--terse"] if is_terse else []))
    return None


def takes_sharp(target: Target) -> bool:
    match = match_family(target)
    return bool(match.bundled) and not (match.has_foreign_template or match.identity.is_our_work)


def first_advice(target: Target, address: str | None, *flags: str) -> Advice:
    """`patch` for a model that Sharp is made for, and `fix` for any other."""
    if not takes_sharp(target):
        return fix_advice(target, address, *flags)
    own = (
        place_of(target.location).advice("patch", flags, address)
        if isinstance(target, Model)
        else None
    )
    profile = match_family(target).identity.profile if _is_only_a_template(target) else None
    return own or Advice(patch_command(target, TemplateOptions(profile=profile), *flags))


def fix_advice(target: Target, address: str | None, *flags: str) -> Advice:
    """Where `fix` cannot reach, the `patch` or the `export` that does the same."""
    if isinstance(target, Model) and (
        own := place_of(target.location).advice("fix", flags, address)
    ):
        return own
    match, terse = match_family(target), "--terse" in flags
    options = TemplateOptions(overlay=True, terse=terse)
    if _is_only_a_template(target) and match.bundled and (profile := match.identity.profile):
        options = TemplateOptions(profile=profile, terse=terse)
    return Advice(patch_command(target, options, *{*flags} & {"--keep-cache"}))


def patch_command(target: Target, options: TemplateOptions, *flags: str) -> str:
    """In place, if the target allows that. A template without a model is exported."""
    source, options = target.location, replace(options, keep_cache="--keep-cache" in flags or None)
    if isinstance(target, Model) and target.cached:
        return str(EditCommand(source, None, TemplateBuilder(options), Run(relink=True)))
    if not _is_only_a_template(target):
        return str(place_of(source).command(TemplateBuilder(options)))
    output = Path(f"{source.name.rpartition('.')[0] or source.name}-mended.jinja")
    if isinstance(source, Remote):
        output = Path(f"{source.copy_at().name}.jinja")
    elif not store_holding(source):
        output = source.with_name(output.name)
    given = [] if options.profile else ["--template", source]
    return our_command("export", *given, *options.words(), "-o", output)


def _is_only_a_template(target: Target) -> bool:
    return not isinstance(target, Model) or (target.form == "folder" and not target.is_local)
