"""`null-content`: OpenAI's own replies have null content beside their tool calls."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.marks import FOLLOW_UP, QUESTION, losses, need_history, survives
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import WEATHER_TOOL, Chat, call, chat, result, user

_NULL = re.compile(r"\bNone|\bnull")


def _judge(subject: Subject) -> Iterator[Fault]:
    need_history(subject)

    def alone(**content: str | None) -> Chat:
        return chat(user(QUESTION), {"role": "assistant", **content}, user(FOLLOW_UP))

    def calling(**content: str | None) -> Chat:
        turn = {"role": "assistant", **content, "tool_calls": [call("weather", {"city": "Oslo"})]}
        return chat(user(QUESTION), turn, result("Result-one"), tools=[WEATHER_TOOL])

    shapes = {"alone": alone} | (
        {"calling": calling} if survives(subject, calling(content="")) else {}
    )
    # An empty string must do at least as well as null does, beside a call too.
    harmless = "calling" in shapes or not survives(subject, calling(content=None))
    for place, make in shapes.items():
        mend = "null" if harmless and survives(subject, make(content="")) else None
        for kind, plain in (("null", make(content=None)), ("missing", make())):
            probe, prompt = f"{kind} content, {place}", subject.prompt(plain)
            if len(_NULL.findall(prompt)) > len(_NULL.findall(subject.prompt(make(content="a")))):
                yield Fault(
                    probe, subject.fit(plain), "an empty turn", prompt, "it prints None", mend
                )
            elif kind == "null" or mend:
                yield from losses(subject, probe, plain, mend)


RULE = Rule(
    id="null-content",
    title="takes an assistant turn with null content",
    severity="warning",
    fails_when="An assistant turn with null content raises, or prints `None`.",
    advice="Send an empty string.",
    judge=_judge,
    mend="It becomes empty.",
)
