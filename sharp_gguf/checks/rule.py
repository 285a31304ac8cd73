"""What a rule is, and running one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sharp_gguf.checks.findings import Finding, Mismatch, Severity, smallest_first
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat


class DoesNotApply(Exception):
    """Raised by a judgement, with the reason. The rule is then neither passed nor failed."""


class Fault(NamedTuple):
    probe: str
    chat: Chat | None
    expected: str
    actual: str
    problem: str
    mend: str | None = None
    """The overlay's switch that answers it, if one does."""
    severity: Severity | None = None
    """If not the rule's."""


class Rule(NamedTuple):
    id: str
    title: str
    severity: Severity
    fails_when: str
    """For the manual."""
    advice: str
    """What to do by hand. If the overlay has a mend, `check` gives its command as well."""
    judge: Callable[[Subject], Iterable[Fault]]
    """It holds the rule's conversations."""
    mend: str | None = None
    """What the overlay does about it, for the manual."""

    def run(self, subject: Subject) -> Finding:
        faults = list(self.judge(subject))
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
            frozenset(fault.mend for fault in faults if fault.mend),
        )
