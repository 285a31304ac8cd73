"""The finding for a user's own requests."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

from sharp_gguf.checks import rules
from sharp_gguf.checks.anonymising import marked
from sharp_gguf.checks.findings import RAISES, Effect, Finding, Mismatch, PromptFault, SourceError
from sharp_gguf.checks.request_fields import idle_fields, ignored_effort
from sharp_gguf.checks.rule import DoesNotApply, Probe
from sharp_gguf.checks.rules.attachments import lost_or_leaked
from sharp_gguf.checks.rules.effort import far_level
from sharp_gguf.checks.rules.inline_reasoning import second_block
from sharp_gguf.checks.shrinking import shrunk
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.errors import UsageError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.known import builds_among, names_among, read_logged_error, runnable
from sharp_gguf.runtimes.openai_requests import Request, request_in
from sharp_gguf.runtimes.rendering import Imitation, prompt_for
from sharp_gguf.runtimes.request_faults import RequestFault
from sharp_gguf.runtimes.runtime import Runtime, ServerError

ID = "request"
NO_CURE = "No template can cure this."
_EXPECTED = "a prompt with every text, call and result"
_NO_TOOLS = PromptFault(
    "the model is never told of the tools: the template has no place for them", Effect.LOSES
)
_NO_DOCUMENTS = PromptFault(
    "the documents never reach the prompt: the template has no place for them", Effect.LOSES
)
_RAISES_AT_A_TEXT = PromptFault(
    "the template raises an error at one of your own texts", Effect.RAISES
)


class UserRequest(NamedTuple):
    """A request that the user has given, or that a server's log holds."""

    name: str
    read: Callable[[], Request] | None
    """None if a log has only the error."""
    error: str | None = None
    """What the server answered, as its log has it."""
    is_logged: bool = False


class RenderingFault(NamedTuple):
    """What a template makes of one conversation, if that is not the right prompt."""

    problem: PromptFault
    actual: str
    error: SourceError | None = None
    has_no_place: bool = False
    """The template was not made for the request's tools or documents."""

    @property
    def kind(self) -> Hashable:
        """What it has in common with the same fault in another request, where marks differ."""
        if self.error:  # an engine's message may give the place of the message that it is about
            return self.problem, re.sub(r"\d+", "", self.error.message)
        if self.problem.lost or self.problem.effect is Effect.MOVES:
            return self.problem.effect, tuple(mark.partition("-")[0] for mark in self.problem.lost)
        return self.problem

    def is_like(self, first: "RenderingFault") -> bool:
        """Tell whether a smaller request, or a mended template, still fails as `first` did."""
        if self.error or first.error:
            return self.kind == first.kind
        if first.problem.lost and self.problem.lost:
            return first.problem.lost[0] in self.problem.lost
        return self.problem == first.problem


class Preview(Protocol):
    """What `fix` would make of the template."""

    def mended(self, runtime: Runtime) -> Trial | None:
        """Return what `fix` would write, in this runtime, or None if it would change nothing."""

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None:
        """Return the id of the rule whose mend cures this request, or None."""


class _Found(NamedTuple):
    """One way in which a request fails in one runtime."""

    mismatch: Mismatch
    runtime: Runtime
    cause: Hashable
    """Equal for two runtimes in which one request fails alike."""
    kind: Hashable
    """Equal for two requests that fail alike."""


def failure_of(trial: Trial, plain: Chat) -> RenderingFault | None:
    """Return what is wrong with the template's prompt for a conversation of marks, if anything.

    Text that the runtime keeps from the template is not the template's loss.
    """
    plain = trial.arriving(plain)
    outcome = prompt_for(trial.renderer, plain)
    if outcome.text is None:
        return RenderingFault(RAISES, str(outcome), trial.error_in(outcome, plain))
    framed = plain
    if trial.runtime.prefills and plain.messages[-1]["role"] == "assistant":
        kwargs = {**plain.kwargs, "add_generation_prompt": False}
        framed = replace(plain, messages=plain.messages[:-1], kwargs=kwargs)
    problem = (
        lost_or_leaked(trial, framed, outcome.text)
        or second_block(framed, outcome.text)
        or far_level(trial, plain)
    )
    if problem:
        return RenderingFault(problem, outcome.text)
    if plain.tools and prompt_for(trial.renderer, replace(plain, tools=None)) == outcome:
        return RenderingFault(_NO_TOOLS, outcome.text, has_no_place=True)
    without_documents = replace(plain, kwargs={**plain.kwargs, "documents": None})
    if plain.kwargs.get("documents") and prompt_for(trial.renderer, without_documents) == outcome:
        return RenderingFault(_NO_DOCUMENTS, outcome.text, has_no_place=True)
    return None


