"""Findings that set a template beside another: `--stock` and `--base`."""

from collections.abc import Mapping
from dataclasses import replace

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.requests import failure_of
from sharp_gguf.checks.rules import attachments, tool_schemas
from sharp_gguf.checks.shrinking import marked
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat, assistant, chat, say, user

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
        "two rounds with text": marked_chat("user, call with text, result, call with text, result"),
        **{f"a schema with {probe.name}": probe.chat for probe in tool_schemas.PROBES},
        "thinking on": chat(user(), enable_thinking=True),
        "thinking off": chat(user(), enable_thinking=False),
    }
)


def no_drift(template: ChatTemplate, stock: ChatTemplate, chats: Mapping[str, Chat]) -> Finding:
    title = f"no drift from the other template in {len(chats)} conversations"
    mismatches = differences(template, stock, chats, if_rendered=True)
    advice = "If the other template is the right one, embed it with `patch --template`."
    return Finding(
        "no-drift",
        title,
        mismatches,
        advice=advice if mismatches else None,
        spoils_requests=False,
        symptom="some chats get another prompt than from the other template",
    )


def against_base(
    template: ChatTemplate,
    base: ChatTemplate,
    chats: Mapping[str, Chat] | None,
    source: str,
    tokens: tuple[Mismatch, ...],
) -> Finding:
    """`source` names the base in a command. `tokens` are the settings in which the two differ."""
    mismatches = tokens + differences(template, base, _FOR_A_BASE if chats is None else chats)
    advice = f"To take the base model's template, patch with --template {source}"
    title = "renders, starts and stops as the base model does"
    return Finding(
        "base",
        title,
        mismatches,
        severity="warning",
        advice=advice if mismatches else None,
        spoils_requests=False,
        symptom="it does not render, start or stop as its base model does",
    )


def differences(
    template: ChatTemplate,
    other: ChatTemplate,
    chats: Mapping[str, Chat],
    if_rendered: bool = False,
) -> tuple[Mismatch, ...]:
    """Both get one model's special tokens, so that only the templates are compared.

    With `if_rendered`, a conversation that `other` does not render whole may come out otherwise.
    """
    ours = template.trial()
    theirs = other.with_texts(*other.texts, **template.supplied).trial()
    said = {
        name: ours.fit(replace(value, kwargs=_SAID | dict(value.kwargs)))
        for name, value in chats.items()
    }
    found = ((name, sent, theirs.render(sent), ours.render(sent)) for name, sent in said.items())
    return compare(
        (name, sent, old, new)
        for name, sent, old, new in found
        if not (if_rendered and old.text != new.text and failure_of(theirs, marked(sent)))
    )
