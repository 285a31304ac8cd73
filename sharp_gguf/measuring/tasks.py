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
    messages: Sequence[Message]
    expect: tuple[str, ...] = ()

    def is_met_by(self, content: str) -> bool | None:
        """None if the task expects nothing."""
        if not self.expect:
            return None
        answer = without_reasoning(content).casefold()
        return all(re.search(_as_whole_words(text.casefold()), answer) for text in self.expect)


def without_reasoning(content: str) -> str:
    """For a server that leaves reasoning in the content, with or without its opening tag."""
    before, closed, after = content.partition("</think>")
    return after if closed else before.partition("<think>")[0]


def _as_whole_words(text: str) -> str:
    """`4` is not in `14`, `0.4` or `4.5`, but it is in `4.` and `4.0`."""
    pattern = r"\s+".join(map(re.escape, words := text.split()))
    first, last = words[0][0], words[-1][-1]
    if first.isalnum() and first < _SPACELESS_FROM:
        pattern = r"(?<![^\W_])" + (r"(?<!\d\.)" if first.isdigit() else "") + pattern
    if last.isalnum() and last < _SPACELESS_FROM:
        pattern += r"(?![^\W_])" + (r"(?!\.0*[1-9]|,\d{3})" if last.isdigit() else "")
    return pattern


def read_tasks(path: Path) -> list[Task]:
    """JSON Lines, a JSON array or, in a `.txt` file, one prompt a line."""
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
    tasks, place = [], ""
    try:
        records = json_records(data)
        if len(records) == 1 and isinstance(listed := records[0][1], list):
            records = [(f"item {number} ", record) for number, record in enumerate(listed, 1)]
        for place, fields in records:  # noqa: B007
            tasks.append(_task(fields))
    except FormatError as error:
        advice = 'A task is like {"prompt": "...", "expect": "..."}, except in a .txt file.'
        raise FormatError(place + error.cause, advice=error.advice or advice) from None
    return tasks


def _task(fields: Any) -> Task:
    if not isinstance(fields, dict) or ("prompt" in fields) == ("messages" in fields):
        raise FormatError("is not an object with either `prompt` or `messages`")
    if misspelt := [key for key in fields if key != "expect" and key.lower().startswith("expect")]:
        raise FormatError(f"has `{misspelt[0]}`, where `expect` is meant")
    if "prompt" in fields and not _is_text(fields["prompt"]):
        raise FormatError("has a `prompt` that is empty, or is not text")
    messages = [user(fields["prompt"])] if "prompt" in fields else fields["messages"]
    has_roles = isinstance(messages, list) and all(
        isinstance(message, dict) and _is_text(message.get("role")) for message in messages
    )
    if not (messages and has_roles):
        raise FormatError("has `messages` that are not a list of objects with a `role`")
    expect = fields.get("expect")
    texts = [] if expect is None else expect if isinstance(expect, list) else [expect]
    texts = [str(text) if type(text) is int else text for text in texts]
    if not all(map(_is_text, texts)):
        raise FormatError("has an `expect` that is neither a text nor a list of texts")
    return Task(messages, tuple(texts))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
