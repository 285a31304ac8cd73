"""`inline-reasoning`: many clients send an answer back with its think block still in the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import marked_chat, marks_in
from sharp_gguf.checks.rule import Probe, Rule, need_history, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in, replayed_fields
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.mends import Mend

_TWO_BLOCKS = re.compile(r"</?think>\s*<think>")
_PLACES = {"a past answer": "user, answer, user", "a running loop": "user, call, result"}
_MUST_KEEP = (
    "user, answer",
    "user, answer, user, answer, user",
    "user, call with text, result, call, result",
    "user, call with text, result, answer, user, call, result, answer",
)
"""Conversations in which a mend must lose nothing, with each of the template's switches."""


def second_block(chat: Chat, prompt: str) -> PromptFault | None:
    """Find a think block that the template has put before the one that an answer brings."""
    if not _TWO_BLOCKS.search(prompt) or not any(map(_starts_with_a_block, chat.messages)):
        return None
    if _TWO_BLOCKS.search(json.dumps(chat.messages).replace("\\n", " ")):  # they were sent so
        return None
    return PromptFault("a turn gets a second think block")


def _starts_with_a_block(message: Message) -> bool:
    content = message.get("content")
    for part in content[:1] if isinstance(content, list) else ():
        content = part.get("text") if isinstance(part, dict) else part
    is_an_answer = message["role"] == "assistant" and isinstance(content, str)
    return is_an_answer and str(content).lstrip().startswith("<think>")


def _with_blocks(turns: str) -> Chat:
    chat = marked_chat(turns)
    messages = []
    for number, message in enumerate(chat.messages):
        block = (
            f"<think>\nThought-{number}x\n</think>\n\n" if message["role"] == "assistant" else ""
        )
        messages.append(message | {"content": block + message["content"]})
    return replace(chat, messages=messages)


def _problem_in(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Reasoning may be dropped on purpose, so only the text behind it must be there."""
    answers = [
        message | {"content": message["content"].rpartition("</think>")[2].lstrip()}
        for message in chat.messages
    ]
    return second_block(chat, prompt) or lost_in(trial, replace(chat, messages=answers), prompt)


def _judge(trial: Trial) -> Iterator[Probe]:
    need_history(trial)
    for place, turns in _PLACES.items():
        if "call" in turns and not reads_tools(trial):
            continue
        chat = _with_blocks(turns)
        has_two = second_block(chat, trial.prompt(chat))
        ways = list(_harmless_mends(trial)) if has_two else []
        # To many templates the block is only text, and text beside a call has a rule of its own.
        with_text = marked_chat(turns.replace("call", "call with text"))
        yield Probe(place, chat, ways, [with_text], _problem_in)


def _harmless_mends(trial: Trial) -> Iterator[Mend]:
    """Yield those that cost no text. A template may drop a field where it prints a content."""
    template = trial.template
    if "preserve_thinking" not in template.program.reads:  # the pass would add that kwarg
        return
    settings = [{}, *({name: value} for name in template.switches for value in (True, False))]
    chats = [
        replace(_with_blocks(turns), kwargs=kwargs) for turns in _MUST_KEEP for kwargs in settings
    ]
    unmended = template.trial(trial.runtime)
    unmended.expect(chats)
    for field in replayed_fields(trial.bare)[:1]:
        for reach in ("any", "running"):
            mend = mends.UNFOLD(field, reach)
            mended = template.trial(trial.runtime, [mend])
            mended.expect(chats)
            if all(_marks(unmended, chat) <= _marks(mended, chat) for chat in chats):
                yield mend
                break


def _marks(trial: Trial, chat: Chat) -> set[str]:
    return set(marks_in(trial.prompt(chat)))


RULE = Rule(
    id="inline-reasoning",
    title="gives one think block to an answer that brings its own",
    symptom="a think block inside the text of {probe} {fails}",
    severity="warning",
    fails_if="an assistant's text that starts with `<think>` raises, loses its answer, or gets a "
    "second think block. It is mended only where the reasoning then stays in the prompt.",
    advice="Send reasoning in `reasoning_content`, and not in the text.",
    judge=_judge,
    mends=[mends.UNFOLD],
)
