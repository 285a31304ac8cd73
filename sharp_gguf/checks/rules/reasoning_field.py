"""`reasoning-field`: clients give past reasoning under three names."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    changed,
    replayed_fields,
    talk,
    thinking_in,
)
from sharp_gguf.checks.rule import (
    Probe,
    Rule,
)
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.runtimes.renderers import TRANSFORMERS


def _judge(subject: Subject) -> Iterator[Probe]:
    rounds = talk("user, call, result, call, result")
    read = replayed_fields(subject.as_sent)
    for field in REASONING_FIELDS:
        cures = [mends.REASONING(one) for one in read]
        yield Probe(f"reasoning in `{field}`", thinking_in(field), cures, [rounds])
    # llama.cpp hands on no other field than the first.
    field = next(iter(read if subject.runtime == TRANSFORMERS else ()), REASONING_FIELDS[0])
    for when, ending in (("running", ""), ("past", ", answer, user")):
        turns = f"user, call with text, result, call with text, result{ending}"
        plain = changed(
            changed(talk(turns), 1, **{field: "Thought-one"}), 3, **{field: "Thought-two"}
        )
        cures = [mends.CALL_TEXT(when, "reasoned", way) for way in ("turn", "thought")]
        name = f"reasoning and text beside a call, in a {when} loop"
        yield Probe(name, plain, cures, [talk(turns), thinking_in(field)])


RULE = Rule(
    id="reasoning-field",
    title="replays a running loop's reasoning from any field",
    severity="warning",
    fails_when="In a running tool loop, reasoning is replayed from one of `reasoning_content`, "
    "`reasoning` and `thinking`, but not from another. Or reasoning together with "
    "text raises, or loses one of them.",
    advice="Send reasoning in the field that the template reads.",
    judge=_judge,
    mends=[mends.REASONING, mends.CALL_TEXT],
)
