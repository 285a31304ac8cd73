"""`tool-turns`: agents send calls and results to models that were given no tool format."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import LOOP, marked_chat
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule, need_history, reads_tools
from sharp_gguf.checks.rules import tool_loop
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    if reads_tools(trial):
        raise DoesNotApply("the template reads `tools`, so `tool-loop` judges its calls")
    need_history(trial)
    yield from tool_loop.probes(trial)
    # Once the two results are a user's texts, the template may want an answer between them.
    yield Probe(
        "a system message between two results",
        marked_chat("user, call, result, system, stray"),
        mends=[mends.LATE("tool", "other")],
        rests_on=[LOOP],
    )


RULE = Rule(
    id="tool-turns",
    title="takes tool calls and results, though it does not list tools",
    symptom="a tool loop with {probe} {fails}",
    severity="warning",
    fails_if="the template does not read `tools`, and a call or a result gets an error or is "
    "lost. Mended or not, the model is not told of its tools.",
    advice="Make the template print calls and results as plain text, or have the client send "
    "them so. For an agent, use a model that was trained with tools.",
    judge=_judge,
    mends=[*tool_loop.MENDS, mends.LATE],
)
