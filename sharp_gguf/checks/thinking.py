"""How a template's thinking is switched, found by rendering."""

import json
import re
from typing import Any

from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat

_ABOUT_THINKING = re.compile(r"(?i)think|thought|reason|effort")
_NEGATIVE = re.compile(r"(?i)(?<![a-z])(no|disable|skip)")
_WORDS = {
    "off": ("none", "no_think", "off", "disabled", "chat"),
    "on": ("enabled", "on", "thinking", "think", "high"),
}
_LEVELS = ("low", "medium", "high")


def thinking_switches(template: ChatTemplate) -> dict[str, dict[str, Any]]:
    """For each of off, on, low, medium and high that the template has: the kwargs that give it."""
    trial, source = template.trial(), template.program.text
    names = list(filter(_ABOUT_THINKING.search, template.switches))

    def prompt(**kwargs: Any) -> str:
        return trial.prompt(Chat(ASKED.messages, None, kwargs))

    def is_known(word: str) -> bool:
        return f'"{word}"' in source or f"'{word}'" in source

    found: dict[str, dict[str, Any]] = {}
    for name in names:
        pairs: list[tuple[Any, Any]] = [(0, -1)] if "budget" in name else []
        pairs += [] if "True" in prompt(**{name: True}) else [(False, True)]
        pairs = [pair[::-1] for pair in pairs] if _NEGATIVE.search(name) else pairs
        offs, ons = (list(filter(is_known, _WORDS[side])) for side in ("off", "on"))
        for off, on in [*pairs, *((off, on) for off in offs for on in ons)]:
            prompts = {prompt(**{name: value}) for value in (off, on)}
            if not found and len(prompts) == 2 and all(prompts):
                found = {"off": {name: off}, "on": {name: on}}
    for name in names:
        on = {key: value for key, value in found.get("on", {}).items() if key != name}
        prompts_by = {word: prompt(**on, **{name: word}) for word in (*_LEVELS, "Kwarg-one")}
        is_printed = "Kwarg-one" in prompts_by["Kwarg-one"]
        if len(set(filter(None, prompts_by.values()))) > 1:
            had = (level for level in _LEVELS if is_printed or is_known(level))
            found = {level: {**on, name: level} for level in had if prompts_by[level]} | found
    return {level: found[level] for level in (*_WORDS, *_LEVELS) if level in found}


def how_it_thinks(template: ChatTemplate) -> str:
    if not (switches := thinking_switches(template)):
        return "the template has no switch for thinking"
    ways = "; ".join(f"{level}: {json.dumps(kwargs)}" for level, kwargs in switches.items())
    return f"thinking is switched in `chat_template_kwargs`, or pinned by --thinking ({ways})"
