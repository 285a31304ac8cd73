"""This module makes the findings that compare two templates, for `--stock` and `--base`."""

from collections.abc import Mapping
from dataclasses import replace

from sharp_gguf.checks.anonymising import marked
from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.requests import rendering_fault
from sharp_gguf.checks.rules import attachments, tool_schemas
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat, assistant, chat, say, user

_NEUTRAL_KWARGS = {"terse": False, "preserve_thinking": False}
"""These switch off what our own templates add on purpose, which is no difference to report."""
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
    """Judge whether a template renders `chats` as `stock` does, wherever that renders them well."""
    title = f"renders {len(chats)} conversations as the --stock template does"
    mismatches = differences(template, stock, chats, allows_cures=True)
    advice = "If the --stock template is the right one, change this one where the prompts differ."
    return Finding(
        "no-drift",
        title,
        mismatches,
        advice=advice if mismatches else None,
        spoils_requests=False,
        symptom="some chats get another prompt than from the --stock template",
    )


def against_base(
    template: ChatTemplate,
    base: ChatTemplate,
    chats: Mapping[str, Chat] | None,
    source: str,
    token_mismatches: tuple[Mismatch, ...],
) -> Finding:
    """Judge whether a model renders, starts and stops as its base model does.

    `source` names the base in a command. `token_mismatches` has an entry for each token setting,
    such as BOS, in which the two models differ.
    """
    if chats is None:
        chats = _FOR_A_BASE
    mismatches = token_mismatches + differences(template, base, chats)
    advice = f"To take the base model's template, patch with --template {source}"
    title = "renders, starts and stops as the base model does"
    return Finding(
        "base",
        title,
        mismatches,
        severity="warning",
        advice=advice if mismatches else None,
        spoils_requests=False,
        symptom="the prompts, or the start or stop tokens, differ from the base model's",
    )


def differences(
    template: ChatTemplate,
    reference: ChatTemplate,
    chats: Mapping[str, Chat],
    *,
    allows_cures: bool = False,
) -> tuple[Mismatch, ...]:
    """Return a mismatch for each conversation that the two templates render differently.

    Both get one model's special tokens, so that only the templates are compared. With
    `allows_cures`, a conversation that `reference` gets wrong may come out differently.
    """
    trial = template.trial()
    # The reference keeps its own Jinja, and is given the other's special tokens as kwargs.
    reference_with_same_tokens = reference.with_texts(*reference.texts, **template.supplied)
    reference_trial = reference_with_same_tokens.trial()
    probes = []
    for name, conversation in chats.items():
        kwargs = {**_NEUTRAL_KWARGS, **conversation.kwargs}
        # Add what `template` needs in order to render at all. Both get this same request.
        sent = trial.fit(replace(conversation, kwargs=kwargs))
        expected = reference_trial.render(sent)
        actual = trial.render(sent)
        differs = expected.text != actual.text
        if allows_cures and differs:
            # With a unique word in place of each text, one that is lost or moved can be seen.
            traceable = marked(sent)
            if rendering_fault(reference_trial, traceable):
                continue
        probes.append((name, sent, expected, actual))
    return compare(probes)
