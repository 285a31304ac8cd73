"""This module defines what a rule is, and runs one on a template."""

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
    TokenCause,
)
from sharp_gguf.checks.marks import HISTORY, kind_of
from sharp_gguf.checks.template import PerTemplate, Trial
from sharp_gguf.checks.wholeness import first_prompt_fault, survives
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.runtimes.request_faults import Blame
from sharp_gguf.runtimes.runtime import Runtime

Alternatives = list[Mend | tuple[Mend, ...]]
"""These are the ways to cure a probe. The mends in a tuple are tried together."""


class DoesNotApply(Exception):
    """A rule raises this, with the reason, if it cannot judge. It is then skipped, not passed."""


class Fault(NamedTuple):
    """A fault is one thing that a rule has found wrong in one runtime."""

    probe: str
    """This names the request, setting or construct that shows the fault."""
    chat: Chat | None
    expected: str
    actual: str
    problem: PromptFault | None
    """This says what is wrong. It is None if `expected` is the exact prompt that was due."""
    severity: Severity | None = None
    """This overrides the rule's severity."""
    breaks_chat: bool = False
    """The fault spoils an ordinary chat in this runtime, even if it is only a warning."""
    error: SourceError | None = None
    stands_alone: bool = False
    """The problem's text names its subject, so `probe` need not be printed before it."""


class Probe(NamedTuple):
    """A probe is a test conversation whose every text must reach the prompt, in its place.

    Unlike a `Fault` it can be rendered again with mends, which is how mends are chosen.
    """

    name: str
    chat: Chat
    mends: Sequence[Mend | tuple[Mend, ...]] = ()
    """These are tried in order if the probe fails. The mends in a tuple are tried together."""
    rests_on: Sequence[Chat] = ()
    """The probe counts only if these simpler chats pass, so that one cause is reported once."""
    fault_in: Callable[[Trial, Chat, str], PromptFault | None] = first_prompt_fault
    """This function finds what is wrong with the conversation's prompt."""
    severity: Severity | None = None
    """This overrides the rule's severity."""
    is_fitted: bool = True
    """The conversation is first given what the template is known to need, as by `Trial.fit`."""

    def outcome(self, trial: Trial) -> Outcome:
        """Render the conversation in this trial."""
        if self.is_fitted:
            return trial.outcome(self.chat)
        return trial.render(self.chat)

    def prompt_fault(self, trial: Trial) -> PromptFault | None:
        """Return what is wrong with the conversation's prompt, whether the probe counts or not."""
        prompt = self.outcome(trial).text
        if prompt is not None:
            return self.fault_in(trial, self.chat, prompt)
        start_up_error = trial.renderer.start_up_error
        if start_up_error:
            return PromptFault(start_up_error, Effect.NO_START)
        return RAISES

    def counts(self, trial: Trial) -> bool:
        """Tell whether the probe can be judged, which it can if its simpler chats pass."""
        return all(survives(trial, simpler) for simpler in self.rests_on)

    def fault(self, trial: Trial) -> Fault | None:
        """Return the fault to report, or None if the probe passes or cannot be judged."""
        problem = self.prompt_fault(trial)
        if problem is None or not self.counts(trial):
            return None
        sent = trial.fit(self.chat) if self.is_fitted else self.chat
        outcome = self.outcome(trial)
        return Fault(
            probe=self.name,
            chat=sent,
            expected="a prompt with every text, in order",
            actual=str(outcome),
            problem=problem,
            severity=self.severity,
            error=problem.error or trial.error_in(outcome, sent),
        )


Judge = Callable[[Trial], Iterable[Probe | Fault]]
_ITEMS = PerTemplate[tuple[Judge, Trial], list[Probe | Fault]]()


