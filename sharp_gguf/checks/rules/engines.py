"""`engines`: the template also runs where Jinja2 itself does not."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED, LOOP, changed, tool
from sharp_gguf.checks.rule import Fault, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat, call
from sharp_gguf.jinja.constructs import NOT_LOADED_BY, REJECTED_BY, Construct, Syntax
from sharp_gguf.jinja.sandbox import Program
from sharp_gguf.overlay import mends
from sharp_gguf.phrases import listed
from sharp_gguf.runtimes.rendering import Imitation
from sharp_gguf.runtimes.runtime import Runtime

_EXPECTED = "Jinja that every engine takes"
_REVEALING_LOOP = replace(
    LOOP, tools=[tool(items={"type": "array", "description": "", "items": {"type": "string"}})]
)
"""This tool loop meets the constructs that cannot be seen in a template's source."""
_SHOWN_BY_RENDERING = (Syntax.HIDDEN_ITEMS, Syntax.STRING_OF_MAPPING)
_NULLS = {
    "default": replace(
        ASKED, tools=[tool(unit={"type": "string", "description": "", "default": None})]
    ),
    "argument": changed(
        LOOP, 1, tool_calls=[call("weather", {"city": "Argument-one", "unit": None})]
    ),
}


def _judge(trial: Trial) -> Iterator[Probe | Fault]:
    """Yield each construct that an engine rejects, as seen in the source or while rendering."""
    if isinstance(trial.renderer, Imitation):  # a real engine speaks for itself
        for program in dict.fromkeys([trial.template.program, trial.template.tool_program]):
            yield from _in_the_source(trial, program)
    for place, chat in _NULLS.items():
        if trial.bare.prompt(chat) and trial.prompt(chat):
            yield Probe(
                f"a tool's {place} that is null",
                chat,
                [mends.SPELL(place)],
                fault_in=_rejected_null,
            )
    for construct in _SHOWN_BY_RENDERING:
        if (
            _is_rejected(construct, trial.runtime)
            and construct in trial.outcome(_REVEALING_LOOP).met
        ):
            yield _in_a_rendering(trial, construct, _REVEALING_LOOP)
    if trial.runtime.fits_content and trial.bare.fit(ASKED).tools is None:
        yield Probe("a request that leaves `tools` undefined", ASKED, [mends.NO_LIST])


def _in_the_source(trial: Trial, program: Program) -> Iterator[Fault]:
    """Yield a fault for each construct in the source that this runtime's engines reject."""
    for construct, line in program.constructs.items():
        if _is_rejected(construct, trial.runtime):
            error = trial.template.locate(_rejection(construct), line, program)
            subject = f"line {error.line}" if error.line else "the template"
            yield Fault(
                probe=str(construct),
                chat=None,
                expected=_EXPECTED,
                actual=error.source or "",
                problem=PromptFault(f"{subject} {_use_of(construct)}"),
                breaks_chat=_breaks_chat(trial, construct, program),
                error=error,
                stands_alone=True,
            )


def _in_a_rendering(trial: Trial, construct: Construct, chat: Chat) -> Fault:
    """Report a construct that only a rendering shows."""
    outcome = trial.outcome(chat)
    program = trial.template.program_for(chat)
    return Fault(
        probe=str(construct),
        chat=trial.fit(chat),
        expected=_EXPECTED,
        actual=str(outcome),
        problem=PromptFault(f"in a tool loop, the template {_use_of(construct)}"),
        error=trial.template.locate(_rejection(construct), outcome.met[construct], program),
        stands_alone=True,
    )


def _rejected_null(trial: Trial, chat: Chat, _prompt: str) -> PromptFault | None:
    """Find a null that the template turns into a string, if this runtime's engines reject that."""
    construct = Syntax.STRING_OF_NULL
    met = trial.outcome(chat).met
    if construct not in met or not _is_rejected(construct, trial.runtime):
        return None
    program = trial.template.program_for(chat)
    error = trial.template.locate(_rejection(construct), met[construct], program)
    return PromptFault(f"the template {_use_of(construct)}", error=error)


def _is_rejected(construct: Construct, runtime: Runtime) -> bool:
    """Tell whether the runtime's engine, or one that it stands in for, rejects the construct."""
    engines = {runtime.engine.name, *runtime.other_engines}
    is_listed = not engines.isdisjoint(REJECTED_BY.get(construct, ()))
    return is_listed and construct not in runtime.engine.takes


def _breaks_chat(trial: Trial, construct: Construct, program: Program) -> bool:
    """Tell whether an engine that we do not imitate fails at it even in an ordinary chat.

    In one that we imitate, the rules about chat see that for themselves.
    """
    engines = trial.runtime.other_engines
    if not engines or program is not trial.template.program:
        return False
    if any(construct in NOT_LOADED_BY[engine] for engine in engines):
        return True
    return any(construct in trial.outcome(chat).met for chat in (ASKED, INSTRUCTED, HISTORY))


def _use_of(construct: Construct) -> str:
    return f"uses {construct}, which is rejected by {listed(REJECTED_BY[construct])}"


def _rejection(construct: Construct) -> str:
    return f"{construct} is rejected by {listed(REJECTED_BY[construct])}"


RULE = Rule(
    id="engines",
    title="uses only Jinja that every template engine runs",
    symptom="some programs cannot run a line of the template",
    severity="warning",
    fails_if="the template uses something that llama.cpp, `@huggingface/jinja` (LM Studio) or "
    "minijinja rejects, or if it needs `tools` in a request without any. It is then not "
    "fit for agents in that program, nor for chat if an ordinary chat reaches that "
    "line. `generation` tags only get a note.",
    advice="Write that line in another way, without the construct that is rejected.",
    judge=_judge,
    needs_a_prompt=False,
    mends=[mends.NO_LIST, mends.SPELL],
)
