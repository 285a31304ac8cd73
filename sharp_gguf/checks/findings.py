"""This module defines what `check` reports, and draws the verdicts from the findings."""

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
    """An effect is what becomes of a request. Each value ends a sentence about that request."""

    NO_START = "keeps the server from starting"
    RAISES = "gets an HTTP error"
    LOSES = "reaches the model with some text missing"
    MOVES = "reaches the model out of order"
    MISPAIRS = "can make the model mix up the tools' results"
    OUT_OF_TURN = "leaves a call or the reply outside the assistant's turn"
    UNPARSED = "teaches the model a form of call that no server can parse"
    MISREAD = "silently gets a level that is not the nearest"
    GARBLES = "reaches the model garbled"


@dataclass(frozen=True)
class SourceError:
    """This is a template engine's error, with its line in the vendor's template."""

    message: str
    line: int | None = None
    """The line is counted without anything that we put before the template, if it is known."""
    source: str | None = None
    """This is the text of that line."""
    template: str = DEFAULT
    """This names the template that holds the line, since a model may have several."""


class TokenCause(NamedTuple):
    """A rule about tokens says with this what a mend of the model's settings has to change."""

    split_token: str | None = None
    """The tokenizer splits this marker, which should be one token."""
    stop_key: str | None = None
    """This setting names an ordinary token as a stop."""
    is_after_a_call: bool = False
    """The turn that does not end in a stop token is a tool call, and not an answer."""


class PromptFault(NamedTuple):
    """This says what is wrong with the prompt for one conversation."""

    text: str
    effect: Effect = Effect.GARBLES
    lost: tuple[str, ...] = ()
    """The prompt lacks these marks."""
    error: SourceError | None = None
    """An engine that we do not imitate would give this error in place of the prompt."""
    moved: tuple[str, ...] = ()
    """The first of these marks comes too early, before the second if there is one."""
    token_cause: TokenCause = TokenCause()


RAISES = PromptFault("the template raises an error", Effect.RAISES)


@dataclass(frozen=True)
class Mismatch:
    """A mismatch is one request, setting or construct with which a rule fails."""

    probe: str
    expected: str
    actual: str
    problem: str | None = None
    """This says what is wrong. It is None if `expected` is the exact text that was due."""
    _: KW_ONLY
    request: Mapping[str, Any] | None = None
    """This request shows the fault, and `render` takes it as it is."""
    rule: str | None = None
    """A user's own request fails for the reason that this rule names, if any rule does."""
    cured: bool | None = None
    """A user's own request was tried with the mends, and then rendered correctly."""
    runtimes: tuple[str, ...] = ()
    """A user's own request fails in this way in these runtimes."""
    builds: tuple[int, ...] = ()
    """If a user's own request fails in only some builds of llama.cpp, these are the ones."""
    blame: Blame | None = None
    """This says whether the template, the server or the client is at fault, if that is in doubt."""
    advice: str | None = None
    """This says what to change so that a user's own request works."""
    messages: tuple[int, ...] = ()
    """The messages with these numbers are enough to make a user's own request fail."""
    effect: Effect | None = None
    error: SourceError | None = None
    """This is set if the template raises an error, or uses a construct that an engine rejects."""
    stands_alone: bool = False
    """`problem` says what it is about, so that `probe` need not be printed before it."""
    token_cause: TokenCause = field(default=TokenCause(), repr=False)

    @property
    def summary(self) -> str:
        """One line says what is wrong, and with which request."""
        problem = self.problem or "the prompt is not the right one"
        return problem if self.stands_alone else f"{self.probe}: {problem}"


@dataclass(frozen=True)
class Finding:
    """A finding is the result of one rule, which has passed if it has no mismatches."""

    id: str
    title: str
    mismatches: tuple[Mismatch, ...] = ()
    """The smallest request comes first."""
    _: KW_ONLY
    severity: Severity = "error"
    advice: str | None = None
    """This says how to cure a failure by hand."""
    mendable: bool = False
    """The report's `next_step` was tried, and makes the rule pass."""
    is_addition: bool = False
    """It is about something that a bundled template adds, whose absence is no fault."""
    runtimes: tuple[str, ...] = ()
    """The rule fails in these runtimes."""
    breaks_chat_in: tuple[str, ...] = ()
    """In these of the `runtimes`, the failure spoils even an ordinary chat."""
    spoils_requests: bool = True
    """This is false for a setting or a comparison whose failure costs no request anything."""
    builds: tuple[int, ...] = ()
    """If the rule fails in only some builds of llama.cpp, these are the ones."""
    symptom: str | None = None
    """This says what a user would notice, where `summary` does not."""
    effect: Effect | None = None

    @property
    def passed(self) -> bool:
        """A rule has passed if no request or setting fails it."""
        return not self.mismatches

    @property
    def summary(self) -> str:
        """One line describes the first mismatch. Only a failed finding has one."""
        first = self.mismatches[0]
        if first.problem and first.probe == self.id:
            return first.problem
        return first.summary

    @property
    def error(self) -> SourceError | None:
        """This is the engine's error for the smallest request that has one."""
        return next((mismatch.error for mismatch in self.mismatches if mismatch.error), None)


