"""What a rule is, and running one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from sharp_gguf.checks.findings import (
    RAISES,
    Effect,
    Finding,
    Mismatch,
    Problem,
    Severity,
)
from sharp_gguf.checks.marks import HISTORY
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in, survives
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.runtimes.runtime import Runtime

Alternatives = list[Mend | tuple[Mend, ...]]


class DoesNotApply(Exception):
    """Raised by a judgement, with the reason. The rule is then neither passed nor failed."""


class Fault(NamedTuple):
    probe: str
    chat: Chat | None
    expected: str
    actual: str
    problem: Problem | None
    """None if `expected` is the exact prompt that should have come out."""
    severity: Severity | None = None
    """If not the rule's."""
    breaks_chat: bool = False
    """It spoils an ordinary chat, though it is only a warning where the model does not load."""


class Probe(NamedTuple):
    """A conversation that must render whole. It can be put to the template again under mends."""

    name: str
    chat: Chat
    mends: Sequence[Mend | tuple[Mend, ...]] = ()
    """What to try if it fails, the least first. A tuple's mends are tried together."""
    given: Sequence[Chat] = ()
    """One cause gets one row: it counts only if these simpler conversations render whole."""
    problem_in: Callable[[Trial, Chat, str], Problem | None] = lost_in
    """What is wrong with a prompt."""
    severity: Severity | None = None

    def problem(self, trial: Trial) -> Problem | None:
        prompt = trial.outcome(self.chat).text
        if prompt is None and (obstacle := trial.renderer.start_up_problem):
            return Problem(obstacle, Effect.NO_START)
        return RAISES if prompt is None else self.problem_in(trial, self.chat, prompt)

    def counts(self, trial: Trial) -> bool:
        return all(survives(trial, simpler) for simpler in self.given)

    def fault(self, trial: Trial) -> Fault | None:
        if (problem := self.problem(trial)) is None or not self.counts(trial):
            return None
        fitted, expected = trial.fit(self.chat), "a prompt with every text, in order"
        actual = str(trial.outcome(self.chat))
        return Fault(self.name, fitted, expected, actual, problem, self.severity)


class Rule(NamedTuple):
    id: str
    title: str
    symptom: str
    """What a user notices. `{probe}` names the request, and `{fails}` what becomes of it."""
    severity: Severity
    fails_if: str
    """For the manual."""
    advice: str
    """What to do by hand."""
    judge: Callable[[Trial], Iterable[Probe | Fault]]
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

    def items(self, trial: Trial) -> list[Probe | Fault]:
        """Raises `DoesNotApply`."""
        runtime = trial.runtime
        every = list(self.judge(trial)) if self.is_met_by(runtime) else None
        met = [
            item
            for item in every or ()
            if isinstance(item, Fault) or runtime.reaches_the_template(item.chat)
        ]
        if every is None or (every and not met):
            raise DoesNotApply(f"{runtime.name} never meets it")
        return met

    def run(self, trial: Trial) -> Finding:
        items = self.items(trial)
        trial.expect(item.chat for item in items if isinstance(item, Probe))
        found = (item.fault(trial) if isinstance(item, Probe) else item for item in items)
        faults = list(filter(None, found))
        if (
            items
            and not faults
            and not any(isinstance(item, Probe) and item.counts(trial) for item in items)
        ):
            raise DoesNotApply("a simpler request fails already")
        severities = {fault.severity or self.severity for fault in faults} or {self.severity}
        faults.sort(key=lambda fault: len(str(fault.chat and fault.chat.request())))
        mismatches = tuple(
            Mismatch(
                probe,
                expected,
                actual,
                problem.text if problem else None,
                request=chat.request() if chat else None,
            )
            for probe, chat, expected, actual, problem, *_ in faults
        )
        met = (trial.runtime.name,) if faults else ()
        breaks_chat = any(fault.breaks_chat for fault in faults) or (
            self.spoils == "chat" and "error" in severities
        )
        return Finding(
            self.id,
            self.title,
            mismatches,
            severity="error" if "error" in severities else "warning",
            advice=self.advice if faults and self.advice else None,
            is_addition=self.is_addition,
            runtimes=met,
            breaks_chat_in=met if breaks_chat else (),
            spoils_requests=self.spoils != "nothing",
            symptom=self._symptom(faults[0]) if faults else None,
            effect=faults[0].problem.effect if faults and faults[0].problem else None,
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
    """A rule about long conversations needs a short one to work."""
    if not survives(trial, HISTORY):
        raise DoesNotApply("`history` fails")


def reads_tools(trial: Trial) -> bool:
    return "tools" in trial.template.tool_program.reads


def need_tools(trial: Trial) -> None:
    if not reads_tools(trial):
        raise DoesNotApply("the template does not read `tools`")
