"""`system`: the system prompt reaches the model."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED, LOOP, marked_chat
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    question_with_tools = marked_chat("user", with_tools=True)
    for name, chat, without_system in (
        ("a system prompt and one question", INSTRUCTED, ASKED),
        ("a system prompt and three turns", marked_chat("system, user, answer, user"), HISTORY),
        (
            "a system prompt and one question (with tools)",
            marked_chat("system, user", with_tools=True),
            question_with_tools,
        ),
    ):
        probe = Probe(name, chat, [mends.NO_LIST, mends.SYSTEM], rests_on=[without_system])
        if not trial.prompt(chat):  # an error is noticed, which a silent loss is not
            probe = probe._replace(severity="warning")
        yield probe
    yield Probe(
        "a system prompt and a tool loop",
        marked_chat("system, user, call, result"),
        mends=[mends.SYSTEM_IN_LOOP, mends.SYSTEM],
        rests_on=[INSTRUCTED, LOOP],
        severity="warning",
    )


RULE = Rule(
    id="system",
    title="keeps the system prompt",
    symptom="a chat with a system prompt {fails}",
    symptoms_of_loss={"Instruction": "the system prompt is dropped in some or all chats"},
    severity="error",
    fails_if="a system message at the start of a chat is missing from the prompt. It is only a "
    "warning if the template raises an error instead, or loses the message only in a "
    "tool loop.",
    advice="Make the template print the system message, in the first user turn if the model "
    "has no system role. Or have the client put its instructions in the first user "
    "message.",
    judge=_judge,
    spoils="chat",
    mends=[mends.NO_LIST, mends.SYSTEM, mends.SYSTEM_IN_LOOP],
)
