"""`engines`: the template also runs where Jinja2 itself does not."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import ASKED, LOOP, tool
from sharp_gguf.checks.rule import Fault, Probe, Rule
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja import constructs, mends
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.rendering import Imitation

_SHOWING = replace(
    LOOP, tools=[tool(items={"type": "array", "description": "", "items": {"type": "string"}})]
)
"""It shows what only a rendering can."""


def _judge(template: TemplateUnderTest) -> Iterator[Probe | Fault]:
    runtime = template.runtime

    def fault(construct: str, where: str, line: str, plain: Chat | None = None) -> Iterator[Fault]:
        engines = constructs.REJECTED_BY.get(construct, ())
        if {runtime.engine.name, *runtime.other_engines}.intersection(engines):
            problem = f"{where} uses {construct}, which is rejected by {' and '.join(engines)}"
            yield Fault(construct, plain, "Jinja that every engine takes", line, problem)

    if isinstance(template.renderer, Imitation):  # a real engine speaks for itself
        for program in dict.fromkeys([template.program, template.tool_program]):
            for construct, number in sorted(program.constructs.items(), key=lambda item: item[1]):
                yield from fault(construct, f"line {number}", program.line(number))
    outcome = template.render(fitted := template.fit(_SHOWING))
    for construct in outcome.met:
        yield from fault(construct, "a tool loop", str(outcome), fitted)
    if runtime.fits_content and template.as_sent.fit(ASKED).tools is None:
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
    spoils="nothing",
    mends=[mends.NO_LIST],
)
