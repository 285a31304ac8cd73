"""`engines`: the template also runs where Jinja2 itself does not."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import (
    ASKED,
    LOOP,
    tool,
)
from sharp_gguf.checks.rule import (
    Fault,
    Probe,
    Rule,
)
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import constructs, mends
from sharp_gguf.jinja.chats import (
    Chat,
)
from sharp_gguf.runtimes.renderers import LLAMA_CPP, AsSent

_SHOWING = replace(
    LOOP, tools=[tool(items={"type": "array", "description": "", "items": {"type": "string"}})]
)
"""It shows what only a rendering can."""


def _judge(subject: Subject) -> Iterator[Probe | Fault]:
    def fault(construct: str, where: str, line: str, plain: Chat | None = None) -> Iterator[Fault]:
        engines = constructs.REJECTED_BY.get(construct, ())
        if any((one == constructs.LLAMA_CPP) == (subject.runtime == LLAMA_CPP) for one in engines):
            problem = f"{where} uses {construct}, which is rejected by {' and '.join(engines)}"
            yield Fault(construct, plain, "Jinja that every engine takes", line, problem)

    if isinstance(subject.renderer, AsSent):  # a real engine speaks for itself
        for program in dict.fromkeys([subject.program, subject.tool_program]):
            for construct, number in sorted(program.constructs.items(), key=lambda item: item[1]):
                yield from fault(construct, f"line {number}", program.line(number))
    outcome = subject.render(fitted := subject.fit(_SHOWING))
    for construct in outcome.met:
        yield from fault(construct, "a tool loop", str(outcome), fitted)
    if subject.runtime == LLAMA_CPP and subject.as_sent.fit(ASKED).tools is None:
        yield Probe("a request that leaves `tools` undefined", ASKED, [mends.NO_LIST])


RULE = Rule(
    id="engines",
    title="uses only what other engines take",
    severity="warning",
    fails_when="The source uses something that llama.cpp, `@huggingface/jinja` (LM Studio) or "
    "minijinja rejects. Some are rejected only when a request reaches that line. "
    "`generation` tags are only a note. The template also fails if it "
    "needs `tools` to be defined in a request without any.",
    advice="Rewrite that line, and embed the result with `patch --template`.",
    judge=_judge,
    mends=[mends.NO_LIST],
)
