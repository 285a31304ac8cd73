"""`repeated-role`: a user writes again before the answer comes."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import FOLLOW_UP, QUESTION, losses
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import chat, user


def _judge(subject: Subject) -> Iterator[Fault]:
    return losses(subject, "user, user", chat(user(QUESTION), user(FOLLOW_UP)), "repeated user")


RULE = Rule(
    id="repeated-role",
    title="takes two user messages in a row",
    severity="warning",
    fails_when="Two user messages in a row raise, or one is lost.",
    advice="Join them into one.",
    judge=_judge,
    mend="They are joined by a blank line.",
)
