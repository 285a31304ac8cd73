"""`null-content`: OpenAI's own replies have null content beside their tool calls."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import HISTORY, LOOP, changed
from sharp_gguf.checks.rule import Probe, Rule, need_history
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends

_NULL = re.compile(r"\bNone|\bnull")


def _judge(trial: Trial) -> Iterator[Probe]:
    def problem_in(tried: Trial, plain: Chat, prompt: str) -> PromptFault | None:
        usual = _NULL.findall(tried.prompt(changed(plain, 1, content="a")) or tried.prompt(LOOP))
        prints_none = len(_NULL.findall(prompt)) > len(usual)
        return PromptFault("it prints None") if prints_none else lost_in(tried, plain, prompt)

    need_history(trial)
    for place, plain in (("alone", HISTORY), ("calling", LOOP)):
        for kind, sent, least in (
            ("null", changed(plain, 1, content=None), "empty"),
            ("missing", changed(plain, 1, "content"), "missing"),
        ):
            ways = [mends.NULL(place, filler) for filler in (least, "space", "null")]
            yield Probe(f"{kind} content, {place}", sent, ways, [plain], problem_in)


RULE = Rule(
    id="null-content",
    title="takes an assistant turn with null content",
    symptom="an assistant's message without text {fails}",
    severity="warning",
    fails_if="an assistant turn with null content raises or prints `None`, alone or beside a call.",
    advice="Send an empty string.",
    judge=_judge,
    mends=[mends.NULL],
)
