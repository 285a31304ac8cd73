"""The rows of `check`'s table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import Outcome


@dataclass(frozen=True)
class Mismatch:
    probe: str
    expected: str
    actual: str


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    mismatches: tuple[Mismatch, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.mismatches


@dataclass(frozen=True)
class CheckReport:
    path: str
    profile: str | None
    """The profile that the template renders most like. None for another model family."""
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)


@dataclass(frozen=True)
class FamilyRows:
    """What a family adds to `check` for one of its models."""

    profile: str
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    unchanged: Mapping[str, Chat]
    """The conversations that its bundled template renders as the vendor's does."""
    probes: Mapping[str, Chat]
    """Those that it renders otherwise."""


def compare(probes: Iterable[tuple[str, Outcome, Outcome]]) -> tuple[Mismatch, ...]:
    """From each probe's name, expected outcome and actual outcome."""

    def shown(outcome: Outcome) -> str:
        return f"(error: {outcome.error})" if outcome.text is None else outcome.text

    return tuple(
        Mismatch(name, shown(expected), shown(actual))
        for name, expected, actual in probes
        if expected.text != actual.text
    )
