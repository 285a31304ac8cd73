"""This module takers a user's own requests, as `check --request` gives them."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

from sharp_gguf.checks import rules
from sharp_gguf.checks.anonymising import marked
from sharp_gguf.checks.findings import RAISES, Effect, Finding, Mismatch, PromptFault, SourceError
from sharp_gguf.checks.marks import marks_in
from sharp_gguf.checks.pointing import about_lost, about_moved, message_numbers, without_marks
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
from sharp_gguf.runtimes.request_faults import CHAT, RequestFault
from sharp_gguf.runtimes.runtime import Runtime, ServerError

ID = "request"
NO_CURE = "No template can cure this."
_EXPECTED = "a prompt with every text, call and result"
_HOW_MESSAGES_COUNT = (
    "messages are counted as the server converts them, where the system prompt is message 1 and "
    "each tool result is a message of its own"
)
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


class MendPreview(Protocol):
    """What `fix` would make of the template."""

    def mended(self, runtime: Runtime) -> Trial | None:
        """Return what `fix` would write, in this runtime, or None if it would change nothing."""

    def rule_for(self, runtime: Runtime, request: Chat) -> str | None:
        """Return the id of the rule whose mend cures this request, or None."""


class _RuntimeFault(NamedTuple):
    """One way in which a request fails in one runtime."""

    mismatch: Mismatch
    runtime: Runtime
    cause: Hashable
    """Equal for two runtimes in which one request fails alike."""
    kind: Hashable
    """Equal for two requests that fail alike."""


def rendering_fault(trial: Trial, plain: Chat) -> RenderingFault | None:
    """Return what is wrong with the template's prompt for a conversation of marks, if anything.

    Text that the runtime keeps from the template is not the template's loss.
    """
    plain = trial.arriving(plain)
    outcome = prompt_for(trial.renderer, plain)
    if outcome.text is None:
        return RenderingFault(RAISES, str(outcome), trial.error_in(outcome, plain))
    # A last answer that only starts the reply is no turn, so it is not looked for as one.
    finished_turns = plain
    if trial.runtime.prefills and plain.messages[-1]["role"] == "assistant":
        kwargs = {**plain.kwargs, "add_generation_prompt": False}
        finished_turns = replace(plain, messages=plain.messages[:-1], kwargs=kwargs)
    problem = (
        lost_or_leaked(trial, finished_turns, outcome.text)
        or second_block(finished_turns, outcome.text)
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
    requests: Sequence[UserRequest], trials: Sequence[Trial], preview: MendPreview
) -> tuple[Finding, list[str]]:
    """Return the finding for the user's requests, with each cause given once, and some notes.

    `trials` are one template in each runtime.
    """
    by_cause: dict[Hashable, list[_RuntimeFault]] = {}
    notes: list[str] = []
    for request in requests:
        faults, request_notes = _judge_one(request, trials, preview)
        notes += request_notes
        for fault in faults:
            # A log repeats one fault in many requests. Those in a file each get their own answer.
            cause = fault.kind if request.is_logged else (request.name, fault.cause)
            key = (cause, fault.mismatch.rule, fault.mismatch.cured)
            by_cause.setdefault(key, []).append(fault)
    tried = [trial.runtime for trial in trials]
    mismatches, failing_anywhere = [], []
    for alike in by_cause.values():
        failing = [fault.runtime for fault in alike]
        failing_anywhere += failing
        names, builds = names_among(failing, tried), builds_among(failing, tried)
        mismatches.append(replace(alike[0].mismatch, runtimes=names, builds=builds))
    subject = "request" if len(requests) == 1 else f"{len(requests)} requests"
    finding = Finding(
        ID,
        f"gets all of your {subject} to the model",
        tuple(mismatches),
        advice=" ".join(dict.fromkeys(str(mismatch.advice) for mismatch in mismatches)) or None,
        mendable=bool(mismatches) and all(mismatch.cured for mismatch in mismatches),
        runtimes=names_among(failing_anywhere, tried),
        builds=builds_among(failing_anywhere, tried),
    )
    return finding, list(dict.fromkeys(notes))


def _judge_one(
    user_request: UserRequest, trials: Sequence[Trial], preview: MendPreview
) -> tuple[list[_RuntimeFault], list[str]]:
    """Return one request's faults, and notes. A logged error that none explains is one too."""
    name = user_request.name
    logged = read_logged_error(user_request.error) if user_request.error else None
    request = user_request.read() if user_request.read else None
    is_a_guess = request is None
    if is_a_guess:
        request = _request_that_raises(trials[0].template, logged)
    faults, notes = _in_each_runtime(name, request, trials, preview) if request else ([], [])
    if is_a_guess:
        notes.insert(
            0, "newer builds of llama-server log an error without its request, even with -v"
        )
        faults = [fault._replace(mismatch=replace(fault.mismatch, messages=())) for fault in faults]
    if logged is None or any(fault.runtime.read_error for fault in faults):
        return faults, notes
    if request is not None and logged.is_from_template:  # it has been mended since
        return faults, notes
    problem = f"the log shows the error: {logged.gist}"
    advice = "Look that message up in docs/symptoms.md."
    unexplained = Mismatch(name, _EXPECTED, problem, problem, advice=advice)
    for trial in trials:
        if trial.runtime.read_error:
            faults.append(_RuntimeFault(unexplained, trial.runtime, logged.gist, logged.gist))
    return faults, notes


