"""Rows that set a template beside another: `--stock` and `--base`."""

from collections.abc import Mapping
from dataclasses import replace

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.marks import talk
from sharp_gguf.checks.rules import attachments, tool_schemas
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, assistant, chat, say, user
from sharp_gguf.runtimes.renderers import AsSent

_SAID = {"terse": False, "preserve_thinking": False}
_FOR_A_BASE = (
    COMMON
    | ODD
    | {
        "developer text": chat(say("developer", "Be kind."), user()),
        "two system texts": chat(say("system", "Be kind."), say("system", "Be brief."), user()),
        "two questions": chat(user(), user("Hello?")),
        "an image": chat(user([{"type": "image"}])),
        "a mention of the closing tag": chat(
            user(), assistant("a</think>b", reasoning_content="c"), user()
        ),
        "an image in a result": attachments.in_a_result("image"),
        "two rounds with text": talk("user, call with text, result, call with text, result"),
        **{f"a schema with {one.name}": one.chat for one in tool_schemas.PROBES},
        "thinking on": chat(user(), enable_thinking=True),
        "thinking off": chat(user(), enable_thinking=False),
    }
)


def no_drift(subject: Subject, stock: Subject, chats: Mapping[str, Chat]) -> Finding:
    title = f"no drift from the other template in {len(chats)} conversations"
    mismatches = _differences(subject, stock, chats)
    advice = "If the other template is the right one, embed it with `patch --template`."
    return Finding("no-drift", title, mismatches, "error", advice if mismatches else None)


def against_base(
    subject: Subject,
    base: Subject,
    chats: Mapping[str, Chat] | None,
    source: str,
    tokens: tuple[Mismatch, ...],
) -> Finding:
    """`source` names the base in a command. `tokens` are the settings in which the two differ."""
    mismatches = tokens + _differences(subject, base, _FOR_A_BASE if chats is None else chats)
    advice = f"To take the base model's template, patch with --template {source}"
    title = "renders, starts and stops as the base model does"
    return Finding("base", title, mismatches, "warning", advice if mismatches else None)


def _differences(
    subject: Subject, other: Subject, chats: Mapping[str, Chat]
) -> tuple[Mismatch, ...]:
    """Both get one model's special tokens, so that only the templates are compared."""
    said = {
        name: subject.fit(replace(one, kwargs=_SAID | dict(one.kwargs)))
        for name, one in chats.items()
    }
    theirs = AsSent(other.program, other.tool_program, {**other.supplied, **subject.supplied})
    return compare(
        (name, one, theirs.render(one), subject.render(one)) for name, one in said.items()
    )
