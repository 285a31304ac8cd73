"""Whether a model's mends are in effect, and what to run. `inspect`, `check` and `fix` ask here."""

import re
from contextlib import suppress
from dataclasses import replace

from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.families.known import identify, is_up_to_date, match_family
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.phrases import our_command
from sharp_gguf.planning.earlier import lost_by, lost_settings
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.setting import Setting
from sharp_gguf.planning.template_edit import TemplateEdit
from sharp_gguf.status import Advice, MendStatus
from sharp_gguf.stores.discovery import Found
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_model

_TOKEN_KEY = re.compile(r"(bos|eo[stm])_token")
_LOST_TEMPLATE = "a new download, or a run that was stopped, has taken our change away"
_LOST_TOKENS = "a new download has replaced the token settings that were changed"
_UNMENDED = "it holds no mend for its faults"
_UNTRIED = "it holds none of today's mends, and `check` says whether it needs any"


def status_of(
    target: Target,
    address: str | None = None,
    has_faults: bool | None = None,
    advice: Advice | None = None,
) -> MendStatus:
    """Read a model's status from its files, and let its store correct that by what is loaded.

    `has_faults` says whether `fix` can mend anything. Without rendering, that is not known,
    and a template that is not ours is taken to have some. `address` is what to type for it.
    """
    by_its_files = _by_its_files(target, address, has_faults, advice)
    if not isinstance(target, Model):
        return by_its_files
    return store_of(target.location).status(target, by_its_files, address)


def status_after(found: Found, result: Result) -> MendStatus | None:
    """Open a model afresh once `fix` is done with it, and read its status. None if it cannot be."""
    is_renamed = result.address not in (None, found.address)
    location = result.output if is_renamed and result.output else found.location
    with suppress(SharpError), concerning(location):
        model = open_model(location)
        if DEFAULT in model.templates:
            return status_of(model, result.address, _has_faults_after(result))
    return None


def _has_faults_after(result: Result) -> bool | None:
    """Tell whether the model itself is left with faults that can be mended, if that is known."""
    if result.status == "planned" or (result.command and result.settings):
        return True
    went_elsewhere = result.command or result.published
    # A cached folder's token settings are left unmended unless it is relinked.
    is_half_done = result.unmended and result.template and result.template.is_our_work
    return None if result.error or went_elsewhere or is_half_done else False


def _by_its_files(
    target: Target, address: str | None, has_faults: bool | None, advice: Advice | None
) -> MendStatus:
    identity = identify(target.templates.get(DEFAULT))
    if identity.kind == "edited":
        reason = "its template has our label, and is not what we wrote"
        return MendStatus("edited", reason, Advice(fix_advice(target, address, "--force").command))
    if identity.is_outdated:
        reason = "an earlier release wrote its template"
        return MendStatus("outdated", reason, fix_advice(target, address))
    if isinstance(target, Model) and (lost := _as_lost(target, address, has_faults)):
        return lost
    if is_up_to_date(target.text() or "", ()) and not has_faults:
        return MendStatus("in effect", "the usual start command gets the mends")
    if has_faults is False:
        return MendStatus("needs nothing", "it has no fault that can be mended")
    step = advice or first_advice(target, address)
    return MendStatus("not mended", _UNMENDED if has_faults else _UNTRIED, step)


def _as_lost(model: Model, address: str | None, has_faults: bool | None) -> MendStatus | None:
    with suppress(SharpError):  # a damaged record hides no other status
        if lost := lost_by(model):
            is_terse = identify(lost.templates.get(DEFAULT)).terse_default
            advice = fix_advice(model, address, *(["--terse"] if is_terse else []))
            return MendStatus("lost", _LOST_TEMPLATE, advice)
        settings, store = lost_settings(model), store_of(model.location)
        if not _are_about_tokens(settings):
            return None
        if store.is_changeable and not has_faults:  # they may be from `set`, which `fix` leaves out
            return MendStatus("lost", _LOST_TOKENS, Advice(str(store.command(Setting(settings)))))
        if has_faults is not False:
            return MendStatus("lost", _LOST_TOKENS, fix_advice(model, address))
    return None


def _are_about_tokens(settings: Settings) -> bool:
    """Tell whether they bear on where a prompt starts or a reply ends, as a token mend does."""
    return bool(settings.token_types) or any(map(_TOKEN_KEY.search, settings.values))


def takes_sharp(target: Target) -> bool:
    match = match_family(target)
    return bool(match.bundled) and not (match.has_foreign_template or match.identity.is_our_work)


def first_advice(target: Target, address: str | None, *flags: str) -> Advice:
    """`patch` for a model that Sharp is made for, and `fix` for any other."""
    if not takes_sharp(target):
        return fix_advice(target, address, *flags)
    own = (
        store_of(target.location).advice("patch", flags, address)
        if isinstance(target, Model)
        else None
    )
    profile = match_family(target).identity.profile if _is_only_a_template(target) else None
    return own or Advice(patch_command(target, TemplateOptions(profile=profile), *flags))


def fix_advice(target: Target, address: str | None, *flags: str) -> Advice:
    """Where `fix` cannot reach, the `patch` or the `export` that does the same."""
    if isinstance(target, Model) and (
        own := store_of(target.location).advice("fix", flags, address)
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
    if not _is_only_a_template(target):
        return str(store_of(source).command(TemplateEdit(options)))
    output = store_of(source).template_copy_at()
    given = [] if options.profile else ["--template", source]
    return our_command("export", *given, *options.words(), "-o", output)


def _is_only_a_template(target: Target) -> bool:
    return not isinstance(target, Model) or (target.form == "folder" and not target.is_local)
