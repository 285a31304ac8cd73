"""`think-mention`: an answer may speak of the tag that closes reasoning."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    ANSWER,
    FIRST_PART,
    FOLLOW_UP,
    QUESTION,
    SECOND_PART,
    losses,
    need_history,
    survives,
)
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, assistant, chat, user


def _judge(subject: Subject) -> Iterator[Fault]:
    def answered(content: str) -> Chat:
        # Both llama.cpp and transformers give the reasoning under both names.
        turn = assistant(content, reasoning_content="Hm.", thinking="Hm.")
        return chat(user(QUESTION), turn, user(FOLLOW_UP))

    need_history(subject)
    if not survives(subject, answered(ANSWER)):
        raise DoesNotApply("the template takes no reasoning field")
    mention = f"{FIRST_PART} </think> {SECOND_PART}"
    shielded = mention in subject.prompt(answered(f"</think>{mention}"))
    yield from losses(subject, "a past answer", answered(mention), "shield" if shielded else None)


RULE = Rule(
    id="think-mention",
    title="keeps an answer that mentions </think>",
    severity="warning",
    fails_when="A past answer that mentions `</think>` is cut, although its reasoning came in "
    "a field.",
    advice="The template has to test for the reasoning field before it splits the answer.",
    judge=_judge,
    mend="If the template cuts only at the first tag, it is given one to cut at. The "
    "answer's own text is never altered, so a template that cuts at the last tag "
    "stays as it is.",
)