def judge_requests(
    requests: Sequence[UserRequest], variants: Sequence[Trial], preview: Preview
) -> tuple[Finding, list[str]]:
    """Return the finding for the user's requests, with each cause given once, and some notes.

    `variants` are one template in each runtime.
    """
    alike: dict[Hashable, list[_Found]] = {}
    notes: list[str] = []
    for sent in requests:
        failures, its_notes = _judge_one(sent, variants, preview)
        notes += its_notes
        for found in failures:
            cause = found.kind if sent.is_logged else (sent.name, found.cause)
            alike.setdefault((cause, found.mismatch.rule, found.mismatch.cured), []).append(found)
    tried = [variant.runtime for variant in variants]
    mismatches, met = [], []
    for group in alike.values():
        meeting = [found.runtime for found in group]
        met += meeting
        names, builds = names_among(meeting, tried), builds_among(meeting, tried)
        mismatches.append(replace(group[0].mismatch, runtimes=names, builds=builds))
    count = "request" if len(requests) == 1 else f"{len(requests)} requests"
    finding = Finding(
        ID,
        f"renders your {count} whole",
        tuple(mismatches),
        advice=" ".join(dict.fromkeys(str(mismatch.advice) for mismatch in mismatches)) or None,
        mendable=bool(mismatches) and all(mismatch.cured for mismatch in mismatches),
        runtimes=names_among(met, tried),
        builds=builds_among(met, tried),
    )
    return finding, list(dict.fromkeys(notes))


def _judge_one(
    sent: UserRequest, variants: Sequence[Trial], preview: Preview
) -> tuple[list[_Found], list[str]]:
    logged = read_logged_error(sent.error) if sent.error else None
    failures: list[_Found] = []
    notes = []
    request = sent.read() if sent.read else None
    if request is None:
        notes.append("newer builds of llama-server log an error without its request, even with -v")
        request = _request_that_raises(variants[0].template, logged)
    if request is not None:
        failures, its_notes = _in_each_runtime(sent.name, request, variants, preview)
        notes += its_notes
    if logged is None or any(found.runtime.read_error for found in failures):
        return failures, notes
    if request is not None and logged.is_from_template:  # it has been mended since
        return failures, notes
    problem = f"the log shows the error: {logged.gist}"
    advice = "Look that message up in docs/symptoms.md."
    unexplained = Mismatch(sent.name, _EXPECTED, problem, problem, advice=advice)
    for variant in variants:
        if variant.runtime.read_error:
            failures.append(_Found(unexplained, variant.runtime, logged.gist, logged.gist))
    return failures, notes


def _in_each_runtime(
    name: str, request: Request, variants: Sequence[Trial], preview: Preview
) -> tuple[list[_Found], list[str]]:
    judges = [variant for variant in variants if request.route in variant.runtime.routes]
    left_out = [variant.runtime.name for variant in variants if variant not in judges]
    notes = []
    if left_out:
        notes.append(f"a request for {request.route} is not judged for {' or '.join(left_out)}")
    if not judges:
        raise UsageError(notes[0], path=name, advice="Give it as Chat Completions.")
    idle = idle_fields(request, judges[0])
    failures = [
        _objected(name, request_fault, trial.runtime)
        for request_fault in idle.request_faults
        for trial in judges
    ]
    for trial in judges:
        failures += _judged(name, request, trial, preview)
    return failures, [*notes, *request.warnings, *idle.notes]


def _request_that_raises(template: ChatTemplate, logged: ServerError | None) -> Request | None:
    """Find one of the rules' own requests at which the vendor's template raises a logged error."""
    bare = template.vendors(with_baked=True).trial(runnable())
    if not (logged and logged.is_from_template and bare.requirements):
        return None
    for rule in rules.RULES:
        with suppress(DoesNotApply):
            for probe in (item for item in rule.items(bare) if isinstance(item, Probe)):
                raised = bare.outcome(probe.chat).error
                if raised and read_logged_error(raised).gist == logged.gist:
                    return request_in(bare.fit(probe.chat).request(), {})
    return None


def _objected(
    name: str, request_fault: RequestFault, runtime: Runtime, *, lead: str = ""
) -> _Found:
    mismatch = Mismatch(
        name,
        _EXPECTED,
        request_fault.cause,
        request_fault.cause,
        cured=False,
        blame=request_fault.blame,
        advice=f"{lead} {request_fault.advice}".strip(),
    )
    return _Found(mismatch, runtime, request_fault, request_fault.kind or request_fault)