@dataclass(frozen=True)
class Verdict:
    """A verdict says whether a model is fit for chat and for agents in one runtime."""

    runtime: str
    chat: bool
    agents: bool
    reasons: tuple[str, ...] = ()
    """The findings with these ids count against it. `no-tools` means that it gets no tools."""
    loads: bool = True
    """The runtime loads a model of this format at all."""
    builds: tuple[int, ...] = ()
    """If the builds of llama.cpp get different verdicts, this one is for these builds."""
    imitated: bool = True
    """This is false if the runtime's real program rendered the requests."""
    is_stand_in: bool = False
    """It is for many hosts that we do not imitate, and for no program in particular."""

    @property
    def summary(self) -> str:
        """These words complete "the model is ..."."""
        if not self.chat:
            return "fit for neither chat nor agents"
        if NO_TOOLS in self.reasons:
            return "fit for chat, but not for agents: it is never told of the tools"
        if not self.agents:
            return "fit for chat, but some of what agents send goes wrong"
        return "fit for chat and for agents"


@dataclass(frozen=True, kw_only=True)
class Reread:
    """A server must read a prompt again if it does not start with the prompt before it."""

    blame: Blame
    cause: str
    request: str | None = None
    """This names the later of a user's two requests, unless it is about the template in general."""
    place: str | None = None
    """This says where the later prompt first differs from the earlier one."""
    characters: int | None = None
    """This many characters of the earlier prompt follow that place."""
    command: str | None = None
    """This command was tried, and keeps the cache in use."""
    advice: str | None = None
    """This says what to change in the client, if that is known."""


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
    """A report holds all that `check` has found out about one model or template."""

    path: str
    profile: str | None
    """The template renders most like this profile of its family, if that has profiles."""
    findings: tuple[Finding, ...]
    _: KW_ONLY
    notes: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    """This gives the reason for each rule that does not apply or is ignored, by its id."""
    strict: bool = False
    """A failed warning fails the report too."""
    advice: Advice | None = None
    """This command mends some of what has failed."""
    error: SharpError | None = None
    """This kept the model from being checked. An `UnsupportedError` means there was no need."""
    address: str | None = None
    """Typed in a command, this names the model and nothing else."""
    listed_as: str | None = None
    """An installed model's program shows it under this name."""
    runtime: str | None = None
    """If the model was judged for a single runtime, this names it."""
    verdicts: tuple[Verdict, ...] = ()
    """Each runtime has a verdict. Ignoring a rule does not change them."""
    clients: tuple[ClientResult, ...] = ()
    """These say how real clients' requests fare. A client that could not be judged is left out."""
    mend_status: MendStatus | None = None
    rereads: tuple[Reread, ...] = ()
    """These say where a server cannot use its prompt cache. They are advice, and fail nothing."""
    remarks: tuple[str, ...] = ()
    """These are notes on the user's own requests."""
    template_name: str | None = None
    """What the template is, in plain words. None if we neither know it nor have changed it."""
    is_lone_template: bool = False
    """Whether it is a template without a model."""
    server: ServerState | None = None
    template_sha256: str | None = None
    """This is the hash of the vendor's template, without anything that we put before it."""

    @property
    def passed(self) -> bool:
        """A report passes if the model was checked and has no error, nor a warning if `strict`."""
        if self.error:
            return False
        failed = [finding for finding in self.findings if not finding.passed]
        if self.strict:
            return not failed
        return all(finding.severity != "error" for finding in failed)

    @property
    def next_step(self) -> str | None:
        """This is the command line that mends some of what has failed, if there is one."""
        return str(self.advice) if self.advice else None

    @property
    def was_skipped(self) -> bool:
        """The file was passed over, because it is of a kind that has nothing to check."""
        return isinstance(self.error, UnsupportedError)


def compare(probes: Iterable[tuple[str, Chat, Outcome, Outcome]]) -> tuple[Mismatch, ...]:
    """Return a mismatch for each probe whose two prompts differ, the smallest request first.

    A probe is given as its name, its conversation, the expected outcome and the actual one.
    """
    mismatches = [
        Mismatch(name, str(expected), str(actual), request=chat.request())
        for name, chat, expected, actual in probes
        if expected.text != actual.text
    ]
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
    """Tell whether a finding is a fault in this runtime, and in this build of it."""
    if finding.is_addition or runtime.name not in finding.runtimes:
        return False
    build = runtime.engine.build
    if build and finding.builds:
        return build in finding.builds
    return True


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
