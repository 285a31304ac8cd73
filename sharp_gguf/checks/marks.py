"""Conversations whose texts are unique marks, and looking for those marks in a prompt."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.rule import DoesNotApply, Fault
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, assistant, chat, say, user

QUESTION, ANSWER, FOLLOW_UP = "Question-one", "Answer-one", "Question-two"
INSTRUCTION, REMINDER = "Instruction-one", "Instruction-two"
FIRST_PART, SECOND_PART = "Part-one", "Part-two"
_MARK = re.compile(r"\b[A-Z][a-z]+-(?:one|two)\b")

ASKED = chat(user(QUESTION))
HISTORY = chat(user(QUESTION), assistant(ANSWER), user(FOLLOW_UP))
INSTRUCTED = chat(say("system", INSTRUCTION), user(QUESTION))


def losses(subject: Subject, probe: str, plain: Chat, mend: str | None = None) -> Iterator[Fault]:
    """A fault, if `plain` raises, or one of its marks is lost or printed as a data structure."""
    fitted = subject.fit(plain)
    outcome = subject.render(fitted)
    marks = list(dict.fromkeys(_MARK.findall(str(plain.messages))))
    if outcome.text is None:
        problem = "the template raises an error"
    elif lost := [mark for mark in marks if mark not in outcome.text]:
        problem = f"the prompt lacks {', '.join(lost)}"
    elif re.search(rf"""\btext\\?["']: ?\\?["']{_MARK.pattern}""", outcome.text):
        problem = "the parts are printed as a data structure"
    else:
        return
    yield Fault(probe, fitted, f"a prompt with {', '.join(marks)}", str(outcome), problem, mend)


def survives(subject: Subject, plain: Chat) -> bool:
    return not any(losses(subject, "", plain))


def need_history(subject: Subject) -> None:
    """One cause gets one row: a rule about long conversations needs a short one to work."""
    if not survives(subject, HISTORY):
        raise DoesNotApply("`history` fails")


def need_tools(subject: Subject) -> None:
    if "tools" not in subject.tool_program.reads:
        raise DoesNotApply("the template does not read `tools`")