def _in_each_runtime(
    name: str, request: Request, trials: Sequence[Trial], preview: MendPreview
) -> tuple[list[_RuntimeFault], list[str]]:
    """Return a request's faults in the runtimes that take its format, and notes."""
    takers = [trial for trial in trials if request.route in trial.runtime.routes]
    left_out = [trial.runtime.name for trial in trials if trial not in takers]
    notes = []
    if left_out:
        notes.append(f"a request for {request.route} is not judged for {' or '.join(left_out)}")
    if not takers:
        raise UsageError(notes[0], path=name, advice="Give it as Chat Completions.")
    idle = idle_fields(request, takers[0])
    faults = [
        _outside_the_template(name, request_fault, trial.runtime)
        for request_fault in idle.request_faults
        for trial in takers
    ]
    for trial in takers:
        faults += _in_one_runtime(name, request, trial, preview)
    if request.route != CHAT and any(fault.mismatch.blame == "template" for fault in faults):
        notes.append(_HOW_MESSAGES_COUNT)
    return faults, [*notes, *request.warnings, *idle.notes]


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


def _outside_the_template(
    name: str, request_fault: RequestFault, runtime: Runtime, *, lead: str = ""
) -> _RuntimeFault:
    """Report what the server or the client does wrong. `lead` goes before the advice."""
    mismatch = Mismatch(
        name,
        _EXPECTED,
        request_fault.cause,
        request_fault.cause,
        cured=False,
        blame=request_fault.blame,
        advice=f"{lead} {request_fault.advice}".strip(),
    )
    return _RuntimeFault(mismatch, runtime, request_fault, request_fault.kind or request_fault)


def _in_one_runtime(
    name: str, request: Request, trial: Trial, preview: MendPreview
) -> Iterator[_RuntimeFault]:
    """Yield what the runtime holds against a request, and then what the template gets wrong."""
    runtime, sent = trial.runtime, trial.renderer.receive(request)
    request_faults = trial.renderer.request_faults(request)
    fatal = _fatal_fault(sent, trial)
    if fatal:
        request_faults.append(fatal)
    for request_fault in request_faults:
        yield _outside_the_template(name, request_fault, runtime, lead=NO_CURE)
    is_hopeless = fatal or runtime.is_unanswerable(sent) or not sent.messages
    if is_hopeless or (request.undecodable and request_faults):
        return
    is_real = not isinstance(trial.renderer, Imitation)
    if is_real and any(request_fault.refuses for request_fault in request_faults):
        return  # a server that refuses a request shows no prompt for it either
    ignored = ignored_effort(request, trial)
    if ignored:
        yield _outside_the_template(name, ignored, runtime)
    found = _in_the_template(name, sent, trial, preview)
    if found:
        yield found


def _fatal_fault(sent: Chat, trial: Trial) -> RequestFault | None:
    """Return what the runtime does to a conversation that leaves nothing to judge a template by."""
    runtime = trial.runtime
    refusal = runtime.refusal(sent)
    loss = runtime.silent_loss(sent)
    if refusal:
        return RequestFault(refusal, "client", "Have the client leave that out.")
    if loss:
        return RequestFault(loss, "client", "Have the client avoid that.", refuses=False)
    request_fault = runtime.cannot_continue(sent)
    if request_fault and trial.render(sent).text is None:  # the server's option would not help
        return request_fault._replace(advice="Have the client join the two.")
    return request_fault


