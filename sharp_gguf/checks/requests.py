"""The finding for a user's own requests."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import RAISES, Effect, Finding, Mismatch, Problem
from sharp_gguf.checks.rule import DoesNotApply, Probe
from sharp_gguf.checks.rules.attachments import lost_or_leaked
from sharp_gguf.checks.shrinking import marked, shrunk
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.thinking import thinking_switches
from sharp_gguf.errors import UsageError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.known import LLAMA_CPP, builds_among
from sharp_gguf.runtimes.llama_log import gist_of, is_the_templates
from sharp_gguf.runtimes.llama_refusals import TWO_REPLIES, is_unanswerable
from sharp_gguf.runtimes.objections import Objection
from sharp_gguf.runtimes.openai_requests import Request, fields_astray, request_in
from sharp_gguf.runtimes.rendering import Imitation, served
from sharp_gguf.runtimes.runtime import Runtime

ID = "request"
NO_CURE = "No template can cure this."
_WHOLE = "a prompt with every text, call and result"
_PLAIN = ("add_generation_prompt", "continue_final_message")
_UNTOLD = {
    "tools": "the model is never told of the tools: the template has no place for them",
    "documents": "the documents never reach the prompt: the template has no place for them",
}


class Sent(NamedTuple):
    name: str
    read: Callable[[], Request] | None
    """None if a log has only the error."""
    error: str | None = None
    """What the server answered, as its log has it."""
    is_logged: bool = False


class Failure(NamedTuple):
    problem: Problem
    actual: str

    def is_like(self, first: "Failure") -> bool:
        if Effect.RAISES in (self.problem.effect, first.problem.effect):
            return self.problem == first.problem and _gist(self.actual) == _gist(first.actual)
        if first.problem.lost and self.problem.lost:
            return first.problem.lost[0] in self.problem.lost
        return self.problem == first.problem


class Preview(Protocol):
    """What `fix` would make of the template."""

    def mended(self, runtime: Runtime) -> Trial | None: ...

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None: ...


def failure_of(trial: Trial, plain: Chat) -> Failure | None:
    outcome = served(trial.renderer, plain)
    if outcome.text is None:
        return Failure(RAISES, str(outcome))
    lighter = {"tools": replace(plain, tools=None)} if plain.tools else {}
    if plain.kwargs.get("documents"):
        lighter["documents"] = replace(plain, kwargs={**plain.kwargs, "documents": None})
    if trial.runtime.prefills and plain.messages[-1]["role"] == "assistant":
        plain = replace(
            plain,
            messages=plain.messages[:-1],
            kwargs={**plain.kwargs, "add_generation_prompt": False},
        )
    untold = (
        Problem(_UNTOLD[key], Effect.LOSES)
        for key in lighter
        if served(trial.renderer, lighter[key]) == outcome
    )
    problem = lost_or_leaked(trial, plain, outcome.text) or next(untold, None)
    return Failure(problem, outcome.text) if problem else None


def judge_requests(
    requests: Sequence[Sent], variants: Sequence[Trial], preview: Preview
) -> tuple[Finding, list[str]]:
    """`variants` are one template in each runtime. Each cause is given once. Notes come too."""
    found: dict[object, tuple[Mismatch, list[Runtime]]] = {}
    notes: list[str] = []
    for sent in requests:
        for mismatch, runtime in _mismatches(sent, variants, preview, notes):
            cause: object = sent.name, mismatch.problem, mismatch.rule, mismatch.cured
            if sent.is_logged:
                raised = mismatch.actual if mismatch.effect is Effect.RAISES else ""
                cause = _gist(f"{mismatch.problem} {raised}"), mismatch.rule, mismatch.cured
            found.setdefault(cause, (mismatch, []))[1].append(runtime)
    tried = [variant.runtime for variant in variants]

    def names(met: Sequence[Runtime]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(runtime.name for runtime in tried if runtime in met))

    mismatches = tuple(
        replace(mismatch, runtimes=names(met), builds=builds_among(met, tried))
        for mismatch, met in found.values()
    )
    met = [runtime for _, runtimes in found.values() for runtime in runtimes]
    count = "request" if len(requests) == 1 else f"{len(requests)} requests"
    finding = Finding(
        ID,
        f"renders your {count} whole",
        mismatches,
        advice=" ".join(dict.fromkeys(str(mismatch.advice) for mismatch in mismatches)) or None,
        mendable=bool(found) and all(mismatch.cured for mismatch in mismatches),
        runtimes=names(met),
        builds=builds_among(met, tried),
    )
    return finding, list(dict.fromkeys(notes))


def _mismatches(
    sent: Sent, variants: Sequence[Trial], preview: Preview, notes: list[str]
) -> Iterator[tuple[Mismatch, Runtime]]:
    request, is_explained = sent.read() if sent.read else None, False
    if not request:
        notes.append("newer builds of llama-server log an error without its request, even with -v")
    if request := request or _stand_in(variants[0], str(sent.error)):
        judges = [variant for variant in variants if request.route in variant.runtime.routes]
        if left_out := [variant.runtime.name for variant in variants if variant not in judges]:
            why = f"a request for {request.route} is not judged for {' or '.join(left_out)}"
            if not judges:
                raise UsageError(why, path=sent.name, advice="Give it as Chat Completions.")
            notes.append(why)
        notes += request.warnings
        template = judges[0].template
        for field in fields_astray(request, template.switches):
            problem = f"a top-level `{field}` never reaches the template"
            if not _would_count(judges[0], request, field):
                notes.append(problem)
                continue
            advice = (
                f"Put it in `chat_template_kwargs`: {json.dumps({field: request.body[field]})}."
            )
            if any(field in kwargs for kwargs in thinking_switches(template).values()):
                advice += " If the client cannot, `fix --thinking` pins it."
            astray = Mismatch(
                sent.name, _WHOLE, problem, problem, cured=False, blame="client", advice=advice
            )
            yield from ((astray, variant.runtime) for variant in judges)
        unread = (request.body.get("chat_template_kwargs") or {}).keys() - {
            *template.program.reads,
            *_PLAIN,
        }
        notes += (f"the template never reads `{key}`" for key in sorted(unread))
        for variant in judges:
            for mismatch in _judged(sent.name, request, variant, preview):
                is_explained |= variant.runtime.name == LLAMA_CPP.name
                yield mismatch, variant.runtime
    # A template's error that no longer comes has been mended since.
    if sent.error and not is_explained and not (request and is_the_templates(sent.error)):
        problem = f"the log shows the error: {gist_of(sent.error)}"
        advice = "Look that message up in docs/symptoms.md."
        for variant in variants:
            if variant.runtime.name == LLAMA_CPP.name:
                yield Mismatch(sent.name, _WHOLE, problem, problem, advice=advice), variant.runtime


def _would_count(trial: Trial, request: Request, field: str) -> bool:
    moved = replace(request.chat, kwargs={field: request.body[field], **request.chat.kwargs})
    return trial.render(moved).text not in (None, trial.render(request.chat).text)


def _stand_in(trial: Trial, error: str) -> Request | None:
    """One of the rules' own requests at which the vendor's template raises that error."""
    bare = trial.template.vendors(with_baked=True).trial(LLAMA_CPP)
    for rule in rules.RULES if is_the_templates(error) and bare.requirements else ():
        with suppress(DoesNotApply):
            for probe in (item for item in rule.items(bare) if isinstance(item, Probe)):
                if (raised := bare.outcome(probe.chat).error) and gist_of(raised) == gist_of(error):
                    return request_in(bare.fit(probe.chat).request(), {})
    return None


def _judged(name: str, request: Request, trial: Trial, preview: Preview) -> Iterator[Mismatch]:
    runtime = trial.runtime
    sent, objections = runtime.receive(request), trial.renderer.objections(request)
    refusal, cut = runtime.refusal(sent), runtime.cut(sent)
    if refusal:
        objections.append(Objection(refusal, "client", "Have the client leave that out."))
    elif cut:
        objections.append(Objection(cut, "client", "Have the client avoid that.", refuses=False))
    elif refusal := TWO_REPLIES if served(trial.renderer, sent).error == TWO_REPLIES else None:
        advice = "Have the client join the two."
        if trial.render(sent).text is not None:
            advice = "Start the server with --no-prefill-assistant, with which it renders."
        objections.append(Objection(refusal, "server", advice))
    for problem, blame, advice, _ in objections:
        advice = f"{NO_CURE} {advice}"
        yield Mismatch(name, _WHOLE, problem, problem, cured=False, blame=blame, advice=advice)
    is_hopeless = (
        refusal
        or cut
        or (runtime.prefills and is_unanswerable(sent))
        or not sent.messages
        or (request.undecodable and objections)
    )
    # A real server that refuses a request shows no prompt for it either.
    is_hidden = not isinstance(trial.renderer, Imitation) and any(
        found.refuses for found in objections
    )
    if not (is_hopeless or is_hidden) and (
        mismatch := _in_the_template(name, sent, trial, preview)
    ):
        yield mismatch


def _in_the_template(name: str, sent: Chat, trial: Trial, preview: Preview) -> Mismatch | None:
    runtime, in_marks = trial.runtime, marked(sent)

    def failure_in(tried: Trial) -> Failure | None:
        """A template may raise at something in the user's own texts."""
        if failure := failure_of(tried, in_marks):
            return failure
        if (outcome := served(tried.renderer, sent)).text is None:
            private = set(_words(sent.key)) - set(
                _words(in_marks.key + tried.template.program.text)
            )
            error = re.sub(
                r"\w+", lambda word: "..." if word[0] in private else word[0], str(outcome)
            )
            return Failure(RAISES._replace(text=f"{RAISES.text} at one of your own texts"), error)
        return None

    if (first := failure_in(trial)) is None:
        return None
    mended, note = preview.mended(runtime), ""
    left = mended and failure_in(mended)
    cured = mended is not None and left is None
    if mended and left and not left.is_like(first):
        # The mends get past the first fault, and another lies behind it.
        note, trial, first = " once it is mended", mended, left
    advice = "No mend cures this. Change the client, or embed another template with `patch`."
    if cured:
        advice = "The template is at fault, and its mends cure this. The client can stay as it is."
    elif first.problem.text in _UNTOLD.values():
        advice = (
            "No mend cures this. Use a model that was made for that, or describe them in a message."
        )
    found = Mismatch(
        name,
        _WHOLE,
        first.actual,
        first.problem.text + note,
        effect=first.problem.effect,
        cured=cured,
        blame="template",
        advice=advice,
    )
    if not (alike := failure_of(trial, in_marks)):
        return found
    least = shrunk(
        in_marks, lambda less: bool((now := failure_of(trial, less)) and now.is_like(alike))
    )
    problem, actual = failure_of(trial, least) or first
    if not (cured or runtime.reaches_the_template(least)):
        advice = f"{NO_CURE} Send reasoning as `{runtime.reasoning_fields[0]}`."
        found = replace(found, blame="client", advice=advice)
    rule = preview.rule_for(runtime, least)
    return replace(
        found, actual=actual, problem=problem.text + note, request=least.request(), rule=rule
    )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " "))


def _gist(error: str) -> str:
    """A message may give the place of the message that it is about."""
    return re.sub(r"\d+", "", error)
