"""`fix`: every mend that can be proven, for each model in the way that its store allows."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sharp_gguf.commands.editing import open_source
from sharp_gguf.commands.many import (
    Confirm,
    ModelProgress,
    OverallProgress,
    after_planning,
    failing_if_named,
    finish_all,
    named_results,
    plan_each,
    require_consent,
    require_room_for_all,
)
from sharp_gguf.commands.status import status_after
from sharp_gguf.errors import SharpError, UsageError, concerning
from sharp_gguf.families.findings import rule_ids
from sharp_gguf.jinja import sandbox
from sharp_gguf.models.locations import Address
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.fixing import FixEdit
from sharp_gguf.planning.options import Run, Template, TemplateOptions, as_options
from sharp_gguf.planning.proving import Prover
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_model
from sharp_gguf.stores.selecting import select
from sharp_gguf.stores.store import Job


def fix(
    *targets: Address,
    installed: bool = False,
    template: Template = None,
    terse: bool | None = None,
    base: Address | None = None,
    ignore: str | Iterable[str] = (),
    runtime: str | None = None,
    keep_cache: bool | None = None,
    thinking: str | None = None,
    force: bool = False,
    split: bool = False,
    relink: bool | Confirm = False,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    llama_server: str | os.PathLike[str] | bool = False,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    progress: ModelProgress | None = None,
    overall: OverallProgress | None = None,
) -> list[Result]:
    """Mend each model's template and token settings. One that fails does so alone.

    `template` holds the same options as for `patch`, and earlier choices stay. The first time,
    no prompt is added unless `terse` is true. `base` first takes another model's template and
    token settings. The rules in `ignore` get no mends. `runtime` is one to mend for, besides
    those that load the model. `force` replaces a template of ours that has been edited.
    `confirm` is shown the plan for several models or installed ones.
    `relink` changes the models in a cache too. If it is a function, it is shown what that would
    write, and decides. `server` adds the model that a running `llama-server` has loaded, or the
    one of a router's that `model` names. A GGUF's mends are first tried in the program
    `llama_server`, or with True in the one on the PATH. Too little space for the whole plan raises
    `SharpError` before anything is written.
    """
    sandbox.start()
    options = _with_shortcuts(
        as_options(template),
        base,
        terse=terse,
        keep_cache=keep_cache,
        thinking=thinking,
        runtime=runtime,
        ignore=rule_ids(ignore) or None,
    )
    run = Run(force=force, dry_run=dry_run, split=split, relink=bool(relink))
    command = Command("fix", template=options, source_is_base=base is not None, run=run)
    edit = FixEdit(command, open_source(options), Prover(llama_server))
    if server:
        from sharp_gguf.commands.served import served_model

        targets += (served_model(server, api_key, model),)

    with concerning("fix", UNCHANGED):
        models = select(targets, installed, hub_as_cache=True)
        jobs = _plan(models, edit, run, overall)
        with after_planning("fix", jobs):
            relinks = [plan for plan in named_results(models, jobs) if plan.relink_note]
            if callable(relink) and relinks and not relink(relinks):
                run = run._replace(relink=False)
                jobs = _plan(models, edit, run, overall)
            require_room_for_all(jobs, at_once=1, run=run)
            require_consent(named_results(models, jobs), None if dry_run else confirm, installed)
        finished = finish_all(jobs, run, at_once=1, progress=progress, overall=overall)
        results = []
        for found, result in zip(models, named_results(models, finished), strict=True):
            results.append(replace(result, mend_status=status_after(found, result, command)))
        if len(results) == 1 and results[0].status == "planned":
            return [_with_examples(results[0], models[0], edit)]
        return results


def _plan(
    models: Sequence[FoundModel], edit: FixEdit, run: Run, overall: OverallProgress | None
) -> list[Job | Result]:
    """Plan each model's mends. To skip the only model that was named is a failure."""
    jobs = plan_each(
        models, lambda found: store_of(found.location).fix(edit, run), overall, in_two_threads=True
    )
    return failing_if_named(models, jobs) if len(models) == 1 else jobs


def _with_examples(result: Result, found: FoundModel, edit: FixEdit) -> Result:
    """Add to a dry run's result a prompt before and after each of its mends."""
    model = open_model(found.location)
    with suppress(SharpError):  # one that --base replaces need not compile
        examples = edit.analysis(model).examples()
        mended = result.mended or ()
        shown = tuple(example for example in examples if example.rule in mended)
        return replace(result, examples=shown)
    return result


def _with_shortcuts(
    options: TemplateOptions, base: Address | None, **shortcuts: Any
) -> TemplateOptions:
    """Add the options that `fix` also takes as arguments of its own. None leaves one as it is."""
    if base is not None and options.source is not None:
        raise UsageError("give either --base or --template")
    chosen = {name: value for name, value in shortcuts.items() if value is not None}
    if base is not None:
        chosen["source"] = base
    return replace(options, **chosen)
