"""An overlay's statements: the passes of its mends, put together by Jinja2 itself."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sharp_gguf.jinja import bundled, mends, parts
from sharp_gguf.jinja.literals import literal
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.jinja.sandbox import Step

_SHARED = ("edit", "join", "parts", "schema")
_IN_LLAMA_CPP = "(documents is undefined and (datetime is defined or not sharp.works))"
"""By the variables that it gives a template. transformers always defines `documents`."""
_SLOTS, _SLOTS_FOR_SCHEMAS = (6, 24), (3, 6, 24, 96)
"""The sizes of the mappings that can be built: a small one is much quicker than a large one."""


class Terseness(NamedTuple):
    """Its pass says what `leads` and `varies_with` do."""

    prompt: str
    on: bool = True
    leads: Sequence[str | None] = ("", "", "")
    varies_with: Sequence[str] = ()


class Overlay(NamedTuple):
    mends: Collection[Mend] = ()
    llama_mends: Collection[Mend] = ()
    """What llama.cpp gets in their place: it hands a template other requests, in another engine."""
    terseness: Terseness | None = None
    system: str | None = None

    def statements(self, hidden: Sequence[str]) -> str:
        """One line, in which none of the texts in `hidden` appears."""
        usual, llama = _arguments(self.mends), _arguments(self.llama_mends)
        texts, given = "", {}
        for name in {*usual, *llama}:
            left, right = (literal(arguments.get(name, [])) for arguments in (llama, usual))
            given[name] = left if left == right else f"({left} if {_IN_LLAMA_CPP} else {right})"
        if self.system is not None:
            texts += f"{{% set sharp_system = {literal(self.system, hidden)} %}}"
            given[mends.DEFAULT.name] = '{"text": sharp_system}'
        if terse := self.terseness:
            texts += f"{{% set sharp_prompt = {literal(terse.prompt, hidden)} %}}"
            varies = " or ".join(f"{kwarg} is defined" for kwarg in terse.varies_with)
            differs = terse.leads[0] != terse.leads[1] and "tools" not in hidden
            given[mends.TERSE.name] = (
                f'{{"text": sharp_prompt, "default": {literal(terse.on)}, '
                f'"leads": {literal(terse.leads, hidden)}, "varies": {varies or "false"}, '
                f'"listed": {"tools" if differs else "false"} }}'
            )
        kinds = _in_order(given)
        passes = (
            _assembled("one_pass", kind.name, given[kind.name], kind.in_trials) for kind in kinds
        )
        return bundled.compact("".join([texts, _opening(kinds), *passes, _closing(kinds)]), hidden)


@lru_cache(maxsize=256)
def steps_for(chosen: frozenset[Mend]) -> list[Step]:
    """The same passes one by one, so that a trial of other mends compiles nothing again."""
    given = _arguments(chosen)
    return [(_alone(kind), tuple(given[kind.name])) for kind in _in_order(given)]


def names_tools(mend: Mend) -> bool:
    return "tools" in bundled.source(f"overlay/{mend.name}.jinja")


@cache
def _alone(kind: Mend) -> tuple[str, ...]:
    opening = _opening([mends.LATE, mends.FLATTEN, kind])  # the same one for most passes
    return opening, _assembled("one_pass", kind.name, "given", kind.in_trials), _closing([kind])


def _arguments(chosen: Collection[Mend]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for mend in sorted(chosen, key=lambda mend: mend.argument):
        given.setdefault(mend.name, []).append(mend.argument)
    return given


def _in_order(given: Mapping[str, object]) -> list[Mend]:
    if unknown := given.keys() - {kind.name for kind in mends.ORDER}:
        raise ValueError(f"no such mend: {', '.join(sorted(unknown))}")
    return [kind for kind in mends.ORDER if kind.name in given]


def _opening(kinds: Sequence[Mend]) -> str:
    needs = tuple(sorted({name for kind in kinds for name in kind.needs}, key=_SHARED.index))
    is_large = any(kind.sets == "tools" and kind.needs for kind in kinds)
    return _assembled("opening", needs, _SLOTS_FOR_SCHEMAS if is_large else _SLOTS)


def _closing(kinds: Sequence[Mend]) -> str:
    return _assembled("closing", tuple(sorted({kind.sets for kind in kinds if kind.sets})))


@cache
def _assembled(macro: str, *arguments: object) -> str:
    return str(getattr(_frame(), macro)(*arguments))


@cache
def _frame() -> Any:
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),
        loader=FunctionLoader(lambda name: bundled.source(name)),
        undefined=StrictUndefined,
    )
    environment.filters["literal"] = literal
    given = {"parts": parts, "names_set_in": _names_set_in}
    return environment.get_template("overlay.jinja", globals=given).module


def _names_set_in(name: str) -> list[str]:
    return sorted(set(re.findall(r"set (\w+) [=-]", bundled.source(f"overlay/{name}.jinja"))))
