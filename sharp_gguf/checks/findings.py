"""What `check` reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

from sharp_gguf.checks.client_results import ClientResult
from sharp_gguf.errors import SharpError, UnsupportedError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.runtimes.known import builds_among
from sharp_gguf.runtimes.request_faults import Blame
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.status import Advice, MendStatus

Severity = Literal["error", "warning"]
NO_TOOLS = "no-tools"


class Effect(Enum):
    """What becomes of a request, as a user notices it."""

    NO_START = "keeps the server from starting"
    RAISES = "gets an HTTP error"
    LOSES = "loses text on its way to the model"
    MOVES = "reaches the model out of order"
    MISPAIRS = "gives the model one call's result as another's"
    OUT_OF_TURN = "leaves a call or the reply outside the assistant's turn"
    UNPARSED = "shows the model its calls in a form that no parser reads"
    MISREAD = "silently gets a level that is not the nearest"
    GARBLES = "reaches the model garbled"


@dataclass(frozen=True)
class SourceError:
    """An engine's error, with its place in the vendor's template."""

    message: str
    line: int | None = None
    """It is counted without anything that we put before the template. None if it is not known."""
    source: str | None = None
    """The text of that line."""
    template: str = DEFAULT
    """The name of the model's template that holds the line."""


class PromptFault(NamedTuple):
    """What is wrong with one prompt."""

    text: str
    effect: Effect = Effect.GARBLES
    lost: tuple[str, ...] = ()
    """The marks that it lacks."""
    error: SourceError | None = None
    """What an engine that we do not imitate would say in place of the prompt."""


RAISES = PromptFault("the template raises an error", Effect.RAISES)


@dataclass(frozen=True)
class Mismatch:
    """One request, setting or construct with which a rule fails."""

    probe: str
    expected: str
    actual: str
    problem: str | None = None
    """What is wrong, in words. None if `expected` is the exact text that should have come out."""
    _: KW_ONLY
    request: Mapping[str, Any] | None = None
    """The request that meets it, as `render` takes it."""
    rule: str | None = None
    """For a user's own request: the rule that its failure belongs to, if one fits."""
    cured: bool | None = None
    """For a user's own request: whether it renders whole with the mends, which were tried."""
    runtimes: tuple[str, ...] = ()
    """For a user's own request: those in which it fails in this way."""
    builds: tuple[int, ...] = ()
    """For a user's own request: the builds of llama.cpp in which it does, if not in all."""
    blame: Blame | None = None
    """Whether the template, the server or the client is at fault, where that is in question."""
    advice: str | None = None
    """For a user's own request: what to change."""
    effect: Effect | None = None
    error: SourceError | None = None
    """If the template raises an error, or uses a construct that an engine rejects."""
    stands_alone: bool = False
    """`problem` says what it is about, so that `probe` need not be printed before it."""

    @property
    def summary(self) -> str:
        """What is wrong, and with what, in one line."""
        problem = self.problem or "the prompt is not the right one"
        return problem if self.stands_alone else f"{self.probe}: {problem}"


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    mismatches: tuple[Mismatch, ...] = ()
    """The smallest request comes first."""
    _: KW_ONLY
    severity: Severity = "error"
    advice: str | None = None
    """What to do about a failure by hand."""
    mendable: bool = False
    """Whether the report's `next_step` was tried, and makes it pass."""
    is_addition: bool = False
    """It is about something that a bundled template adds, whose absence is no fault."""
    runtimes: tuple[str, ...] = ()
    """Those that meet the failure."""
    breaks_chat_in: tuple[str, ...] = ()
    """Those of `runtimes` in which it spoils even an ordinary chat."""
    spoils_requests: bool = True
    """False if it is about a setting or a comparison, and costs no request anything."""
    builds: tuple[int, ...] = ()
    """The builds of llama.cpp that meet the failure, if not all do."""
    symptom: str | None = None
    """What a user would notice, where that is not `summary`."""
    effect: Effect | None = None

    @property
    def passed(self) -> bool:
        return not self.mismatches

    @property
    def summary(self) -> str:
        """The first mismatch in one line."""
        first = self.mismatches[0]
        return first.problem if first.problem and first.probe == self.id else first.summary

    @property
    def error(self) -> SourceError | None:
        """The engine's error for the smallest request that has one."""
        return next((mismatch.error for mismatch in self.mismatches if mismatch.error), None)


@dataclass(frozen=True)
class Verdict:
    """What a model is fit for in one runtime."""

    runtime: str
    chat: bool
    agents: bool
    reasons: tuple[str, ...] = ()
    """The ids of the findings that stand against it. `no-tools` means that it is told of none."""
    loads: bool = True
    """Whether the runtime loads a model of this format at all."""
    builds: tuple[int, ...] = ()
    """The builds of llama.cpp that it is for, if another gets another verdict."""
    imitated: bool = True
    """False if the runtime's own program rendered the requests."""
    is_stand_in: bool = False
    """It is for many hosts that we do not imitate, and for no program in particular."""

    @property
    def summary(self) -> str:
        if not self.chat:
            return "fit for neither chat nor agents"
        if NO_TOOLS in self.reasons:
            return "fit for chat, but not for agents: it is never told of the tools"
        if not self.agents:
            return "fit for chat, but some of what agents send goes wrong"
        return "fit for chat and for agents"


