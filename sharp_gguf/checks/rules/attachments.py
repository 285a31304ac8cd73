"""`attachments`: a picture must not become pages of Base64 in the prompt."""

from collections.abc import Iterator

from sharp_gguf.checks.frames import MARKER
from sharp_gguf.checks.marks import ASKED, QUESTION
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, Message, chat, text_part, user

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
KINDS = tuple(_FIELDS)


def _attaching(kind: str) -> Chat:
    return chat(user([{"type": kind, **_FIELDS[kind]}, text_part(QUESTION)]))


def _judge(subject: Subject) -> Iterator[Fault]:
    for kind in KINDS:
        outcome = subject.render(fitted := subject.fit(_attaching(kind)))
        if outcome.text is None or _DATA in outcome.text:
            problem = (
                "its data reaches the prompt" if outcome.text else "the template raises an error"
            )
            expected = "a prompt without the attachment's data"
            yield Fault(
                f"a part of type {kind}", fitted, expected, str(outcome), problem, f"omit {kind}"
            )


def handled(subject: Subject) -> list[str]:
    """The kinds of part for which the template has a marker of its own."""
    without = set(MARKER.findall(subject.prompt(ASKED)))
    prompts = {kind: subject.prompt(_attaching(kind)) for kind in KINDS}
    return [
        kind
        for kind, one in prompts.items()
        if _DATA not in one and set(MARKER.findall(one)) - without
    ]


RULE = Rule(
    id="attachments",
    title="keeps attachments' data out of the prompt",
    severity="warning",
    fails_when="An attachment raises, or its data reaches the prompt.",
    advice="Leave attachments out of requests to this model.",
    judge=_judge,
    mend="It becomes `[image omitted]` or `[attachment omitted]`. A part that the "
    "template does handle, such as a vision model's image, stays.",
)
