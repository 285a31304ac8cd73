"""`engines`: the template also runs where Jinja2 itself does not."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.runtimes.constructs import REJECTED_BY


def _judge(subject: Subject) -> Iterator[Fault]:
    for program in dict.fromkeys([subject.program, subject.tool_program]):
        for construct, number in sorted(program.constructs.items(), key=lambda item: item[1]):
            if engines := REJECTED_BY.get(construct):
                line = program.line(number)
                problem = (
                    f"line {number} uses {construct}, which is rejected by {' and '.join(engines)}"
                )
                yield Fault(construct, None, "Jinja that every engine takes", line, problem)
    asked = subject.fit(ASKED)
    if asked.tools is None:
        context = {
            key: one for key, one in asked.context(**subject.supplied).items() if key != "tools"
        }
        if (outcome := subject.program.render(context)).text is None:
            problem = (
                "it raises if `tools` is undefined, as llama.cpp leaves it in a request without any"
            )
            yield Fault("no tools", asked, "a prompt", str(outcome), problem)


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
)
