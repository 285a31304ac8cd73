"""What a rule is, and running one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from sharp_gguf.checks.findings import (
    RAISES,
    Effect,
    Finding,
    Mismatch,
    PromptFault,
    Severity,
    SourceError,
)
from sharp_gguf.checks.marks import HISTORY
from sharp_gguf.checks.template import PerTemplate, Trial
from sharp_gguf.checks.wholeness import lost_in, survives
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.runtimes.request_faults import Blame
from sharp_gguf.runtimes.runtime import Runtime

Alternatives = list[Mend | tuple[Mend, ...]]


class DoesNotApply(Exception):
    """Raised by a judgement, with the reason. The rule is then neither passed nor failed."""


class Fault(NamedTuple):
    """One thing that a rule has found wrong in one runtime."""

    probe: str
    chat: Chat | None
    expected: str
    actual: str
    problem: PromptFault | None
    """None if `expected` is the exact prompt that should have come out."""
    severity: Severity | None = None
    """If not the rule's."""
    breaks_chat: bool = False
    """It spoils an ordinary chat, though it is only a warning where the model does not load."""
    error: SourceError | None = None
    stands_alone: bool = False
    """The problem's text says what it is about."""


class Probe(NamedTuple):
    """A conversation that must render whole. It can be put to the template again under mends."""

    name: str
    chat: Chat
    mends: Sequence[Mend | tuple[Mend, ...]] = ()
    """What to try if it fails, the least first. A tuple's mends are tried together."""
    given: Sequence[Chat] = ()
    """One cause gets one row: it counts only if these simpler conversations render whole."""
    problem_in: Callable[[Trial, Chat, str], PromptFault | None] = lost_in
    """What is wrong with a prompt."""
    severity: Severity | None = None
    is_fitted: bool = True
    """If not, it is sent as it stands, without what the template is known to need."""

    def outcome(self, trial: Trial) -> Outcome:
        """Render the conversation in this trial."""
        return trial.outcome(self.chat) if self.is_fitted else trial.render(self.chat)

    def problem(self, trial: Trial) -> PromptFault | None:
        """Return what is wrong with the conversation's prompt, whether that counts or not."""
        prompt = self.outcome(trial).text
        if prompt is not None:
            return self.problem_in(trial, self.chat, prompt)
        obstacle = trial.renderer.start_up_error
        return PromptFault(obstacle, Effect.NO_START) if obstacle else RAISES

    def counts(self, trial: Trial) -> bool:
        """Tell whether it can be judged, which it can if its simpler conversations render."""
        return all(survives(trial, simpler) for simpler in self.given)

    def fault(self, trial: Trial) -> Fault | None:
        """Return the fault to report, or None if it passes or cannot be judged."""
        problem = self.problem(trial)
        if problem is None or not self.counts(trial):
            return None
        sent = trial.fit(self.chat) if self.is_fitted else self.chat
        outcome = self.outcome(trial)
        return Fault(
            self.name,
            sent,
            "a prompt with every text, in order",
            str(outcome),
            problem,
            severity=self.severity,
            error=problem.error or trial.error_in(outcome, sent),
        )


Judge = Callable[[Trial], Iterable[Probe | Fault]]
_ITEMS = PerTemplate[tuple[Judge, Trial], list[Probe | Fault]]()


