"""This module finds out by rendering how a template's thinking is switched."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat

_ABOUT_THINKING = re.compile(r"(?i)think|thought|reason|effort")
_NEGATIVE = re.compile(r"(?i)(?<![a-z])(no|disable|skip)")
_OFF_WORDS = ("none", "no_think", "off", "disabled", "chat")
_ON_WORDS = ("enabled", "on", "thinking", "think", "high")
_EFFORTS = ("low", "medium", "high")
_ONE_EFFORT = re.compile(r"(low|medium|high)_effort")
"""Such a flag asks for one effort. The model thinks whether it is true or false."""
_OPEN_BLOCK = re.compile(r"(?i)[<\[][^/<>\[\]]*think[^<>\[\]]*[>\]]\s*\Z")
_ANY_WORD = "Kwarg-one"


class ThinkingSwitches(NamedTuple):
    """This holds all that is known of how one template's thinking is switched."""

    levels: Mapping[str, Mapping[str, Any]]
    """These kwargs give each of the levels off, on, low, medium and high that the template has."""
    ways_off: Mapping[str, Any]
    """Each of these kwargs turns thinking off by itself, when it has this value."""
    is_off_unasked: bool
    """Thinking is off in a request that says nothing about it."""
    opens_a_block: bool
    """The prompt opens the reasoning when thinking is on, so that the reply does not."""

    @property
    def keys(self) -> set[str]:
        """The kwargs with these names take part in switching thinking."""
        return {*self.ways_off, *(key for kwargs in self.levels.values() for key in kwargs)}


def find_switches(template: ChatTemplate) -> ThinkingSwitches:
    """Try each kwarg whose name speaks of thinking, and keep those that change the prompt."""
    names = list(filter(_ABOUT_THINKING.search, template.switches))
    toggles: dict[str, tuple[Any, Any]] = {}
    for name in names:
        for off, on in _pairs_to_try(template, name):
            prompts = {_prompt(template, {name: off}), _prompt(template, {name: on})}
            if len(prompts) == 2 and all(prompts):
                toggles.setdefault(name, (off, on))
    levels: dict[str, Mapping[str, Any]] = {}
    if toggles:
        name, (off, on) = next(iter(toggles.items()))
        levels = {"off": {name: off}, "on": {name: on}}
    for name in names:
        levels = dict(_efforts(template, name, levels.get("on", {}))) | levels
    prompts_by = {level: _prompt(template, kwargs) for level, kwargs in levels.items()}
    return ThinkingSwitches(
        levels={level: levels[level] for level in ("off", "on", *_EFFORTS) if level in levels},
        ways_off={name: off for name, (off, _) in toggles.items()},
        is_off_unasked=prompts_by.get("off") == _prompt(template, {}),
        opens_a_block=bool(_OPEN_BLOCK.search(prompts_by.get("on", ""))),
    )


def thinking_switches(template: ChatTemplate) -> Mapping[str, Mapping[str, Any]]:
    """Return the kwargs for each level of thinking that a request can choose."""
    return find_switches(template).levels


def how_it_thinks(template: ChatTemplate) -> str:
    """Say in one sentence how a request switches thinking, or what has pinned it."""
    baked, _ = unbake(template.program.text)
    switches = find_switches(template.vendors())
    if not switches.levels:
        return "the template has no switch for thinking"
    pins = {key: value for key, value in baked.pins.items() if key in switches.keys}
    if pins:
        level = f" to {baked.thinking.level}" if baked.thinking else ""
        gives_way = baked.thinking and baked.thinking.unless
        exception = ", unless a request turns it off" if gives_way else ""
        return (
            f"thinking is pinned{level} by {json.dumps(pins)}{exception}; "
            "--thinking auto takes that back"
        )
    ways = "; ".join(f"{level}: {json.dumps(kwargs)}" for level, kwargs in switches.levels.items())
    return f"thinking is switched in `chat_template_kwargs`, or pinned by --thinking ({ways})"


def _prompt(template: ChatTemplate, kwargs: Mapping[str, Any]) -> str:
    """Render a single question with these kwargs. An error gives an empty string."""
    return template.trial().prompt(Chat(ASKED.messages, None, dict(kwargs)))


def _is_quoted(template: ChatTemplate, word: str) -> bool:
    return f'"{word}"' in template.program.text or f"'{word}'" in template.program.text


def _pairs_to_try(template: ChatTemplate, name: str) -> Iterator[tuple[Any, Any]]:
    """Yield the values that may mean off and on to this kwarg, the likeliest first."""
    if _ONE_EFFORT.fullmatch(name):
        return
    pairs: list[tuple[Any, Any]] = []
    if "budget" in name:
        pairs.append((0, -1))
    is_printed = "True" in _prompt(template, {name: True})
    if not is_printed:
        pairs.append((False, True))
    for off, on in pairs:
        yield (on, off) if _NEGATIVE.search(name) else (off, on)
    for off in _OFF_WORDS:
        for on in _ON_WORDS:
            if _is_quoted(template, off) and _is_quoted(template, on):
                yield off, on


def _efforts(
    template: ChatTemplate, name: str, on: Mapping[str, Any]
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each effort that this kwarg gives, with all the kwargs that it takes."""
    flag = _ONE_EFFORT.fullmatch(name)
    if flag:
        if _prompt(template, {**on, name: True}) not in ("", _prompt(template, on)):
            yield flag[1], {**on, name: True}
        return
    prompts = {word: _prompt(template, {**on, name: word}) for word in (*_EFFORTS, _ANY_WORD)}
    if len(set(filter(None, prompts.values()))) < 2:
        return
    is_printed = _ANY_WORD in prompts[_ANY_WORD]
    for effort in _EFFORTS:
        if prompts[effort] and (is_printed or _is_quoted(template, effort)):
            yield effort, {**on, name: effort}
