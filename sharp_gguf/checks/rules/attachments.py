"""`attachments`: a picture must not become pages of Base64 in the prompt."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, LOOP, MARKER, QUESTION, changed
from sharp_gguf.checks.rule import Alternatives, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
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
    """Return a small attachment of this type, whose data can be looked for in a prompt."""
    return {"type": kind, **_FIELDS[kind]}


_PARTS = [part_of(kind) for kind in ATTACHMENTS]


@cache
def _attaching(kind: str) -> Chat:
    return chat(user([part_of(kind), text_part(QUESTION)]))


@cache
def in_a_result(*kinds: str) -> Chat:
    """Return a tool loop whose result is a text part and one attachment of each type."""
    return changed(LOOP, 2, content=[text_part("Result-one"), *map(part_of, kinds)])


def _leaks(_trial: Trial, _chat: Chat, prompt: str) -> PromptFault | None:
    if _DATA in prompt:
        return PromptFault("an attachment's raw data is printed in the prompt")
    return None


def lost_or_leaked(trial: Trial, conversation: Chat, prompt: str) -> PromptFault | None:
    """Find a lost text, an attachment's data, or a result's attachment that left no trace.

    The model asked for a result's attachment, so it must at least learn that one came.
    """
    messages = [_without_attached_results(message) for message in conversation.messages]
    without = replace(conversation, messages=messages)
    if without != conversation and prompt.split() == trial.prompt(without).split():
        return PromptFault("an attachment in a tool result is dropped without a trace")
    return _leaks(trial, conversation, prompt) or first_prompt_fault(trial, conversation, prompt)


def _without_attached_results(message: Message) -> Message:
    parts = message.get("content")
    if message["role"] != "tool" or not isinstance(parts, list):
        return message
    return message | {"content": [part for part in parts if part not in _PARTS]}


def _judge(trial: Trial) -> Iterator[Probe]:
    for kind in ATTACHMENTS:
        omit = mends.OMIT("any", kind)
        ways: Alternatives = [omit, (omit, *flattening(trial, "user"))]
        yield Probe(f"a part of type {kind}", _attaching(kind), ways, fault_in=_leaks)
    for kind in ATTACHMENTS:
        yield Probe(
            f"a result with a part of type {kind}",
            in_a_result(kind),
            mends=[mends.OMIT("tool", kind), mends.OMIT("any", kind)],
            rests_on=[in_a_result()],
            fault_in=lost_or_leaked,
        )


def flattening(trial: Trial, role: str) -> tuple[mends.Mend, ...]:
    """Return the mends that turn a role's lists of parts into text.

    A user's list stays a list if the template has a marker of its own for one of its parts.
    """
    flatten = [mends.FLATTEN(role)]
    if role == "user":
        flatten += [mends.FLATTEN("keep", kind) for kind in _kinds_with_a_marker(trial.bare)]
    return tuple(flatten)


def _kinds_with_a_marker(trial: Trial) -> list[str]:
    """Return the types of attachment for which the template prints a marker, and not the data."""
    trial.render_ahead(map(_attaching, ATTACHMENTS))
    usual_markers = set(MARKER.findall(trial.prompt(ASKED)))
    kinds = []
    for kind in ATTACHMENTS:
        prompt = trial.prompt(_attaching(kind))
        if _DATA not in prompt and set(MARKER.findall(prompt)) - usual_markers:
            kinds.append(kind)
    return kinds


RULE = Rule(
    id="attachments",
    title="keeps attachments' data out of the prompt",
    symptom="a message with a picture or a file {fails}",
    severity="warning",
    fails_if="an attachment gets an error or its data is printed in the prompt, or if an "
    "attachment in a tool result is dropped without a trace.",
    advice="Make the template print a short placeholder for a part that the model cannot take. "
    "Or have the client leave attachments out.",
    judge=_judge,
    mends=[mends.OMIT, mends.FLATTEN],
)