class Rule(NamedTuple):
    """One thing that a template must do, with the way to judge it and the words to report it."""

    id: str
    title: str
    symptom: str
    """What a user notices. `{probe}` names the request, and `{fails}` what becomes of it."""
    severity: Severity
    fails_if: str
    """For the manual."""
    advice: str
    """What to do by hand."""
    judge: Judge
    """It gives the rule's conversations, or the faults that it has found in some other way."""
    mends: Sequence[Mend] = ()
    """The kinds of mend that its probes name."""
    spoils: Literal["chat", "requests", "nothing"] = "requests"
    """An error in a rule about `chat` makes a model unfit for any use."""
    is_met_by: Callable[[Runtime], bool] = lambda _: True
    needs_a_prompt: bool = True
    """It can judge only where a lone question renders."""
    keeps_severity: bool = False
    """An error stays one even if the reference runtime does not meet it."""
    is_addition: bool = False
    """It is about something that a bundled template adds, whose absence is no fault."""
    blame: Blame | None = None
    """Who is at fault when it fails, if that is not the template."""

    def items(self, trial: Trial) -> list[Probe | Fault]:
        """Return its probes and faults for a trial, or raise `DoesNotApply`."""
        return _ITEMS.get(trial.template, (self.judge, trial), lambda: self._items_met(trial))

    def _items_met(self, trial: Trial) -> list[Probe | Fault]:
        never = DoesNotApply(f"{trial.runtime.name} never meets it")
        if not self.is_met_by(trial.runtime):
            raise never
        every = list(self.judge(trial))
        met = [
            item
            for item in every
            if isinstance(item, Fault) or trial.reaches_the_template(item.chat)
        ]
        if every and not met:
            raise never
        return met

    def run(self, trial: Trial) -> Finding:
        """Judge a trial. If none of its probes can be judged, raise `DoesNotApply`."""
        items = self.items(trial)
        probes = [item for item in items if isinstance(item, Probe)]
        trial.expect(probe.chat for probe in probes)
        found = (item.fault(trial) if isinstance(item, Probe) else item for item in items)
        faults = [fault for fault in found if fault]
        if faults:
            faults.sort(key=lambda fault: len(str(fault.chat and fault.chat.request())))
            return self._failed(faults, trial.runtime)
        if probes and not any(probe.counts(trial) for probe in probes):
            raise DoesNotApply("a simpler request fails already")
        return self._passed()

    def _passed(self) -> Finding:
        return Finding(
            self.id,
            self.title,
            severity=self.severity,
            is_addition=self.is_addition,
            spoils_requests=self.spoils != "nothing",
        )

    def _failed(self, faults: Sequence[Fault], runtime: Runtime) -> Finding:
        has_error = any((fault.severity or self.severity) == "error" for fault in faults)
        breaks_chat = has_error and self.spoils == "chat"
        breaks_chat = breaks_chat or any(fault.breaks_chat for fault in faults)
        first = faults[0]
        return replace(
            self._passed(),
            mismatches=tuple(map(self._mismatch, faults)),
            severity="error" if has_error else "warning",
            advice=self.advice or None,
            runtimes=(runtime.name,),
            breaks_chat_in=(runtime.name,) if breaks_chat else (),
            symptom=self._symptom(first),
            effect=first.problem.effect if first.problem else None,
        )

    def _mismatch(self, fault: Fault) -> Mismatch:
        return Mismatch(
            fault.probe,
            fault.expected,
            fault.actual,
            fault.problem.text if fault.problem else None,
            request=fault.chat.request() if fault.chat else None,
            blame=self.blame,
            error=fault.error,
            stands_alone=fault.stands_alone,
        )

    def _symptom(self, fault: Fault) -> str | None:
        if not (self.symptom and fault.problem):
            return self.symptom or None
        if fault.problem.effect is Effect.NO_START:
            return fault.problem.text
        return self.symptom.format(probe=fault.probe, fails=fault.problem.effect.value)


class FamilyRules(NamedTuple):
    """What a family adds to `check` for one of its models."""

    profile: str
    rules: Sequence[Rule]
    """Each takes the place of the general rule with its id."""
    notes: Sequence[str]
    unchanged: Mapping[str, Chat]
    """The conversations that its bundled template renders as the vendor's does."""
    probes: Mapping[str, Chat]
    """Those that it renders otherwise."""


def need_history(trial: Trial) -> None:
    """Skip a rule about long conversations if a short one fails, which `history` reports."""
    if not survives(trial, HISTORY):
        raise DoesNotApply("`history` fails")


def reads_tools(trial: Trial) -> bool:
    """Tell whether the template for requests with tools looks at them at all."""
    return "tools" in trial.template.tool_program.reads


def need_tools(trial: Trial) -> None:
    """Skip a rule about tools if the template has no place for them."""
    if not reads_tools(trial):
        raise DoesNotApply("the template does not read `tools`")
