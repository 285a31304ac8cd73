"""`late-system`: agents put reminders in mid-conversation."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import INSTRUCTED, marked_chat, thinking_in
from sharp_gguf.checks.rule import Probe, Rule, need_history
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import replayed_field
from sharp_gguf.overlay import mends

_PLACES = {
    "between turns": ("user, answer, system, user", "assistant user"),
    "last": ("user, system", "user end"),
    "between two questions": ("user, system, user", "user user"),
    "before an answer": ("user, system, answer, user", "user other"),
    "last, after an answer": ("user, answer, system", "assistant end"),
    "before another": ("user, answer, system, system, user", "assistant other"),
    "after a result": ("user, call, result, system", "tool end"),
    "after a result, with reasoning": ("user, call with reasoning, result, system", "tool end"),
    "between a result and a user": ("user, call, result, system, user", "tool user"),
    "between two rounds": ("user, call, result, system, call, result", "tool other"),
}


def _judge(trial: Trial) -> Iterator[Probe]:
    need_history(trial)
    for name, (turns, place) in _PLACES.items():
        here, again = mends.LATE(*place.split()), mends.LATE("again")
        given = [marked_chat(turns.replace(", system", ""))] if "call" in turns else []
        yield Probe(f"a system message, {name}", marked_chat(turns), [here, again], given)
        if "before another" not in name:
            probe, plain = f"a second system message, {name}", marked_chat(f"system, {turns}")
            earlier = (
                marked_chat(f"system, {turns.replace(', system', '')}") if given else INSTRUCTED
            )
            yield Probe(probe, plain, [again, here], [earlier])
    if field := replayed_field(trial):  # a user's turn in its place may cost that reasoning
        turns = "user, call, result, answer, system"
        ways, given = [mends.LATE("assistant", "end")], [marked_chat(turns)]
        yield Probe("a system message after reasoning", thinking_in(field, turns), ways, given)


RULE = Rule(
    id="late-system",
    title="takes a system message in mid-conversation",
    symptom="a system message in mid-chat {fails}",
    severity="warning",
    fails_if="a system message after the first user turn raises or is lost.",
    advice="Send it as part of a user message.",
    judge=_judge,
    mends=[mends.LATE],
)
