"""Whether a model's mends are in effect, and what to run. `inspect`, `check` and `fix` ask here."""

import re
from contextlib import suppress
from dataclasses import replace

from sharp_gguf.commands.advising import advised, mending_command
from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.families.known import (
    edited_templates,
    from_a_later_release,
    identity_of,
    is_up_to_date,
)
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.earlier import lost_settings, lost_templates
from sharp_gguf.planning.result import Result
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_model

_TOKEN_KEY = re.compile(r"(bos|eo[stm])_token")
_IN_EFFECT = "the new template is in the model itself, so a server needs no extra flag"
_EDITED = "its template has been edited since sharp-gguf wrote it"
_LATER = "a later release of sharp-gguf wrote its template"
_OUTDATED = "an earlier release of sharp-gguf wrote its template"
_LOST_TEMPLATE = "a new download or an interrupted run has undone the change to its template"
_LOST_TOKENS = "a new download has replaced the token settings that were changed"
_UNMENDED = "it has faults that can be mended"
_UNTRIED = "not patched; `check` says whether it needs any mend"


def status_of(
    target: Target,
    address: str | None = None,
    has_faults: bool | None = None,
    command: Command | None = None,
) -> MendStatus:
    """Read a model's status from its files, and let its store correct that by what is loaded.

    `has_faults` says whether `command` can mend anything. Without rendering, that is not known,
    and a template that is not ours is taken to have some. `command` names no model yet, and is by
    default the usual one for this target. `address` is what to type for the model.
    """
    mending = command or mending_command(target)
    status = _by_its_files(target, has_faults, mending)
    if isinstance(target, Model):
        status = store_of(target.location).status(target, status, mending)
    why_bypassed = target.why_bypassed() if status.in_effect else None
    if why_bypassed:
        return MendStatus("overridden", why_bypassed)
    if isinstance(status.advice, Command) and not status.advice.targets:
        return status._replace(advice=advised(status.advice, target, address))
    return status


def status_after(found: FoundModel, result: Result, command: Command) -> MendStatus | None:
    """Open a model afresh once `command` is done with it, and read its status, if it can be."""
    is_renamed = result.address not in (None, found.address)
    location = result.output if is_renamed and result.output else found.location
    again = replace(command, targets=()).with_run(dry_run=False)
    with suppress(SharpError), concerning(location):
        model = open_model(location)
        if DEFAULT in model.templates:
            return status_of(model, result.address, _has_faults_after(result), again)
    return None


def _has_faults_after(result: Result) -> bool | None:
    """Tell whether the model itself is left with faults that can be mended, if that is known."""
    if result.status == "planned" or (result.command and result.settings):
        return True
    went_elsewhere = result.command or result.published
    # A cached folder's token settings are left unmended unless it is relinked.
    is_half_done = result.unmended and result.template and result.template.is_our_work
    if result.error or went_elsewhere or is_half_done:
        return None
    return False


def _by_its_files(target: Target, has_faults: bool | None, mending: Command) -> MendStatus:
    """Return the status that the target's own files show, with advice that names no model yet."""
    identity = identity_of(target)
    if identity.is_our_work and from_a_later_release(target.text() or ""):
        return MendStatus("cannot be mended here", _LATER)
    if edited_templates(target):
        return MendStatus("edited", _EDITED, mending.with_run(force=True))
    if identity.is_outdated:
        return MendStatus("outdated", _OUTDATED, mending)
    lost = _as_lost(target, has_faults, mending) if isinstance(target, Model) else None
    if lost:
        return lost
    if is_up_to_date(target.text() or "", ()) and not has_faults:
        return MendStatus("in effect", _IN_EFFECT)
    if has_faults is False:
        return MendStatus("needs nothing", "it has no fault that can be mended")
    return MendStatus("not mended", _UNMENDED if has_faults else _UNTRIED, mending)


def _as_lost(model: Model, has_faults: bool | None, mending: Command) -> MendStatus | None:
    """Return the status of a model from which a download has taken a change of ours, or None."""
    fix = replace(mending, verb="fix")
    with suppress(SharpError):  # a damaged record hides no other status
        if lost_templates(model):
            return MendStatus("lost", _LOST_TEMPLATE, fix)
        settings = lost_settings(model)
        if not _are_about_tokens(settings):
            return None
        # They may be from `set`, which `fix` does not repeat.
        if store_of(model.location).is_changeable and not has_faults:
            return MendStatus("lost", _LOST_TOKENS, Command("set", settings=settings))
        if has_faults is not False:
            return MendStatus("lost", _LOST_TOKENS, fix)
    return None


def _are_about_tokens(settings: Settings) -> bool:
    """Tell whether they bear on where a prompt starts or a reply ends, as a token mend does."""
    return bool(settings.token_types) or any(map(_TOKEN_KEY.search, settings.values))