@dataclass(frozen=True, kw_only=True)
class Reread:
    """A prompt that does not start with the one before it."""

    blame: Blame
    cause: str
    request: str | None = None
    """The later of a user's two requests. None if it is about the template in general."""
    place: str | None = None
    """Where its prompt leaves the earlier one."""
    characters: int | None = None
    """How much of the earlier prompt lies behind that place."""
    command: str | None = None
    """It was tried, and cures this."""
    advice: str | None = None
    """What to change in the client, if that is known."""


@dataclass(frozen=True, kw_only=True)
class ServerState:
    """Which template a running `llama-server` has, and whether that is its model's."""

    template_name: str
    other_model: str | None = None
    """The model that was named, or that the server has loaded, if it holds another template."""
    other_template_name: str | None = None
    """What that model holds."""
    must_restart: bool = False
    """False if the difference may be meant, as it is with `--chat-template-file`."""


@dataclass(frozen=True)
class CheckReport:
    path: str
    profile: str | None
    """The profile that the template renders most like. None for a family without profiles."""
    findings: tuple[Finding, ...]
    _: KW_ONLY
    notes: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The rules that do not apply, or are ignored, each with the reason."""
    strict: bool = False
    """Whether a failed warning fails the report."""
    advice: Advice | None = None
    """The command that mends some of what failed."""
    error: SharpError | None = None
    """Why the target was not checked. An `UnsupportedError` means there was nothing to check."""
    address: str | None = None
    """What to type for it. It names this model and nothing else."""
    listed_as: str | None = None
    """For an installed model, the name that its program shows."""
    runtime: str | None = None
    """The one runtime that it was judged for."""
    verdicts: tuple[Verdict, ...] = ()
    """One for each runtime. Leaving a rule out does not change them."""
    clients: tuple[ClientResult, ...] = ()
    """How the requests of real clients fare. One that could not be judged is left out."""
    mend_status: MendStatus | None = None
    rereads: tuple[Reread, ...] = ()
    """Where a server cannot use its prompt cache. That is advice, and fails nothing."""
    remarks: tuple[str, ...] = ()
    """What to know about the requests that were given."""
    template_name: str | None = None
    """What the template is, in plain words. None if we neither know it nor have changed it."""
    is_lone_template: bool = False
    """Whether it is a template without a model."""
    server: ServerState | None = None
    template_sha256: str | None = None
    """Of the vendor's template, without anything that we put before it."""

    @property
    def passed(self) -> bool:
        failed = (finding for finding in self.findings if not finding.passed)
        return not (
            self.error or any(self.strict or finding.severity == "error" for finding in failed)
        )

    @property
    def next_step(self) -> str | None:
        return str(self.advice) if self.advice else None

    @property
    def was_skipped(self) -> bool:
        return isinstance(self.error, UnsupportedError)


def compare(probes: Iterable[tuple[str, Chat, Outcome, Outcome]]) -> tuple[Mismatch, ...]:
    """From each probe's name, conversation, expected outcome and actual outcome."""
    return smallest_first(
        Mismatch(name, str(expected), str(actual), request=chat.request())
        for name, chat, expected, actual in probes
        if expected.text != actual.text
    )


def smallest_first(mismatches: Iterable[Mismatch]) -> tuple[Mismatch, ...]:
    return tuple(sorted(mismatches, key=lambda mismatch: len(str(mismatch.request))))


def verdict_in(runtime: Runtime, findings: Iterable[Finding], *, has_tools: bool) -> Verdict:
    """Return what a model is fit for in one build of a runtime.

    A rule that could not be judged needs no place here: the request that it rests on has failed,
    and some finding reports that, `simple-requests` if no other does.
    """
    met = [finding for finding in findings if _counts_against(finding, runtime)]
    fatal = tuple(finding.id for finding in met if runtime.name in finding.breaks_chat_in)
    if fatal:
        return Verdict(runtime.name, chat=False, agents=False, reasons=fatal)
    reasons = [finding.id for finding in met if finding.spoils_requests]
    if not has_tools:
        reasons.append(NO_TOOLS)
    return Verdict(runtime.name, chat=True, agents=not reasons, reasons=tuple(reasons))


def _counts_against(finding: Finding, runtime: Runtime) -> bool:
    if finding.is_addition or runtime.name not in finding.runtimes:
        return False
    build = runtime.engine.build
    return not (build and finding.builds) or build in finding.builds


def verdicts(
    runtimes: Sequence[Runtime], findings: Sequence[Finding], form: str, has_tools: bool
) -> Iterator[Verdict]:
    """Yield a verdict for each runtime, or for each build where two builds get different ones."""
    alike: dict[tuple[str, bool, bool], dict[Runtime, Verdict]] = {}
    for runtime in runtimes:
        verdict = verdict_in(runtime, findings, has_tools=has_tools)
        alike.setdefault((runtime.name, verdict.chat, verdict.agents), {})[runtime] = verdict
    for by_build in alike.values():
        runtime, first = next(iter(by_build.items()))
        reasons = (reason for verdict in by_build.values() for reason in verdict.reasons)
        yield replace(
            first,
            reasons=tuple(dict.fromkeys(reasons)),
            loads=form in (*runtime.formats, "file"),
            builds=builds_among(by_build, runtimes),
            is_stand_in=runtime.is_stand_in,
        )
