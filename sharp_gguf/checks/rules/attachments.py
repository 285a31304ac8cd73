"""`attachments`: a picture must not become pages of Base64 in the prompt."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, LOOP, MARKER, QUESTION, changed
from sharp_gguf.checks.rule import Alternatives, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in
from sharp_gguf.jinja.chats import Chat, Message, chat, text_part, user
from sharp_gguf.jinja.parts import ATTACHMENTS
from sharp_gguf.overlay import mends

_DATA = "QXR0YWNobWVudA"
_URL = f"data:;base64,{_DATA}"
_FIELDS: dict[str, Message] = {
    "image": {"image": _URL},
    "image_url": {"image_url": {"url": _URL}},
    "input_image": {"image_url": _URL},
    "audio": {"audio": _URL},
    "audio_url": {"audio_url": {"url": _URL}},
    "input_audio": {"input_audio": {"data": _DATA, "format": "wav"}},
    "video": {"video": _URL},
    "video_url": {"video_url": {"url": _URL}},
    "input_video": {"input_video": {"data": _DATA, "format": "mp4"}},
    "file": {"file": {"filename": "a.pdf", "file_data": _URL}},
    "input_file": {"filename": "a.pdf", "file_data": _URL},
    "document": {"source": {"type": "base64", "media_type": "application/pdf", "data": _DATA}},
}


def part_of(kind: str) -> Message:
    return {"type": kind, **_FIELDS[kind]}


_PARTS = list(map(part_of, ATTACHMENTS))


@cache
def _attaching(kind: str) -> Chat:
    return chat(user([part_of(kind), text_part(QUESTION)]))


@cache
def in_a_result(*kinds: str) -> Chat:
    return changed(LOOP, 2, content=[text_part("Result-one"), *map(part_of, kinds)])


def _leaks(_template: Trial, _plain: Chat, prompt: str) -> PromptFault | None:
    return PromptFault("its data reaches the prompt") if _DATA in prompt else None


def lost_or_leaked(trial: Trial, plain: Chat, prompt: str) -> PromptFault | None:
    """The model asked for a result's attachment, so it must at least learn that one came."""

    def bare(message: Message) -> Message:
        if message["role"] != "tool" or not isinstance(parts := message.get("content"), list):
            return message
        return message | {"content": [part for part in parts if part not in _PARTS]}

    without = replace(plain, messages=list(map(bare, plain.messages)))
    if without != plain and prompt.split() == trial.prompt(without).split():
        return PromptFault("a result's attachment is dropped without a marker or a placeholder")
    return _leaks(trial, plain, prompt) or lost_in(trial, plain, prompt)


def _judge(trial: Trial) -> Iterator[Probe]:
    for kind in ATTACHMENTS:
        omit = mends.OMIT("any", kind)
        ways: Alternatives = [omit, (omit, *flattening(trial, "user"))]
        yield Probe(f"a part of type {kind}", _attaching(kind), ways, problem_in=_leaks)
    for kind in ATTACHMENTS:
        name, ways = (
            f"a result with a part of type {kind}",
            [mends.OMIT("tool", kind), mends.OMIT("any", kind)],
        )
        yield Probe(name, in_a_result(kind), ways, [in_a_result()], lost_or_leaked)


def flattening(trial: Trial, role: str) -> tuple[mends.Mend, ...]:
    """A user's list stays one if the template has a marker of its own for a part of it."""
    kept = _handled(trial.bare) if role == "user" else ()
    return mends.FLATTEN(role), *(mends.FLATTEN("keep", kind) for kind in kept)


def _handled(trial: Trial) -> list[str]:
    trial.expect(map(_attaching, ATTACHMENTS))
    without = set(MARKER.findall(trial.prompt(ASKED)))
    prompts = {kind: trial.prompt(_attaching(kind)) for kind in ATTACHMENTS}
    return [
        kind
        for kind, prompt in prompts.items()
        if _DATA not in prompt and set(MARKER.findall(prompt)) - without
    ]


RULE = Rule(
    id="attachments",
    title="keeps attachments' data out of the prompt",
    symptom="a picture or a file in a message {fails}",
    severity="warning",
    fails_if="an attachment raises, or its data reaches the prompt, or if one in a tool's "
    "result is dropped silently.",
    advice="Leave attachments out of requests to this model.",
    judge=_judge,
    mends=[mends.OMIT, mends.FLATTEN],
)
