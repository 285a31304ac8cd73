"""The fields of `--json`. Programs rely on them, so they are only ever added to."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import CheckReport
    from sharp_gguf.commands.inspect import Inspection
    from sharp_gguf.families.identity import Identity
    from sharp_gguf.planning.result import Result
    from sharp_gguf.storage.plan import Plan
    from sharp_gguf.targets.settings import Field

Fields = dict[str, Any]


def inspection(one: "Inspection") -> Fields:
    problems = one.guard_problems
    return {
        "path": one.path,
        "format": one.format,
        "name": one.name,
        "architecture": one.architecture,
        "quant": one.quant,
        "size_bytes": one.size_bytes,
        "shards": one.shards,
        "accessory": one.accessory,
        "llama_cpp_parser": one.llama_cpp_parser,
        "template": None if one.error else _template(one.template),
        "slot_bytes": one.slot_bytes,
        "named_templates": one.named_templates,
        "guard": None if problems is None else {"passed": not problems, "problems": problems},
        "bos_token": one.specials.bos,
        "eos_token": one.specials.eos,
        "add_bos_token": one.specials.adds_bos,
        "tokens_differ_from_siblings": one.tokens_differ_from_siblings,
        "metadata": None
        if one.metadata is None
        else {key: _field(field) for key, field in one.metadata.items()},
        "undo_record": one.undo_record,
        "differs_from_siblings": one.differs_from_siblings,
        "next_step": one.next_step,
        "program": one.program,
        "listed_as": one.listed_as,
        "warnings": one.warnings,
        "error": one.error and str(one.error),
    }


def result(one: "Result") -> Fields:
    return {
        "path": one.path,
        "status": one.status,
        "output": one.published or (one.output and str(one.output)),
        "previous_template": one.previous and _template(one.previous),
        "template": one.template and _template(one.template),
        "llama_cpp_parser": one.llama_cpp_parser,
        "plan": one.plan and _plan(one.plan),
        "verified": one.verified,
        "tensor_sha256": one.tensor_sha256,
        "mended": one.mended,
        "unmended": one.unmended,
        "settings": one.settings,
        "command": one.command,
        "examples": [example._asdict() for example in one.examples],
        "notes": one.notes,
        "warnings": one.warnings,
        "reason": one.error and one.error.cause,
        "error": str(one.error) if one.status == "failed" else None,
    }


def check(report: "CheckReport") -> Fields:
    return {
        "path": report.path,
        "passed": report.passed,
        "profile": report.profile,
        "runtime": report.runtime,
        "checks": [
            {
                "id": finding.id,
                "title": finding.title,
                "passed": finding.passed,
                "severity": finding.severity,
                "advice": finding.advice,
                "runtimes": finding.runtimes,
                "mendable": finding.mendable,
                "mismatches": [asdict(mismatch) for mismatch in finding.mismatches],
            }
            for finding in report.findings
        ],
        "skipped": report.skipped,
        "notes": report.notes,
        "next_step": report.next_step,
        "listed_as": report.listed_as,
        "error": report.error and str(report.error),
    }


def _field(field: "Field") -> Fields:
    """JSON has no word for a number that is not finite, so that becomes a string."""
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
        "edition": identity.edition,
        "sha256": identity.sha256,
        "bytes": identity.size_bytes,
        "defaults": identity.baked.defaults,
        "pins": identity.baked.pins,
        "mends": identity.mends,
        "base_sha256": identity.base_sha256,
    }


def _plan(plan: "Plan") -> Fields:
    return {
        "in_place": plan.in_place,
        "undo_record": plan.record and str(plan.record.path),
        "write_bytes": sum(change.written_bytes for change in plan.work),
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
            for change in plan.work
        ],
    }
