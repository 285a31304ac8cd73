"""This module finds the fields of a request that were meant for the template, and miss it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.thinking import thinking_switches
from sharp_gguf.runtimes.openai_requests import Request, misplaced_fields
from sharp_gguf.runtimes.rendering import prompt_for
from sharp_gguf.runtimes.request_faults import RequestFault

_EFFORT = "reasoning_effort"
_READ_BY_THE_RUNTIME = ("add_generation_prompt", "continue_final_message")


class IdleFields(NamedTuple):
    """What comes of the fields and kwargs that no runtime gets through to a template."""

    request_faults: list[RequestFault]
    """These report the fields that would change the prompt if they arrived."""
    notes: list[str]


def idle_fields(request: Request, trial: Trial) -> IdleFields:
    """Find the fields that belong in `chat_template_kwargs`, and the kwargs that nothing reads."""
    template, idle = trial.template, IdleFields([], [])
    for field in misplaced_fields(request, template.switches):
        problem = f"a top-level `{field}` never reaches the template"
        wanted = {field: request.body[field]}
        moved = replace(request.chat, kwargs={**wanted, **request.chat.kwargs})
        if trial.render(moved).text in (None, trial.render(request.chat).text):
            idle.notes.append(problem)
            continue
        advice = f"Put it in `chat_template_kwargs`: {json.dumps(wanted)}."
        if any(field in kwargs for kwargs in thinking_switches(template).values()):
            advice += " If the client cannot, `fix --thinking` sets it in the model."
        idle.request_faults.append(RequestFault(problem, "client", advice, refuses=False))
    kwargs = request.body.get("chat_template_kwargs") or {}
    unread = kwargs.keys() - template.program.reads - set(_READ_BY_THE_RUNTIME)
    idle.notes.extend(f"the template never reads `{key}`" for key in sorted(unread))
    return idle


def ignored_effort(request: Request, trial: Trial) -> RequestFault | None:
    """Return a fault if the runtime ignores a top-level effort that the template could follow."""
    effort = request.body.get(_EFFORT)
    if not effort or not request.chat.messages:
        return None
    received = trial.renderer.receive(request)
    prompt = prompt_for(trial.renderer, received).text
    if prompt is None or prompt != prompt_for(trial.renderer, request.without(_EFFORT)).text:
        return None
    for wanted in _kwargs_for(effort, trial):
        told = replace(received, kwargs={**wanted, **received.kwargs})
        if prompt_for(trial.renderer, told).text not in (None, prompt):
            result = "the model still thinks" if effort == "none" else "it keeps its usual effort"
            problem = f"a top-level `{_EFFORT}` of `{effort}` is ignored, so {result}"
            advice = f'Send "chat_template_kwargs": {json.dumps(wanted)}.'
            return RequestFault(problem, "server", advice, refuses=False)
    return None


def _kwargs_for(effort: str, trial: Trial) -> Iterator[Mapping[str, Any]]:
    """Yield the ways in which the template might be told of an effort, the surest first."""
    switch = thinking_switches(trial.template).get("off" if effort == "none" else effort)
    if switch:
        yield switch
    yield {_EFFORT: effort}