class Rule(NamedTuple):
    """A rule is one thing that a template must do, with its test and the words to report it."""

    id: str
    title: str
    """This completes "the template passes if it ..."."""
    symptom: str
    """This says what a user notices. `{probe}` names the request, and `{fails}` is its `Effect`."""
    severity: Severity
    fails_if: str
    """This completes "it fails if ..." in the manual."""
    advice: str
    """This says how to cure a failure by hand."""
    judge: Judge
    """This function gives the rule's probes, or the faults that it has found in some other way."""
    symptoms_of_loss: Mapping[str, str] = {}
    """If a text is lost, the sentence for its kind of mark takes the place of `symptom`."""
    mends: Sequence[Mend] = ()
    """Its probes may name these kinds of mend."""
    spoils: Literal["chat", "requests", "nothing"] = "requests"
    """An error in a rule that spoils `chat` makes a model unfit for any use."""
    is_met_by: Callable[[Runtime], bool] = lambda _: True
    """This function tells whether the fault can occur in a runtime at all."""
    needs_a_prompt: bool = True
    """The rule can judge only where a single question renders."""
    keeps_severity: bool = False
    """An error stays an error even if the reference runtime does not meet it."""
    is_addition: bool = False
    """The rule is about something that a bundled template adds, whose absence is no fault."""
    blame: Blame | None = None
    """This says who is at fault when the rule fails, if that is not the template."""

    def items(self, trial: Trial) -> list[Probe | Fault]:
        """Return the rule's probes and faults for a trial, or raise `DoesNotApply`."""
        return _ITEMS.get(trial.template, (self.judge, trial), lambda: self._items_met(trial))

    def _items_met(self, trial: Trial) -> list[Probe | Fault]:
        """Call the judge, and leave out the probes that the runtime would never hand on."""
        never_met = DoesNotApply(f"this fault cannot occur in {trial.runtime.name}")
        if not self.is_met_by(trial.runtime):
            raise never_met
        items = list(self.judge(trial))
        items_met = [
            item
            for item in items
            if isinstance(item, Fault) or trial.reaches_the_template(item.chat)
        ]
        if items and not items_met:
            raise never_met
        return items_met

    def run(self, trial: Trial) -> Finding:
        """Judge a trial. If none of the rule's probes can be judged, raise `DoesNotApply`."""
        items = self.items(trial)
        probes = [item for item in items if isinstance(item, Probe)]
        trial.render_ahead(probe.chat for probe in probes)
        faults = []
        for item in items:
            fault = item.fault(trial) if isinstance(item, Probe) else item
            if fault:
                faults.append(fault)
        if faults:
            return self._failed(sorted(faults, key=_request_size), trial.runtime)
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
        """Make one finding of a runtime's faults, of which the first gives the symptom."""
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
            probe=fault.probe,
            expected=fault.expected,
            actual=fault.actual,
            problem=fault.problem.text if fault.problem else None,
            request=fault.chat.request() if fault.chat else None,
            blame=self.blame,
            error=fault.error,
            stands_alone=fault.stands_alone,
            token_cause=fault.problem.token_cause if fault.problem else TokenCause(),
        )

    def _symptom(self, fault: Fault) -> str | None:
        """Fill in the rule's symptom for a fault. A server that does not start overrides it."""
        if not (self.symptom and fault.problem):
            return self.symptom or None
        if fault.problem.effect is Effect.NO_START:
            return fault.problem.text
        symptom = self.symptom
        if fault.problem.lost:
            symptom = self.symptoms_of_loss.get(kind_of(fault.problem.lost[0]), symptom)
        return symptom.format(probe=fault.probe, fails=fault.problem.effect.value)


def _request_size(fault: Fault) -> int:
    """Measure the request of a fault, so that the smallest can be shown first."""
    return len(str(fault.chat.request())) if fault.chat else 0


class FamilyRules(NamedTuple):
    """A family adds these rules, notes and conversations to `check` for one of its models."""

    profile: str
    rules: Sequence[Rule]
    """Each of these takes the place of the general rule with its id, if there is one."""
    notes: Sequence[str]
    unchanged: Mapping[str, Chat]
    """The family's bundled template renders these conversations as the vendor's does."""
    probes: Mapping[str, Chat]
    """The family's bundled template renders these conversations differently."""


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
