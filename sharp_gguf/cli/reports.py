"""The fields of `--json`. Programs rely on them, so they are only ever added to."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import CheckReport, Finding
    from sharp_gguf.commands.inspect import Inspection
    from sharp_gguf.families.identity import Identity
    from sharp_gguf.models.settings import Field
    from sharp_gguf.planning.result import Result
    from sharp_gguf.status import MendStatus
    from sharp_gguf.storage.plan import Plan

Fields = dict[str, Any]


def inspection(inspected: "Inspection") -> Fields:
    """Return the entry of `files` for one model in `inspect`."""
    problems = inspected.guard_problems
    return {
        "path": inspected.path,
        "format": inspected.format,
        "name": inspected.name,
        "architecture": inspected.architecture,
        "quant": inspected.quant,
        "size_bytes": inspected.size_bytes,
        "shards": inspected.shards,
        "accessory": inspected.accessory,
        "llama_cpp_parser": inspected.llama_cpp_parser,
        "template": None if inspected.error else _template(inspected.template),
        "slot_bytes": inspected.slot_bytes,
        "named_templates": inspected.named_templates,
        "guard": None if problems is None else {"passed": not problems, "problems": problems},
        "bos_token": inspected.specials.bos,
        "eos_token": inspected.specials.eos,
        "add_bos_token": inspected.specials.adds_bos,
        "tokens_differ_from_siblings": inspected.tokens_differ_from_siblings,
        "metadata": _metadata(inspected.metadata),
        "undo_record": inspected.undo_record,
        "differs_from_siblings": inspected.differs_from_siblings,
        "next_step": inspected.next_step,
        **_status(inspected.mend_status),
        "program": inspected.program,
        "listed_as": inspected.listed_as,
        "warnings": inspected.warnings,
        "error": inspected.error and str(inspected.error),
    }


def result(outcome: "Result") -> Fields:
    """Return the entry of `files` for one model in a command that writes."""
    return {
        "path": outcome.path,
        "status": outcome.status,
        "output": outcome.published or (outcome.output and str(outcome.output)),
        "previous_template": outcome.previous and _template(outcome.previous),
        "template": outcome.template and _template(outcome.template),
        "llama_cpp_parser": outcome.llama_cpp_parser,
        "plan": outcome.plan and _plan(outcome.plan, outcome.plans),
        "verified": outcome.verified,
        "tensor_sha256": outcome.tensor_sha256,
        "mended": outcome.mended,
        "unmended": outcome.unmended,
        "cured_clients": outcome.cured_clients,
        "proven_in": outcome.proven_in,
        "settings": outcome.settings,
        "command": outcome.command,
        "examples": [example._asdict() for example in outcome.examples],
        "notes": outcome.notes,
        **_status(outcome.mend_status),
        "next_step": outcome.mend_status and outcome.mend_status.next_step,
        "listed_as": outcome.listed_as,
        "warnings": outcome.warnings,
        "reason": outcome.error and outcome.error.cause,
        "error": str(outcome.error) if outcome.status == "failed" else None,
    }


def _fields_of(value: Any, *internal: str) -> Fields:
    """Return the fields of a dataclass, without those that are only for our own use."""
    return {key: content for key, content in asdict(value).items() if key not in internal}


def check(report: "CheckReport") -> Fields:
    """Return the entry of `files` for one model in `check`."""
    return {
        "path": report.path,
        "passed": report.passed,
        "profile": report.profile,
        "runtime": report.runtime,
        "template_sha256": report.template_sha256,
        "clients": [
            {
                "name": client.name,
                "version": client.version,
                "result": client.result,
                "rules": client.rules,
            }
            for client in report.clients
        ],
        "verdicts": [
            {**_fields_of(verdict, "is_stand_in"), "summary": verdict.summary}
            for verdict in report.verdicts
        ],
        "checks": [_finding(finding) for finding in report.findings],
        "rereads": [asdict(reread) for reread in report.rereads],
        "skipped": report.skipped,
        "notes": report.notes,
        "next_step": report.next_step,
        **_status(report.mend_status),
        "listed_as": report.listed_as,
        "error": report.error and str(report.error),
    }


def _finding(finding: "Finding") -> Fields:
    return {
        "id": finding.id,
        "title": finding.title,
        "passed": finding.passed,
        "severity": finding.severity,
        "advice": finding.advice,
        "runtimes": finding.runtimes,
        "builds": finding.builds,
        "symptom": None if finding.passed else finding.symptom or finding.summary,
        "mendable": finding.mendable,
        "mismatches": [
            _fields_of(mismatch, "effect", "stands_alone", "messages", "token_cause")
            for mismatch in finding.mismatches
        ],
    }


def _status(status: "MendStatus | None") -> Fields:
    """Return the fields that tell a model's status, which are all null if it has none."""
    return {
        "in_effect": status and status.in_effect,
        "mend_status": status and status.name,
        "mend_reason": status and status.reason,
    }


def _metadata(fields: "Mapping[str, Field] | None") -> Fields | None:
    if fields is None:
        return None
    return {key: _field(field) for key, field in fields.items()}


def _field(field: "Field") -> Fields:
    """Describe one key of a header. A number that is not finite becomes a string, for JSON."""
    known = {
        key: value for key, value in field._asdict().items() if value is not None or key == "value"
    }
    fields: Fields = json.loads(json.dumps(known), parse_constant=str)
    return fields


def _template(identity: "Identity") -> Fields:
    return {
        "kind": identity.kind,
        "profile": identity.profile,
        "terse_default": identity.terse_default,
        "keeps_cache": identity.keeps_cache,
        "outdated": identity.is_outdated,
        "edition": identity.edition,
        "sha256": identity.sha256,
        "bytes": identity.size_bytes,
        "defaults": identity.baked.defaults,
        "pins": identity.baked.pins,
        "mends": identity.mends,
        "base_sha256": identity.base_sha256,
    }


def _plan(plan: "Plan", steps: "tuple[Plan, ...]") -> Fields:
    """List the files of all the steps, of which `plan` is the main one."""
    work = [change for step in steps for change in step.work]
    return {
        "in_place": plan.in_place,
        "undo_record": plan.record and str(plan.record.path),
        "write_bytes": sum(change.written_bytes for change in work),
        "files": [
            {
                "path": str(change.target),
                "action": change.action,
                "size_bytes": change.size_bytes,
                "write_bytes": change.written_bytes,
                "splices": [
                    {
                        "what": splice.what,
                        "offset": splice.offset,
                        "old_bytes": len(splice.old),
                        "new_bytes": len(splice.new),
                    }
                    for splice in change.splices
                ],
            }
            for change in work
        ],
    }
