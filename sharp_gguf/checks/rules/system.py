"""`system`: the system prompt reaches the model."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED, losses, survives
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import WEATHER_TOOL, chat


def _judge(subject: Subject) -> Iterator[Fault]:
    probes = {"system, user": INSTRUCTED}
    if survives(subject, HISTORY):
        probes["system, three turns"] = chat(INSTRUCTED.messages[0], *HISTORY.messages)
    if survives(subject, replace(ASKED, tools=[WEATHER_TOOL])):
        probes["system, user, with tools"] = replace(INSTRUCTED, tools=[WEATHER_TOOL])
    for probe, plain in probes.items():
        raises = subject.render(subject.fit(plain)).text is None
        for fault in losses(subject, probe, plain, "system"):
            yield fault._replace(severity="warning" if raises else "error")


RULE = Rule(
    id="system",
    title="keeps the system prompt",
    severity="error",
    fails_when="A leading system message is not in the prompt. If it raises instead, that is a"
    " warning, because the caller is at least told.",
    advice="Put the instructions in the first user message.",
    judge=_judge,
    mend="Its text goes before the first user message's.",
)
