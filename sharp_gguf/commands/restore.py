"""`restore`: undo every in-place patch of a model."""

from sharp_gguf.errors import SharpError, UnsupportedError, concerning
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, Run, carry_out
from sharp_gguf.storage.executor import UNCHANGED, Progress
from sharp_gguf.targets.discovery import find_models
from sharp_gguf.targets.locations import Address
from sharp_gguf.targets.opening import open_model


def restore(
    *targets: Address, force: bool = False, dry_run: bool = False, progress: Progress | None = None
) -> list[Result]:
    """Give each model its original bytes back, and remove its undo record.

    A folder stands for the models below it. One that fails does so alone, as a `failed` result.
    `force` restores even if some other program has changed the template, or another key, since.
    """
    results = []
    for found in find_models(targets):
        try:
            with concerning(found.location, UNCHANGED):
                if found.error:
                    raise found.error
                planned = plan_restore(open_model(found.location), force)
            results.append(carry_out(planned, "restored", Run(dry_run=dry_run, progress=progress)))
        except UnsupportedError as error:
            results.append(
                Result(str(found.location), "skipped" if found.searched else "failed", error=error)
            )
        except SharpError as error:
            results.append(Result(str(found.location), "failed", error=error))
    return results
