"""`inline-reasoning`: many clients send an answer back with its think block still in the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import marked_chat, marks_in
from sharp_gguf.checks.rule import Probe, Rule, need_history, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault, replayed_fields
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.mends import Mend

_TWO_BLOCKS = re.compile(r"</?think>\s*<think>")
_PLACES = {"an earlier answer": "user, answer, user", "a tool call": "user, call, result"}
_MUST_KEEP = (
    "user, answer",
    "user, answer, user, answer, user",
    "user, call with text, result, call, result",
    "user, call with text, result, answer, user, call, result, answer",
)
"""A mend must lose nothing in these conversations, with each of the template's switches."""


def second_block(chat: Chat, prompt: str) -> PromptFault | None:
    """Find a think block that the template has put before the one that an answer brings."""
    if not _TWO_BLOCKS.search(prompt) or not any(map(_starts_with_a_block, chat.messages)):
        return None
    if _TWO_BLOCKS.search(json.dumps(chat.messages).replace("\\n", " ")):  # they were sent so
        return None
    return PromptFault("a turn gets a second think block")


def _starts_with_a_block(message: Message) -> bool:
    text = message.get("content")
    if isinstance(text, list) and text:
        first_part = text[0]
        text = first_part.get("text") if isinstance(first_part, dict) else first_part
    if message["role"] != "assistant" or not isinstance(text, str):
        return False
    return text.lstrip().startswith("<think>")


def _with_blocks(turns: str) -> Chat:
    """Return a conversation of marks in which each text of the assistant's has a think block."""
    chat = marked_chat(turns)
    messages = list(chat.messages)
    for index, message in enumerate(chat.messages):
        if message["role"] == "assistant":
            block = f"<think>\nThought-{index}x\n</think>\n\n"
            messages[index] = message | {"content": block + message["content"]}
    return replace(chat, messages=messages)


def _doubled_or_lost(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find a second think block, or a lost answer. Reasoning may be dropped on purpose."""
    answers = [
        message | {"content": message["content"].rpartition("</think>")[2].lstrip()}
        for message in chat.messages
    ]
    return second_block(chat, prompt) or first_prompt_fault(
        trial, replace(chat, messages=answers), prompt
    )


def _judge(trial: Trial) -> Iterator[Probe]:
    need_history(trial)
    for place, turns in _PLACES.items():
        if "call" in turns and not reads_tools(trial):
            continue
        chat = _with_blocks(turns)
        ways = []
        if second_block(chat, trial.prompt(chat)):
            ways = _harmless_mends(trial)
        # To many templates the block is only text, and text beside a call has a rule of its own.
        with_text = marked_chat(turns.replace("call", "call with text"))
        yield Probe(place, chat, ways, rests_on=[with_text], fault_in=_doubled_or_lost)


def _harmless_mends(trial: Trial) -> list[Mend]:
    """Return the widest mend that moves the block into a field and costs no text, if any does.

    A template may drop a field of reasoning in a place where it would print the content.
    """
    template = trial.template
    if "preserve_thinking" not in template.program.reads:  # the pass would add that kwarg
        return []
    fields = replayed_fields(trial.bare)
    if not fields:
        return []
    settings: list[dict[str, bool]] = [{}]
    for name in template.switches:
        settings += [{name: True}, {name: False}]
    chats = [
        replace(_with_blocks(turns), kwargs=kwargs) for turns in _MUST_KEEP for kwargs in settings
    ]
    unmended = template.trial(trial.runtime)
    unmended.render_ahead(chats)
    for reach in ("any", "running"):
        mend = mends.UNFOLD(fields[0], reach)
        mended = template.trial(trial.runtime, [mend])
        mended.render_ahead(chats)
        if all(_marks(unmended, chat) <= _marks(mended, chat) for chat in chats):
            return [mend]
    return []


def _marks(trial: Trial, chat: Chat) -> set[str]:
    return set(marks_in(trial.prompt(chat)))


RULE = Rule(
    id="inline-reasoning",
    title="gives one think block to an answer that brings its own",
    symptom="{probe} with a think block in its text {fails}",
    severity="warning",
    fails_if="an assistant's text that starts with `<think>` gets an error, loses its answer, or "
    "gets a second think block. It is mended only where the reasoning then stays in the "
    "prompt.",
    advice="Make the template add a think block only if the text does not start with one. Or "
    "have the client send reasoning in `reasoning_content`.",
    judge=_judge,
    mends=[mends.UNFOLD],
)
