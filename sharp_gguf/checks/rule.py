"""What a rule is, and running one."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sharp_gguf.checks.findings import Finding, Mismatch, Severity, smallest_first
from sharp_gguf.checks.marks import HISTORY, RAISES, lost_in, problem_with, survives
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.runtimes.renderers import RUNTIMES, Runtime

Cures = list[Mend | tuple[Mend, ...]]


class DoesNotApply(Exception):
    """Raised by a judgement, with the reason. The rule is then neither passed nor failed."""


class Fault(NamedTuple):
    probe: str
    chat: Chat | None
    expected: str
    actual: str
    problem: str
    severity: Severity | None = None
    """If not the rule's."""


class Probe(NamedTuple):
    """A conversation that must render whole. It can be put to the template again under mends."""

    name: str
    chat: Chat
    cures: Sequence[Mend | tuple[Mend, ...]] = ()
    """What to try if it fails, the least first. A tuple's mends are tried together."""
    given: Sequence[Chat] = ()
    """One cause gets one row: it counts only if these simpler conversations render whole."""
    problem_in: Callable[[Subject, Chat, str], str | None] = lost_in
    """What is wrong with a prompt."""
    severity: Severity | None = None

    def problem(self, subject: Subject) -> str | None:
        if self.problem_in is lost_in:
            return problem_with(subject, self.chat)
        prompt = subject.outcome(self.chat).text
        return RAISES if prompt is None else self.problem_in(subject, self.chat, prompt)

    def counts(self, subject: Subject) -> bool:
        return all(survives(subject, one) for one in self.given)

    def fault(self, subject: Subject) -> Fault | None:
        if (problem := self.problem(subject)) is None or not self.counts(subject):
            return None
        fitted, expected = subject.fit(self.chat), "a prompt with every text, in order"
        actual = str(subject.outcome(self.chat))
        return Fault(self.name, fitted, expected, actual, problem, self.severity)


class Rule(NamedTuple):
    id: str
    title: str
    severity: Severity
    fails_when: str
    """For the manual."""
    advice: str
    """What to do by hand."""
    judge: Callable[[Subject], Iterable[Probe | Fault]]
    """It gives the rule's conversations, or the faults that it has found in some other way."""
    mends: Sequence[Mend] = ()
    """The kinds of mend that its probes name."""
    runtimes: Sequence[Runtime] = RUNTIMES
    """Those that can meet it."""

    def items(self, subject: Subject) -> list[Probe | Fault]:
        """Raises `DoesNotApply`."""
        every = list(self.judge(subject)) if subject.runtime in self.runtimes else None
        met = [one for one in every or () if isinstance(one, Fault) or subject.can_meet(one.chat)]
        if every is None or (every and not met):
            raise DoesNotApply(f"{subject.runtime} never meets it")
        return met

    def run(self, subject: Subject) -> Finding:
        items = self.items(subject)
        subject.expect(one.chat for one in items if isinstance(one, Probe))
        found = (one.fault(subject) if isinstance(one, Probe) else one for one in items)
        faults = list(filter(None, found))
        if (
            items
            and not faults
            and not any(isinstance(one, Probe) and one.counts(subject) for one in items)
        ):
            raise DoesNotApply("a simpler request fails already")
        severities = {fault.severity or self.severity for fault in faults} or {self.severity}
        mismatches = smallest_first(
            Mismatch(
                one.probe,
                one.expected,
                one.actual,
                one.problem,
                one.chat.request() if one.chat else None,
            )
            for one in faults
        )
        return Finding(
            self.id,
            self.title,
            mismatches,
            "error" if "error" in severities else "warning",
            self.advice if faults else None,
            runtimes=(subject.runtime,) if faults else (),
        )


def need_history(subject: Subject) -> None:
    """A rule about long conversations needs a short one to work."""
    if not survives(subject, HISTORY):
        raise DoesNotApply("`history` fails")


def reads_tools(subject: Subject) -> bool:
    return "tools" in subject.tool_program.reads


def need_tools(subject: Subject) -> None:
    if not reads_tools(subject):
        raise DoesNotApply("the template does not read `tools`")
