"""The finding for a user's own requests."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.marks import RAISES, marks_in
from sharp_gguf.checks.rule import DoesNotApply, Probe
from sharp_gguf.checks.rules.attachments import lost_or_leaked
from sharp_gguf.checks.shrinking import marked, shrunk
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.errors import UsageError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.known import WITH_A_PROGRAM, builds_among
from sharp_gguf.runtimes.llama_log import gist_of, is_the_templates
from sharp_gguf.runtimes.llama_refusals import TWO_REPLIES
from sharp_gguf.runtimes.objections import Objection
from sharp_gguf.runtimes.openai_requests import Request, request_in
from sharp_gguf.runtimes.rendering import Imitation, served
from sharp_gguf.runtimes.runtime import Runtime

ID = "request"
NO_CURE = "No template can cure this."
_WHOLE = "a prompt with every text, call and result"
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
    problem: str
    actual: str

    def is_like(self, first: "Failure") -> bool:
        if first.problem == RAISES or self.problem == RAISES:
            return self.problem == first.problem and _gist(self.actual) == _gist(first.actual)
        lacks = "lacks" in first.problem and "lacks" in self.problem and marks_in(first.problem)
        return lacks[0] in self.problem if lacks else self.problem == first.problem


class Preview(Protocol):
    """What `fix` would make of the template."""

    def mended(self, runtime: Runtime) -> TemplateUnderTest | None: ...

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None: ...


def failure_of(template: TemplateUnderTest, plain: Chat) -> Failure | None:
    outcome = served(template.renderer, plain)
    if outcome.text is None:
        return Failure(RAISES, str(outcome))
    lighter = {"tools": replace(plain, tools=None)} if plain.tools else {}
    if plain.kwargs.get("documents"):
        lighter["documents"] = replace(plain, kwargs={**plain.kwargs, "documents": None})
    if template.runtime.prefills and plain.messages[-1]["role"] == "assistant":
        plain = replace(plain, messages=plain.messages[:-1])
    untold = (_UNTOLD[key] for key in lighter if served(template.renderer, lighter[key]) == outcome)
    problem = lost_or_leaked(template, plain, outcome.text) or next(untold, None)
    return Failure(problem, outcome.text) if problem else None


def judge_requests(
    requests: Sequence[Sent], variants: Sequence[TemplateUnderTest], preview: Preview
) -> tuple[Finding, list[str]]:
    """`variants` are one template in each runtime. Each cause is given once. Notes come too."""
    found: dict[object, tuple[Mismatch, list[Runtime]]] = {}
    notes: list[str] = []
    for sent in requests:
        for mismatch, runtime in _mismatches(sent, variants, preview, notes):
            cause: object = sent.name, mismatch.problem, mismatch.rule, mismatch.cured
            if sent.is_logged:
                raised = mismatch.actual if RAISES in str(mismatch.problem) else ""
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
    sent: Sent, variants: Sequence[TemplateUnderTest], preview: Preview, notes: list[str]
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
        for variant in judges:
            for mismatch in _judged(sent.name, request, variant, preview):
                is_explained |= variant.runtime.name == WITH_A_PROGRAM.name
                yield mismatch, variant.runtime
    # A template's error that no longer comes has been mended since.
    if sent.error and not is_explained and not (request and is_the_templates(sent.error)):
        problem = f"the log shows the error: {gist_of(sent.error)}"
        advice = "Look that message up in docs/symptoms.md."
        for variant in variants:
            if variant.runtime.name == WITH_A_PROGRAM.name:
                yield Mismatch(sent.name, _WHOLE, problem, problem, advice=advice), variant.runtime


def _stand_in(template: TemplateUnderTest, error: str) -> Request | None:
    """One of the rules' own requests at which the vendor's template raises that error."""
    bare = template.vendors(with_baked=True).in_runtime(WITH_A_PROGRAM)
    for rule in rules.RULES if is_the_templates(error) and bare.requirements else ():
        with suppress(DoesNotApply):
            for probe in (item for item in rule.items(bare) if isinstance(item, Probe)):
                if (raised := bare.outcome(probe.chat).error) and gist_of(raised) == gist_of(error):
                    return request_in(bare.fit(probe.chat).request(), {})
    return None


def _judged(
    name: str, request: Request, template: TemplateUnderTest, preview: Preview
) -> Iterator[Mismatch]:
    runtime = template.runtime
    sent, objections = runtime.receive(request), template.renderer.objections(request)
    refusal, cut = runtime.refusal(sent), runtime.cut(sent)
    if refusal:
        objections.append(Objection(refusal, "client", "Have the client leave that out."))
    elif cut:
        objections.append(Objection(cut, "client", "Have the client avoid that.", refuses=False))
    elif refusal := TWO_REPLIES if served(template.renderer, sent).error == TWO_REPLIES else None:
        advice = "Have the client join the two."
        if template.render(sent).text is not None:
            advice = "Start the server with --no-prefill-assistant, with which it renders."
        objections.append(Objection(refusal, "server", advice))
    for problem, blame, advice, _ in objections:
        advice = f"{NO_CURE} {advice}"
        yield Mismatch(name, _WHOLE, problem, problem, cured=False, blame=blame, advice=advice)
    is_hopeless = refusal or cut or not sent.messages or (request.undecodable and objections)
    # A real server that refuses a request shows no prompt for it either.
    is_hidden = not isinstance(template.renderer, Imitation) and any(
        found.refuses for found in objections
    )
    if not (is_hopeless or is_hidden) and (
        mismatch := _in_the_template(name, sent, template, preview)
    ):
        yield mismatch


def _in_the_template(
    name: str, sent: Chat, template: TemplateUnderTest, preview: Preview
) -> Mismatch | None:
    runtime, in_marks = template.runtime, marked(sent)

    def failure_in(tried: TemplateUnderTest) -> Failure | None:
        """A template may raise at something in the user's own texts."""
        if failure := failure_of(tried, in_marks):
            return failure
        if (outcome := served(tried.renderer, sent)).text is None:
            private = set(_words(sent.key)) - set(_words(in_marks.key + tried.program.text))
            error = re.sub(
                r"\w+", lambda word: "..." if word[0] in private else word[0], str(outcome)
            )
            return Failure(f"{RAISES} at one of your own texts", error)
        return None

    if (first := failure_in(template)) is None:
        return None
    mended, note = preview.mended(runtime), ""
    left = mended and failure_in(mended)
    cured = mended is not None and left is None
    if mended and left and not left.is_like(first):
        # The mends get past the first fault, and another lies behind it.
        note, template, first = " once it is mended", mended, left
    advice = "No mend cures this. Change the client, or embed another template with `patch`."
    if cured:
        advice = "The template is at fault, and its mends cure this. The client can stay as it is."
    elif first.problem in _UNTOLD.values():
        advice = (
            "No mend cures this. Use a model that was made for that, or describe them in a message."
        )
    found = Mismatch(
        name,
        _WHOLE,
        first.actual,
        first.problem + note,
        cured=cured,
        blame="template",
        advice=advice,
    )
    if not (alike := failure_of(template, in_marks)):
        return found
    least = shrunk(
        in_marks, lambda less: bool((now := failure_of(template, less)) and now.is_like(alike))
    )
    problem, actual = failure_of(template, least) or first
    if not (cured or runtime.reaches_the_template(least)):
        advice = f"{NO_CURE} Send reasoning as `{runtime.reasoning_fields[0]}`."
        found = replace(found, blame="client", advice=advice)
    rule = preview.rule_for(runtime, least)
    return replace(found, actual=actual, problem=problem + note, request=least.request(), rule=rule)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " "))


def _gist(error: str) -> str:
    """A message may give the place of the message that it is about."""
    return re.sub(r"\d+", "", error)
