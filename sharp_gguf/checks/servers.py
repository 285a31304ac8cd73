"""This module checks that a running server holds a model's template, and renders it as we do."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.rule import FamilyRules
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat, user
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes.known import runnable
from sharp_gguf.servers.endpoint import RejectedError
from sharp_gguf.servers.llama_server import LlamaServer, is_served_as

HOLDS = "server-template"
"""The id of the finding about which template a server has."""
RENDERS = "server-rendering"
"""The id of the finding about the prompts that it makes."""
RESTART = "Restart the server with this model, and without --chat-template or --chat-template-file."
_HOLDS_TITLE = "the server holds this template"
_FOR_ANY_FAMILY = (
    "one question",
    "system text",
    "past reasoning",
    "other scripts",
    "later system text",
    "tools",
    "tools and system text",
    "a call with text",
    "a tool loop",
)
# llama.cpp always supplies the last two, with values that depend on its build and its options.
_STATED_KWARGS = {"terse": False, "enable_thinking": True, "preserve_thinking": False}
_TIME_OF_DAY = re.compile(r"\b\d\d:\d\d(:\d\d)?\b")


def ask_server(
    server: LlamaServer,
    templates: Sequence[ChatTemplate],
    file_name: str,
    family: FamilyRules | None,
) -> list[Finding]:
    """Find out whether a server has one of these templates, and makes the prompts that it should.

    `templates` are the model's own, and the one from our template file if there is that.
    """
    wanted = _describe(templates[0].program.text)
    try:
        props = server.props(file_name)
    except RejectedError as error:
        return [_cannot_load(wanted, error.cause)]
    served = props["chat_template"]
    matching = [template for template in templates if is_the_same(template.program.text, served)]
    holding = Finding(HOLDS, _HOLDS_TITLE, spoils_requests=False)
    if matching:
        template = matching[0]
        advice = "llama.cpp's engine rejects or misreads part of the template: see `engines`."
    else:
        template, advice = templates[0], RESTART
        other = Mismatch("/props", wanted, _describe(served), "the server holds another template")
        holding = replace(holding, mismatches=(other,), advice=advice)
    rendering = _compare_prompts(server, template, server_chats(family), props)
    return [holding, rendering if rendering.passed else replace(rendering, advice=advice)]


def _cannot_load(wanted: str, cause: str) -> Finding:
    """Return the finding for a router that fails to load the model."""
    return Finding(
        HOLDS,
        _HOLDS_TITLE,
        (Mismatch("/props", wanted, cause, "the server cannot load the model", stands_alone=True),),
        advice="Its log names the cause.",
        breaks_chat_in=(runnable().name,),
    )


def stale_server(model: str) -> Finding:
    """Return the finding for a server that was started before its model was changed."""
    problem = f"{model} has changed, and the server has not loaded that"
    return Finding(
        HOLDS,
        _HOLDS_TITLE,
        (Mismatch("/props", "the changed model", problem, problem, stands_alone=True),),
        severity="warning",
        advice=RESTART,
        spoils_requests=False,
    )


def server_chats(family: FamilyRules | None) -> dict[str, Chat]:
    """Return by name the conversations that llama.cpp takes, each ending as a real request does."""
    if family is None:
        named = {name: COMMON[name] for name in _FOR_ANY_FAMILY}
    else:
        named = {**COMMON, "null content": ODD["null content"], **family.probes}
    chats = {}
    for name, chat in named.items():
        if not runnable().reaches_the_template(chat):
            continue
        messages = list(chat.messages)
        if messages[-1]["role"] == "assistant":  # it would be taken as the start of the reply
            messages.append(user())
        kwargs = {**_STATED_KWARGS, **chat.kwargs}
        for key in ("bos_token", "add_generation_prompt"):
            kwargs.pop(key, None)
        chats[name] = Chat(messages, chat.tools, kwargs)
    return chats


def _compare_prompts(
    server: LlamaServer, template: ChatTemplate, chats: Mapping[str, Chat], props: Mapping[str, Any]
) -> Finding:
    """Set the server's prompt for each conversation beside the nearest that the template gives."""
    tokens = {key: str(props.get(key) or "") for key in llama_requests.SPECIAL_TOKENS}
    capabilities = props.get("chat_template_caps")
    probes = []
    for name, chat in chats.items():
        expected, actual = prompts_to_compare(
            template, [chat], server.prompt(chat), tokens, capabilities
        )
        probes.append((name, chat, expected, actual))
    return Finding(
        RENDERS,
        f"the server renders {len(chats)} conversations alike",
        compare(probes),
        symptom="the server makes other prompts than this template gives",
    )


def prompts_to_compare(
    template: ChatTemplate,
    chats: Sequence[Chat],
    actual: Outcome,
    tokens: Mapping[str, str],
    capabilities: object,
) -> tuple[Outcome, Outcome]:
    """Return the prompt to expect of a server, and the one that it made, ready to be compared.

    Builds differ in what they rewrite. So of all that a server may make of these chats, the one
    that it did make is expected, or else the first. Neither keeps its BOS token or time of day.
    """
    actual = _comparable(actual, tokens)
    candidates = [
        _comparable(outcome, tokens)
        for chat in chats
        for outcome in _possible_prompts(template, chat, tokens, capabilities)
    ]
    same = [outcome for outcome in candidates if outcome.text == actual.text]
    return (same or candidates)[0], actual


def _possible_prompts(
    template: ChatTemplate, chat: Chat, tokens: Mapping[str, str], capabilities: object
) -> Iterator[Outcome]:
    """Yield what any build may make of a conversation, in Jinja2 and in llama.cpp's engine."""
    now, program = datetime.now(), template.program_for(chat)
    dates = llama_requests.dates(now)
    for traits in llama_requests.possible_traits(program.text, capabilities):
        rewritten = llama_requests.as_handed_over(chat, traits)
        for context in (rewritten.context(**tokens, **dates), rewritten.context(**tokens)):
            variables = {key: value for key, value in context.items() if value is not None}
            yield program.render(variables, now.isoformat())
            prompt = program.render(variables, now.isoformat(), engine=runnable().engine).text
            if prompt:  # an error in that engine alone is still a finding
                yield Outcome(llama_requests.with_model_turn_opened(prompt, chat, traits), None)


def _comparable(outcome: Outcome, tokens: Mapping[str, str]) -> Outcome:
    """Take the BOS token and any time of day out of a prompt, since servers differ in those."""
    if outcome.text is None:
        return outcome
    text = outcome.text.removeprefix(tokens["bos_token"])
    return replace(outcome, text=_TIME_OF_DAY.sub("(the time)", text))


def is_the_same(held: str, served: str) -> bool:
    """Tell whether a server that reports the `served` template was given the `held` one."""
    return is_served_as(_as_lexed(held), _as_lexed(served))


def _as_lexed(template: str) -> bytes:
    """Take the padding off, and normalise the line ends as llama.cpp does before it reports."""
    return unpad(template.encode(errors="replace")).replace(b"\r\n", b"\n").rstrip(b"\n")


def _describe(template: str) -> str:
    """Name a template by its size and hash, so that a user can tell two apart."""
    lexed = _as_lexed(template)
    return f"a template of {len(lexed)} bytes, SHA-256 {hashlib.sha256(lexed).hexdigest()}"
