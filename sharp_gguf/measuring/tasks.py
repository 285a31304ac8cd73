"""The tasks that are asked, and whether an answer is right."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sharp_gguf.decoding import decode, json_records
from sharp_gguf.errors import FormatError, concerning
from sharp_gguf.jinja.chats import Message, user

BUNDLED = Path(__file__).with_name("tasks.jsonl")
# Scripts from here on, such as Chinese, put no spaces between their words.
_SPACELESS_FROM = "\u0e00"


class Task(NamedTuple):
    """A chat to send, and the texts that a right answer to it contains."""

    messages: Sequence[Message]
    expect: tuple[str, ...] = ()

    def is_met_by(self, content: str) -> bool | None:
        """Tell whether the answer has every expected text. None if the task expects nothing."""
        if not self.expect:
            return None
        answer = without_reasoning(content).casefold()
        return all(re.search(_as_whole_words(text.casefold()), answer) for text in self.expect)


def without_reasoning(content: str) -> str:
    """Return a reply's answer alone, for a server that leaves the reasoning in the content.

    The opening tag may be missing, since some templates put it into the prompt.
    """
    before, closed, after = content.partition("</think>")
    return after if closed else before.partition("<think>")[0]


def _as_whole_words(text: str) -> str:
    """Return a pattern that finds `text`, but not inside a longer word or number.

    `4` is not in `14`, `0.4` or `4.5`, but it is in `4.` and `4.0`. `500` is not in `1,500`.
    """
    words = text.split()
    first, last = words[0][0], words[-1][-1]
    before = after = ""
    if first.isalnum() and first < _SPACELESS_FROM:
        before = r"(?<![^\W_])"
        if first.isdigit():
            before += r"(?<!\d\.)(?!(?<=\d,)\d{3}(?!\d))"
    if last.isalnum() and last < _SPACELESS_FROM:
        after = r"(?![^\W_])"
        if last.isdigit():
            after += r"(?!\.0*[1-9]|,\d{3})"
    return before + r"\s+".join(map(re.escape, words)) + after


def read_tasks(path: Path) -> list[Task]:
    """Read tasks from JSON Lines, a JSON array or, in a `.txt` file, one prompt a line."""
    with concerning(path, "No request was sent."):
        data = path.read_bytes()
        if path.suffix.lower() == ".txt":
            lines = filter(None, map(str.strip, decode(data).split("\n")))
            tasks = [Task([user(line)]) for line in lines]
        else:
            tasks = _in_json(data)
        if not tasks:
            raise FormatError("holds no task")
    return tasks


def _in_json(data: bytes) -> list[Task]:
    """Read tasks from JSON Lines or one JSON array. An error names the line or the item."""
    tasks, place = [], ""
    try:
        records = json_records(data)
        if len(records) == 1 and isinstance(records[0][1], list):
            listed = records[0][1]
            records = [(f"item {number}", record) for number, record in enumerate(listed, 1)]
        for record in records:
            place, fields = record  # an error names the place that was reached
            tasks.append(_task(fields))
    except FormatError as error:
        advice = 'A task is like {"prompt": "...", "expect": "..."}, except in a .txt file.'
        cause = f"{place} {error.cause}" if place else error.cause
        raise FormatError(cause, advice=error.advice or advice) from None
    return tasks


def _task(fields: Any) -> Task:
    """Make a task of one JSON value, and raise `FormatError` if that is malformed."""
    if not isinstance(fields, dict) or ("prompt" in fields) == ("messages" in fields):
        raise FormatError("is not an object with either `prompt` or `messages`")
    for key in fields:
        if key != "expect" and key.lower().startswith("expect"):
            raise FormatError(f"has `{key}`, where `expect` is meant")
    return Task(_messages_of(fields), _expected_texts(fields.get("expect")))


def _messages_of(fields: dict[str, Any]) -> list[Message]:
    if "prompt" in fields:
        if not _is_text(fields["prompt"]):
            raise FormatError("has a `prompt` that is empty, or is not text")
        return [user(fields["prompt"])]
    messages = fields["messages"]
    if not (messages and isinstance(messages, list) and all(map(_has_role, messages))):
        raise FormatError("has `messages` that are not a list of objects with a `role`")
    return messages


def _has_role(message: object) -> bool:
    return isinstance(message, dict) and _is_text(message.get("role"))


def _expected_texts(expect: Any) -> tuple[str, ...]:
    """Return a task's `expect` as texts. It may be missing, one text or integer, or a list."""
    if expect is None:
        return ()
    items = expect if isinstance(expect, list) else [expect]
    texts = tuple(str(item) if type(item) is int else item for item in items)
    if not all(map(_is_text, texts)):
        raise FormatError("has an `expect` that is neither a text nor a list of texts")
    return texts


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
