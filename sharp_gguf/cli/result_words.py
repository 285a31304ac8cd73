"""Short phrases about one model's result, which tables, questions and reports share."""

from sharp_gguf.families.identity import describe_change
from sharp_gguf.phrases import size
from sharp_gguf.planning.result import Result


def name_of(result: Result) -> str:
    """Return the name by which the user knows the model."""
    return result.listed_as or result.path


def bytes_to_write(*results: Result) -> str:
    """Say how much all these results write to the disk."""
    if not any(result.has_work for result in results):
        return "nothing"
    plans = [plan for result in results for plan in result.plans]
    return size(sum(change.written_bytes for plan in plans for change in plan.work))


def template_change(result: Result) -> str:
    """Say what the template was and what it is now, or only the latter if nothing changed."""
    before = None if result.status == "unchanged" else result.previous
    return describe_change(before, result.template)


def summary_of(result: Result) -> str:
    """Say in one cell of a table what is done to a model, or why nothing is."""
    if result.error:
        return result.error.cause.partition("\n")[0]
    parts = [template_change(result), _destination(result)]
    if result.mended:
        parts.append(f"{len(result.mended)} mended")
    if result.settings:
        parts.append(f"set: {' '.join(result.settings)}")
    if result.unmended:
        parts.append(f"not mended: {' '.join(result.unmended)}")
    return "; ".join(filter(None, parts))


def _destination(result: Result) -> str | None:
    """Say where the change goes, or return None if that is the model under its present name."""
    if result.published:
        return f"in {result.published}"
    if result.command:
        return "in a template file"
    plan = result.plan
    if plan and result.output and (plan.other_name or not plan.in_place):
        return f"in {result.output}"
    return None
