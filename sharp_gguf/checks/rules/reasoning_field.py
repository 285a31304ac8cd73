"""`reasoning-field`: clients give past reasoning under three names."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    HISTORY,
    changed,
    replayed_fields,
    talk,
    thinking_in,
)
from sharp_gguf.checks.rule import (
    Probe,
    Rule,
)
from sharp_gguf.checks.rules import call_text
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.runtimes.renderers import TRANSFORMERS


def _judge(subject: Subject) -> Iterator[Probe]:
    rounds = talk("user, call, result, call, result")
    read = replayed_fields(subject.as_sent)
    cures = [mends.REASONING(one, reach) for one in read[:1] for reach in ("any", "running")]
    cures.append(mends.FLATTEN("assistant"))  # llama.cpp makes a part of it, which may raise

    def past(field: str) -> Chat:
        return changed(HISTORY, 1, **{field: "Thought-one"})

    def problem_in(tried: Subject, _: Chat, prompt: str) -> str | None:
        is_kept = any("Thought-one" in tried.as_sent.prompt(past(one)) for one in read)
        return "the prompt lacks Thought-one" if is_kept and "Thought-one" not in prompt else None

    for field in REASONING_FIELDS:
        yield Probe(f"past reasoning in `{field}`", past(field), cures, [rounds], problem_in)
        yield Probe(f"reasoning in `{field}`", thinking_in(field), cures, [rounds])
    # llama.cpp hands on no other field than the first.
    field = next(iter(read if subject.runtime == TRANSFORMERS else ()), REASONING_FIELDS[0])
    for name, when, turns in call_text.loops():
        ways = [
            mends.CALL_TEXT(when, "reasoned", way) for way in ("turn", "ahead", "later", "thought")
        ]
        given = [talk(turns), thinking_in(field)]
        yield Probe(f"reasoning and text in {name}", thinking_in(field, turns), ways, given)


RULE = Rule(
    id="reasoning-field",
    title="replays a running loop's reasoning from any field",
    severity="warning",
    fails_when="In a running tool loop, reasoning is replayed from one of `reasoning_content`, "
    "`reasoning` and `thinking`, but not from another. Or reasoning together with "
    "text raises, or loses one of them.",
    advice="Send reasoning in the field that the template reads.",
    judge=_judge,
    mends=[mends.REASONING, mends.FLATTEN, mends.CALL_TEXT],
)
