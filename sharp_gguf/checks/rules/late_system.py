"""`late-system`: agents put reminders in mid-conversation."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import INSTRUCTED, marked_chat, thinking_in
from sharp_gguf.checks.rule import Probe, Rule, need_history
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import replayed_field
from sharp_gguf.overlay import mends

_PLACES = {
    "between turns": ("user, answer, system, user", "assistant user"),
    "after the last question": ("user, system", "user end"),
    "between two questions": ("user, system, user", "user user"),
    "before an answer": ("user, system, answer, user", "user other"),
    "after the last answer": ("user, answer, system", "assistant end"),
    "right before another one": ("user, answer, system, system, user", "assistant other"),
    "after a tool result": ("user, call, result, system", "tool end"),
    "after a tool call with reasoning and its result": (
        "user, call with reasoning, result, system",
        "tool end",
    ),
    "between a tool result and a question": ("user, call, result, system, user", "tool user"),
    "between two rounds of tool calls": ("user, call, result, system, call, result", "tool other"),
}
"""Each place has its turns, and the roles before and after it by which the mend knows it."""


def _judge(trial: Trial) -> Iterator[Probe]:
    """Yield a chat for each place of a late system message, alone and after a leading one."""
    need_history(trial)
    for name, (turns, neighbours) in _PLACES.items():
        at_this_place = mends.LATE(*neighbours.split())
        after_a_first = mends.LATE("again")
        simpler, simpler_instructed = [], [INSTRUCTED]
        if "call" in turns:
            loop = turns.replace(", system", "")
            simpler, simpler_instructed = [marked_chat(loop)], [marked_chat(f"system, {loop}")]
        ways = [at_this_place, after_a_first]
        yield Probe(f"a system message {name}", marked_chat(turns), ways, simpler)
        if "system, system" not in turns:
            chat = marked_chat(f"system, {turns}")
            yield Probe(f"a second system message {name}", chat, ways[::-1], simpler_instructed)
    field = replayed_field(trial)
    if field:  # a user's turn in its place may cost that reasoning
        turns = "user, call, result, answer, system"
        yield Probe(
            "a system message after reasoning",
            thinking_in(field, turns),
            mends=[mends.LATE("assistant", "end")],
            rests_on=[marked_chat(turns)],
        )


RULE = Rule(
    id="late-system",
    title="takes a system message in mid-conversation",
    symptom="a system message in mid-chat {fails}",
    symptoms_of_loss={"Instruction": "a system message is dropped if one comes in mid-chat"},
    severity="warning",
    fails_if="a system message after the first user message gets an error or is lost.",
    advice="Make the template's loop print a system message where it stands, as a user's turn "
    "if need be. Or have the client send it as part of a user message.",
    judge=_judge,
    mends=[mends.LATE],
)
