"""What a rule is, and running one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from sharp_gguf.checks.findings import Finding, Mismatch, Severity, smallest_first
from sharp_gguf.checks.marks import HISTORY, RAISES, lost_in, problem_with, survives
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.runtimes.runtime import DOES_NOT_START, Runtime

Alternatives = list[Mend | tuple[Mend, ...]]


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
    problem_in: Callable[[TemplateUnderTest, Chat, str], str | None] = lost_in
    """What is wrong with a prompt."""
    severity: Severity | None = None

    def problem(self, template: TemplateUnderTest) -> str | None:
        if self.problem_in is lost_in:
            return problem_with(template, self.chat)
        prompt = template.outcome(self.chat).text
        return RAISES if prompt is None else self.problem_in(template, self.chat, prompt)

    def counts(self, template: TemplateUnderTest) -> bool:
        return all(survives(template, simpler) for simpler in self.given)

    def fault(self, template: TemplateUnderTest) -> Fault | None:
        if (problem := self.problem(template)) is None or not self.counts(template):
            return None
        fitted, expected = template.fit(self.chat), "a prompt with every text, in order"
        actual = str(template.outcome(self.chat))
        return Fault(self.name, fitted, expected, actual, problem, self.severity)


class Rule(NamedTuple):
    id: str
    title: str
    symptom: str
    """What a user notices. `{probe}` names the request, and `{fails}` what becomes of it."""
    severity: Severity
    fails_when: str
    """For the manual."""
    advice: str
    """What to do by hand."""
    judge: Callable[[TemplateUnderTest], Iterable[Probe | Fault]]
    """It gives the rule's conversations, or the faults that it has found in some other way."""
    mends: Sequence[Mend] = ()
    """The kinds of mend that its probes name."""
    spoils: Literal["chat", "requests", "nothing"] = "requests"
    """An error in a rule about `chat` makes a model unfit for any use."""
    is_met_by: Callable[[Runtime], bool] = lambda _: True

    def items(self, template: TemplateUnderTest) -> list[Probe | Fault]:
        """Raises `DoesNotApply`."""
        runtime = template.runtime
        every = list(self.judge(template)) if self.is_met_by(runtime) else None
        met = [
            item
            for item in every or ()
            if isinstance(item, Fault) or runtime.reaches_the_template(item.chat)
        ]
        if every is None or (every and not met):
            raise DoesNotApply(f"{runtime.name} never meets it")
        return met

    def run(self, template: TemplateUnderTest) -> Finding:
        items = self.items(template)
        template.expect(item.chat for item in items if isinstance(item, Probe))
        found = (item.fault(template) if isinstance(item, Probe) else item for item in items)
        faults = list(filter(None, found))
        if (
            items
            and not faults
            and not any(isinstance(item, Probe) and item.counts(template) for item in items)
        ):
            raise DoesNotApply("a simpler request fails already")
        severities = {fault.severity or self.severity for fault in faults} or {self.severity}
        mismatches = smallest_first(
            Mismatch(
                fault.probe,
                fault.expected,
                fault.actual,
                fault.problem,
                fault.chat.request() if fault.chat else None,
            )
            for fault in faults
        )
        met = (template.runtime.name,) if faults else ()
        breaks_chat = any(fault.breaks_chat for fault in faults) or (
            self.spoils == "chat" and "error" in severities
        )
        return Finding(
            self.id,
            self.title,
            mismatches,
            "error" if "error" in severities else "warning",
            self.advice if faults else None,
            runtimes=met,
            breaks_chat_in=met if breaks_chat else (),
            spoils_requests=self.spoils != "nothing",
            symptom=_symptom(self.symptom, mismatches[0]) if faults else None,
        )


def _symptom(form: str, mismatch: Mismatch) -> str:
    if DOES_NOT_START in str(mismatch.problem):
        return str(mismatch.problem)
    effects = {
        RAISES: "gets an HTTP error",
        "lacks": "loses text on its way to the model",
        "lost": "loses text on its way to the model",
        "comes before": "reaches the model out of order",
        "another call": "gives the model one call's result as another's",
    }
    known = (effect for words, effect in effects.items() if words in str(mismatch.problem))
    return form.format(probe=mismatch.probe, fails=next(known, "reaches the model garbled"))


def need_history(template: TemplateUnderTest) -> None:
    """A rule about long conversations needs a short one to work."""
    if not survives(template, HISTORY):
        raise DoesNotApply("`history` fails")


def reads_tools(template: TemplateUnderTest) -> bool:
    return "tools" in template.tool_program.reads


def need_tools(template: TemplateUnderTest) -> None:
    if not reads_tools(template):
        raise DoesNotApply("the template does not read `tools`")
