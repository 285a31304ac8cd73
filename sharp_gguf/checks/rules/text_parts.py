"""`text-parts`: many clients send even plain text as a list of parts."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import (
    ASKED,
    FIRST_PART,
    FOLLOW_UP,
    QUESTION,
    SECOND_PART,
    losses,
    survives,
)
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, Message, assistant, call, chat, result, say, user


def _judge(subject: Subject) -> Iterator[Fault]:
    def holding(role: str, content: object) -> Chat:
        if role == "tool":
            return chat(user(QUESTION), assistant("", call()), result(content))
        after = {"system": [user(QUESTION)], "assistant": [user(FOLLOW_UP)]}.get(role, [])
        return chat(*[user(QUESTION)] * (role == "assistant"), say(role, content), *after)

    def parts(kind: str) -> list[Message]:
        return [{"type": kind, "text": text} for text in (FIRST_PART, SECOND_PART)]

    roles = {"user": "input_text", "system": "input_text", "assistant": "output_text"}
    if "tools" not in subject.tool_program.reads:  # or else `tool-loop` tries this
        roles["tool"] = "output_text"
    for role, other in roles.items():
        if not survives(subject, holding(role, FIRST_PART)):
            continue
        plain = holding(role, parts("text"))
        faults = list(losses(subject, f"text parts from the {role}", plain, f"flatten {role}"))
        plain = holding(role, parts(other))
        yield from faults or losses(subject, f"{other} parts from the {role}", plain, "retype")
    if subject.dialect and subject.dialect.parts_only:
        as_sent = replace(subject.dialect, parts_only=False).fit(ASKED)
        problem, outcome = "the template takes only lists of parts", subject.render(as_sent)
        yield Fault("a string", as_sent, f"a prompt with {QUESTION}", str(outcome), problem, "wrap")


RULE = Rule(
    id="text-parts",
    title="takes content as a list of text parts",
    severity="warning",
    fails_when="Content as a list of `text`, `input_text` or `output_text` parts raises, is "
    "lost, or is printed as a data structure. Or the template takes nothing but "
    "lists, and loses a string.",
    advice="Send the form that the template takes.",
    judge=_judge,
    mend="They become what the template takes: a string, joined by newlines as llama.cpp"
    " joins them, or `text` parts.",
)
