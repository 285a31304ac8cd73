"""`engines`: the template also runs where Jinja2 itself does not."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import Problem
from sharp_gguf.checks.marks import ASKED, LOOP, changed, tool
from sharp_gguf.checks.rule import Fault, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja import constructs
from sharp_gguf.jinja.chats import Chat, call
from sharp_gguf.overlay import mends
from sharp_gguf.runtimes.rendering import Imitation

_SHOWING = replace(
    LOOP, tools=[tool(items={"type": "array", "description": "", "items": {"type": "string"}})]
)
"""It shows what only a rendering can."""


_NULLS = {
    "default": replace(
        ASKED, tools=[tool(unit={"type": "string", "description": "", "default": None})]
    ),
    "argument": changed(
        LOOP, 1, tool_calls=[call("weather", {"city": "Argument-one", "unit": None})]
    ),
}
_ON_NULL = "`| string` on null"


def _null_is_rejected(trial: Trial, plain: Chat, _: str) -> Problem | None:
    engines = {*trial.runtime.other_engines} & {*constructs.REJECTED_BY[_ON_NULL]}
    is_met = engines and _ON_NULL in trial.outcome(plain).met
    problem = Problem(f"it uses {_ON_NULL}, which is rejected by {' and '.join(engines)}")
    return problem if is_met else None


def _judge(trial: Trial) -> Iterator[Probe | Fault]:
    runtime = trial.runtime

    def fault(construct: str, where: str, line: str, plain: Chat | None = None) -> Iterator[Fault]:
        engines = constructs.REJECTED_BY.get(construct, ())
        is_met = {runtime.engine.name, *runtime.other_engines}.intersection(engines)
        if is_met and construct not in runtime.engine.takes:
            problem = f"{where} uses {construct}, which is rejected by {' and '.join(engines)}"
            yield Fault(construct, plain, "Jinja that every engine takes", line, Problem(problem))

    if isinstance(trial.renderer, Imitation):  # a real engine speaks for itself
        for program in dict.fromkeys([trial.template.program, trial.template.tool_program]):
            for construct, number in sorted(program.constructs.items(), key=lambda item: item[1]):
                yield from fault(construct, f"line {number}", program.line(number))
    outcome = trial.render(fitted := trial.fit(_SHOWING))
    for place, plain in _NULLS.items():
        if trial.bare.prompt(plain) and trial.prompt(plain):
            yield Probe(
                f"a null {place}", plain, [mends.SPELL(place)], problem_in=_null_is_rejected
            )
    for construct in sorted({*outcome.met} - {_ON_NULL}):
        yield from fault(construct, "a tool loop", str(outcome), fitted)
    if runtime.fits_content and trial.bare.fit(ASKED).tools is None:
        yield Probe("a request that leaves `tools` undefined", ASKED, [mends.NO_LIST])


RULE = Rule(
    id="engines",
    title="uses only what other engines take",
    symptom="it breaks in some programs' template engines",
    severity="warning",
    fails_if="the source uses something that llama.cpp, `@huggingface/jinja` (LM Studio) or "
    "minijinja rejects, or if it needs `tools` in a request without any. `generation` tags are "
    "only a note.",
    advice="Rewrite that line, and embed the result with `patch --template`.",
    judge=_judge,
    needs_a_prompt=False,
    spoils="nothing",
    mends=[mends.NO_LIST, mends.SPELL],
)