def _in_the_template(
    name: str, sent: Chat, trial: Trial, preview: MendPreview
) -> _RuntimeFault | None:
    """Return what the template gets wrong in a conversation, and whether the mends cure that."""
    runtime, in_marks = trial.runtime, marked(sent)
    fault = _fault_as_sent(trial, sent, in_marks)
    if fault is None:
        return None
    mended = preview.mended(runtime)
    fault_left = _fault_as_sent(mended, sent, in_marks) if mended else None
    cured = mended is not None and fault_left is None
    if mended and fault_left and not fault_left.is_like(fault):
        trial, fault = mended, fault_left  # the mends get past the first fault, and meet another
    is_behind_another = trial is mended
    mismatch = _pointing_at(name, fault, in_marks, cured=cured)
    if is_behind_another:
        mismatch = replace(mismatch, problem=f"{mismatch.problem}, even once it is mended")
    smallest = _smallest_failing(trial, in_marks)
    if smallest:
        fault = rendering_fault(trial, smallest) or fault
        mismatch = replace(
            mismatch,
            actual=fault.actual,
            request=smallest.request(),
            rule=preview.rule_for(runtime, smallest),
            messages=_messages_to_blame(fault, smallest, in_marks),
        )
    if smallest and not (cured or runtime.reaches_the_template(smallest)):
        advice = f"{NO_CURE} Send reasoning as `{runtime.reasoning_fields[0]}`."
        mismatch = replace(mismatch, blame="client", advice=advice)
    return _RuntimeFault(
        mismatch,
        runtime,
        cause=(fault.problem, is_behind_another),
        kind=(fault.kind, is_behind_another),
    )


def _pointing_at(name: str, fault: RenderingFault, in_marks: Chat, *, cured: bool) -> Mismatch:
    """Put a template's fault into words that name the user's messages, and none of our marks."""
    problem = without_marks(in_marks, fault.problem.text)
    if fault.problem.lost:
        problem = about_lost(in_marks, fault.problem.lost)
    elif fault.problem.moved:
        problem = about_moved(in_marks, fault.problem.moved) or problem
    error = fault.error
    if error:
        error = replace(error, message=without_marks(in_marks, error.message))
    return Mismatch(
        name,
        _EXPECTED,
        fault.actual,
        problem,
        effect=fault.problem.effect,
        cured=cured,
        blame="template",
        advice=_advice(fault, cured=cured),
        error=error,
    )


def _messages_to_blame(fault: RenderingFault, smallest: Chat, in_marks: Chat) -> tuple[int, ...]:
    """Return the numbers of the smallest request's messages, if they tell the user anything."""
    if fault.problem.lost or fault.problem.moved or fault.has_no_place:
        return ()
    numbers = message_numbers(in_marks, marks_in(smallest.messages))
    are_all_known = len(numbers) == len(smallest.messages)  # an empty message has no mark
    return numbers if are_all_known and 1 < len(numbers) < len(in_marks.messages) else ()


def _advice(fault: RenderingFault, *, cured: bool) -> str:
    """Tell the user what to do about a fault of the template."""
    if cured:
        return "The template is at fault, and its mends cure this. The client can stay as it is."
    if fault.has_no_place:
        return (
            "No mend cures this. Use a model that was made for that, or describe them in a message."
        )
    return "No mend cures this. Change the client, or that part of the template."


def _smallest_failing(trial: Trial, in_marks: Chat) -> Chat | None:
    """Shrink a conversation for as long as it fails alike. None if its marks do not fail."""
    first = rendering_fault(trial, in_marks)
    if first is None:
        return None

    def fails_alike(smaller: Chat) -> bool:
        fault = rendering_fault(trial, smaller)
        return fault is not None and fault.is_like(first)

    return shrunk(in_marks, fails_alike)


def _fault_as_sent(trial: Trial, sent: Chat, in_marks: Chat) -> RenderingFault | None:
    """Judge the marks, and then the user's own texts, at which a template may raise.

    The error is given without any word that it has from those texts.
    """
    fault = rendering_fault(trial, in_marks)
    if fault:
        return fault
    error = trial.error_in(prompt_for(trial.renderer, sent), sent)
    if error is None:
        return None
    private = set(_words(sent.key)) - set(_words(in_marks.key + trial.template.program.text))
    message = re.sub(r"\w+", lambda word: "..." if word[0] in private else word[0], error.message)
    return RenderingFault(_RAISES_AT_A_TEXT, f"(error: {message})", replace(error, message=message))


def _words(text: str) -> list[str]:
    """Split a conversation's key, in which a line break is spelt `\\n`, into its words."""
    return re.findall(r"\w+", text.replace("\\n", " "))