def _judged(name: str, request: Request, trial: Trial, preview: Preview) -> Iterator[_Found]:
    runtime, sent = trial.runtime, trial.renderer.receive(request)
    request_faults = trial.renderer.request_faults(request)
    fatal = _fatal_objection(sent, trial)
    request_faults += [fatal] if fatal else []
    for request_fault in request_faults:
        yield _objected(name, request_fault, runtime, lead=NO_CURE)
    is_hopeless = fatal or runtime.is_unanswerable(sent) or not sent.messages
    if is_hopeless or (request.undecodable and request_faults):
        return
    is_real = not isinstance(trial.renderer, Imitation)
    if is_real and any(request_fault.refuses for request_fault in request_faults):
        return  # a server that refuses a request shows no prompt for it either
    ignored = ignored_effort(request, trial)
    if ignored:
        yield _objected(name, ignored, runtime)
    found = _in_the_template(name, sent, trial, preview)
    if found:
        yield found


def _fatal_objection(sent: Chat, trial: Trial) -> RequestFault | None:
    """Return what the runtime does to a conversation that leaves nothing to judge a template by."""
    runtime = trial.runtime
    refusal, cut = runtime.refusal(sent), runtime.cut(sent)
    if refusal:
        return RequestFault(refusal, "client", "Have the client leave that out.")
    if cut:
        return RequestFault(cut, "client", "Have the client avoid that.", refuses=False)
    request_fault = runtime.cannot_continue(sent)
    if request_fault and trial.render(sent).text is None:  # the server's option would not help
        return request_fault._replace(advice="Have the client join the two.")
    return request_fault


def _in_the_template(name: str, sent: Chat, trial: Trial, preview: Preview) -> _Found | None:
    runtime, in_marks = trial.runtime, marked(sent)
    failure = _failure_as_sent(trial, sent, in_marks)
    if failure is None:
        return None
    mended = preview.mended(runtime)
    left = _failure_as_sent(mended, sent, in_marks) if mended else None
    cured = mended is not None and left is None
    when = ""
    if mended and left and not left.is_like(failure):
        # The mends get past the first fault, and another lies behind it.
        when, trial, failure = " once it is mended", mended, left
    mismatch = Mismatch(
        name,
        _EXPECTED,
        failure.actual,
        effect=failure.problem.effect,
        cured=cured,
        blame="template",
        advice=_advice(failure, cured=cured),
    )
    least = _smallest_failing(trial, in_marks)
    if least:
        failure = failure_of(trial, least) or failure
        mismatch = replace(mismatch, request=least.request(), rule=preview.rule_for(runtime, least))
    if least and not (cured or runtime.reaches_the_template(least)):
        advice = f"{NO_CURE} Send reasoning as `{runtime.reasoning_fields[0]}`."
        mismatch = replace(mismatch, blame="client", advice=advice)
    problem = failure.problem
    mismatch = replace(
        mismatch, actual=failure.actual, problem=problem.text + when, error=failure.error
    )
    is_behind_another = trial is mended
    return _Found(
        mismatch, runtime, (problem, is_behind_another), (failure.kind, is_behind_another)
    )


def _advice(failure: RenderingFault, *, cured: bool) -> str:
    if cured:
        return "The template is at fault, and its mends cure this. The client can stay as it is."
    if failure.has_no_place:
        return (
            "No mend cures this. Use a model that was made for that, or describe them in a message."
        )
    return "No mend cures this. Change the client, or embed another template with `patch`."


def _smallest_failing(trial: Trial, in_marks: Chat) -> Chat | None:
    first = failure_of(trial, in_marks)
    if first is None:
        return None

    def fails_alike(smaller: Chat) -> bool:
        failure = failure_of(trial, smaller)
        return failure is not None and failure.is_like(first)

    return shrunk(in_marks, fails_alike)


def _failure_as_sent(trial: Trial, sent: Chat, in_marks: Chat) -> RenderingFault | None:
    """Judge the marks, and then the user's own texts, at which a template may raise.

    The error is given without any word that it has from those texts.
    """
    failure = failure_of(trial, in_marks)
    if failure:
        return failure
    error = trial.error_in(prompt_for(trial.renderer, sent), sent)
    if error is None:
        return None
    private = set(_words(sent.key)) - set(_words(in_marks.key + trial.template.program.text))
    message = re.sub(r"\w+", lambda word: "..." if word[0] in private else word[0], error.message)
    return RenderingFault(_RAISES_AT_A_TEXT, f"(error: {message})", replace(error, message=message))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " "))
