"""`check`: judge the template that a target really holds, by rendering with it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from sharp_gguf.checks.findings import CheckReport
from sharp_gguf.commands.checker import Checker, CheckOptions
from sharp_gguf.commands.quant_sets import SIBLINGS, CheckedModel, with_odd_quants_marked
from sharp_gguf.commands.requests import Requests
from sharp_gguf.errors import SharpError, UnsupportedError
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.models.locations import Address
from sharp_gguf.stores.discovery import FoundModel, for_each
from sharp_gguf.stores.opening import open_target, open_template
from sharp_gguf.stores.selecting import find, select


def check(
    target: Address | None = None,
    *,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    runtime: str | None = None,
    requests: Requests = (),
    llama_server: str | os.PathLike[str] | None = None,
    stock: Address | None = None,
    base: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
) -> CheckReport:
    """Judge one model's template by rendering with it, and return what is wrong.

    A failed check is a finding in the report. Being unable to check raises `SharpError`.
    With `strict`, a failed warning fails the report too. `ignore` leaves rules out, by id.
    By default it is judged for the runtimes that load it, and with `runtime` for that one alone.
    `requests` are your own, as files or bodies.
    `llama_server` is a program to render in, on a model without weights. `stock` and `base` add
    a comparison with another template, and `server` one with a running `llama-server`, of whose
    models `model` names one. Without a target, it checks the template that `server` reports.
    With `server`, it is judged for llama.cpp alone.
    """
    options = CheckOptions(
        strict=strict,
        ignore=ignore,
        runtime=runtime,
        requests=requests,
        llama_server=llama_server,
        stock=stock,
        base=base,
        server=server,
        model=model,
        api_key=api_key,
        timeout_seconds=timeout_seconds,
    )
    checker = Checker(options)
    if target is None:
        return checker.report_on_the_server()
    return checker.report(open_template(find(target)))


def check_all(
    *targets: Address,
    installed: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    runtime: str | None = None,
    requests: Requests = (),
    llama_server: str | os.PathLike[str] | None = None,
    stock: Address | None = None,
    base: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
    progress: Callable[[int, int], None] | None = None,
) -> list[CheckReport]:
    """Run `check` for each target. A folder stands for the models below it.

    `installed` adds the models of Ollama, LM Studio, the Hugging Face cache and llama.cpp.
    One that cannot be checked gets a report with an `error`. `progress` is told the models done
    and the models in all.
    """
    options = CheckOptions(
        strict=strict,
        ignore=ignore,
        runtime=runtime,
        requests=requests,
        llama_server=llama_server,
        stock=stock,
        base=base,
        server=server,
        model=model,
        api_key=api_key,
        timeout_seconds=timeout_seconds,
    )
    checker = Checker(options)
    if server and not (targets or installed):
        return [checker.report_on_the_server()]
    checked = for_each(
        select(targets, installed),
        partial(_check_one, checker),
        partial(_not_checked, strict=strict),
        progress,
        in_two_threads=True,
    )
    if SIBLINGS in checker.ignored:
        return [model.report for model in checked]
    return with_odd_quants_marked(checked)


def _check_one(checker: Checker, found: FoundModel) -> CheckedModel:
    """Check one of many models. One without a template is kept, since its siblings may have one."""
    target = open_target(found.location)
    if DEFAULT in target.templates:
        report = checker.report(target, found.address)
    elif target.accessory:
        raise UnsupportedError(f"is {target.accessory}, which holds no chat template")
    elif found.searched and not target.templates:
        error = UnsupportedError("has no chat template", path=found.location)
        report = _not_checked(found, error, strict=checker.options.strict).report
    else:
        report = checker.report(open_template(found.location))  # which says what it lacks
    report = replace(report, listed_as=found.listed_as, address=found.address)
    return CheckedModel(report, None if found.program else target)


def _not_checked(found: FoundModel, error: SharpError, *, strict: bool) -> CheckedModel:
    report = CheckReport(
        str(found.location), None, (), strict=strict, error=error, listed_as=found.listed_as
    )
    return CheckedModel(report, None)
