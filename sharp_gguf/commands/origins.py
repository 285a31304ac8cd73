"""Where a checked template comes from: its vendor's own text, and any edit of what we wrote."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.checks.template import vendors_sha256
from sharp_gguf.errors import SharpError
from sharp_gguf.families.known import edited_templates, identity_of, nearest_built
from sharp_gguf.jinja.sandbox import source_line
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.template_file import TemplateFile
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.phrases import shell_word
from sharp_gguf.planning.earlier import original_templates
from sharp_gguf.runtimes.known import names_among
from sharp_gguf.runtimes.runtime import Runtime

EDITED = "label"
"""The id of the finding that a template of ours has been edited."""
TEMPLATE_TEXT = "the template's text"
"""The probe of a mismatch between two texts of a template, and not between two prompts."""


def with_origin(report: CheckReport, target: Target) -> CheckReport:
    """Name the target's template, and make the hash and the source lines those of its vendor."""
    identity = identity_of(target)
    is_unknown = identity.kind == "other" and not identity.is_our_work
    originals = _texts_before_respelling(target) if identity.claim == "overlay" else {}
    return replace(
        report,
        findings=tuple(_quoting(finding, originals) for finding in report.findings),
        template_name=None if is_unknown else str(identity),
        template_sha256=vendors_sha256(originals.get(DEFAULT) or target.text(DEFAULT) or ""),
        is_lone_template=isinstance(target, TemplateFile),
    )


def _texts_before_respelling(target: Target) -> dict[str, str]:
    """Return by name, from the undo record, each template that we respelt for llama.cpp."""
    from sharp_gguf.jinja.portable import for_llama_cpp

    recorded: dict[str, bytes] = {}
    if isinstance(target, Model):
        with suppress(SharpError):  # a damaged record does not stop a check
            recorded = original_templates(target)
    originals = {}
    for name, template in recorded.items():
        original = vendors_text(template.decode(errors="replace"))
        held = vendors_text(target.text(name) or "")
        if held != original and held == for_llama_cpp(original):
            originals[name] = original
    return originals


def _quoting(finding: Finding, originals: Mapping[str, str]) -> Finding:
    """Take the source line of each error from `originals`. Respelling keeps a line's number."""
    mismatches = []
    for mismatch in finding.mismatches:
        error = mismatch.error
        if error and error.line is not None and error.template in originals:
            source = source_line(originals[error.template], error.line)
            mismatch = replace(mismatch, error=replace(error, source=source))
        mismatches.append(mismatch)
    return replace(finding, mismatches=tuple(mismatches))


def edit_findings(target: Target, tried: Sequence[Runtime]) -> list[Finding]:
    """Return one finding if someone has edited a template that we wrote, and else none."""
    edited = edited_templates(target)
    if not edited:
        return []
    finding = Finding(
        EDITED,
        "is as sharp-gguf wrote it",
        (edit_in(edited[0].decode(errors="replace")),),
        severity="warning",
        advice=_how_to_keep_an_edit(target),
        runtimes=names_among(tried, tried),
        spoils_requests=False,
        symptom="the template has been edited since sharp-gguf wrote it",
    )
    return [finding]


def edit_in(text: str) -> Mismatch:
    """Set an edited template beside the text that it would be without the edit."""
    return Mismatch(TEMPLATE_TEXT, nearest_built(text), text)


def _how_to_keep_an_edit(target: Target) -> str:
    if isinstance(target, TemplateFile):
        path = shell_word(target.location)
        return f"To keep the edit, give this file to `patch`, with --template {path}."
    return "To keep the edit, do nothing. Only --force or another --template replaces it."
