"""Building an overlay: the passes of its mends, put together by Jinja2 itself, and its label."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sharp_gguf.jinja import bundled, parts
from sharp_gguf.jinja.literals import literal
from sharp_gguf.jinja.sandbox import Step
from sharp_gguf.overlay import mends
from sharp_gguf.overlay import stored as overlay
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch

_SHARED = ("edit", "join", "parts", "schema")
_IN_LLAMA_CPP = "sharp.llama"
_SLOTS, _SLOTS_FOR_SCHEMAS = (6, 24), (3, 6, 24, 96)
"""The sizes of the mappings that can be built: a small one is much quicker than a large one."""


class Terseness(NamedTuple):
    """Its pass says what `leads` and `varies_with` do."""

    prompt: str
    on: bool = True
    leads: Sequence[str | None] = ("", "", "")
    varies_with: Sequence[str] = ()


class Overlay(NamedTuple):
    """All that an overlay is made from, besides the vendor's text."""

    mends: Collection[Mend] = ()
    llama_mends: Collection[Mend] = ()
    """What llama.cpp gets in their place: it hands a template other requests, in another engine."""
    terseness: Terseness | None = None
    system: str | None = None
    own_fields: Sequence[str] = ()
    """The fields of a message that only this vendor's template knows."""
    marks: Sequence[str] = ()
    """Texts for a runtime to find in the source, so that it picks the right parser."""
    cache: CacheSwitch | None = None
    mended: Sequence[str] = ()
    ignored: Sequence[str] = ()
    runtimes: Sequence[str] = ()
    readable: bool = False

    def put_on(self, base: str, searched: Sequence[str]) -> str:
        """It adds none of the `searched` texts that `base` lacks, but for its marks."""
        hidden = [word for word in searched if word not in " ".join([base, *self.marks])]
        label = json.dumps(self._label(base)).replace("#", "\\u0023")
        for word in filter(label.__contains__, hidden):  # JSON reads an escape as its letter
            escaped = re.sub(r"(?<=.)\w", lambda sign: f"\\u{ord(sign[0]):04x}", word, count=1)
            label = label.replace(word, escaped)
        beneath = self.cache.put_in(base) if self.cache else base
        statements = self.statements(hidden)
        return f"{{# sharp-gguf overlay {overlay.VERSION}: {label} #}}{statements}\n{beneath}"

    def statements(self, hidden: Sequence[str]) -> str:
        """None of the texts in `hidden` appears in them."""
        usual, llama = _arguments(self.mends), _arguments(self.llama_mends)
        values, given = {KEEPS: "false"}, {}
        for name in {*usual, *llama}:
            left, right = (literal(arguments.get(name, [])) for arguments in (llama, usual))
            given[name] = left if left == right else f"({left} if {_IN_LLAMA_CPP} else {right})"
        if mends.DEVELOPER.name in given:
            values["sharp_offered"] = "false" if "tools" in hidden else "tools"
        if self.cache:
            values[KEEPS] = "keep_cache is undefined or keep_cache"
            for key, value in self.cache.kwargs.items():
                values[key] = f"{literal(value)} if {KEEPS} and {key} is undefined else {key}"
        if self.system is not None:
            values["sharp_system"] = literal(self.system, hidden)
            given[mends.DEFAULT.name] = '{"text": sharp_system}'
        if terse := self.terseness:
            values["sharp_prompt"] = literal(terse.prompt, hidden)
            varies = " or ".join(f"{kwarg} is defined" for kwarg in terse.varies_with)
            differs = terse.leads[0] != terse.leads[1] and "tools" not in hidden
            given[mends.TERSE.name] = (
                f'{{"text": sharp_prompt, "default": {literal(terse.on)}, '
                f'"leads": {literal(terse.leads, hidden)}, "varies": {varies or "false"}, '
                f'"listed": {"tools" if differs else "false"} }}'
            )
        kinds, frame = _in_order(given), _frame()
        passes = []
        for kind in kinds:  # an engine that has no use for a pass is spared its test too
            is_shared = (kind.name in usual) == (kind.name in llama)
            only = "" if is_shared else f"{'' if kind.name in llama else 'not '}{_IN_LLAMA_CPP}"
            if kind is mends.TERSE and terse and not terse.on:
                only = "terse"
            passes.append((kind, frame.one_pass(kind, given[kind.name], only)))
        source = "".join(f"\n{{%- set {name} = {value} -%}}" for name, value in values.items())
        source += frame.state(self.own_fields)
        source += frame.whole(_helpers(kinds), passes, sorted({k.sets for k in kinds if k.sets}))
        form = bundled.laid_out if self.readable else bundled.compact
        return form(source, hidden) + overlay.LAST_STATEMENT

    def _label(self, base: str) -> dict[str, object]:
        terse = self.terseness
        optional = {
            "ignored": self.ignored,
            "runtimes": self.runtimes,
            "passes": sorted(map(str, self.mends)),
            "llama_passes": sorted(map(str, self.llama_mends)),
            "placing": terse and [terse.leads, terse.varies_with],
            "own_fields": self.own_fields,
            "marks": self.marks,
            "cache": self.cache,
            "readable": self.readable,
        }
        # Editors change the ends of lines, and of a file.
        plain = base.replace("\r\n", "\n").rstrip().encode(errors="replace")
        return {
            "mends": self.mended,
            "terse": terse and terse.on,
            "system": self.system is not None,
            "revision": overlay.REVISION,
            "base": hashlib.sha256(plain).hexdigest()[:16],
        } | {key: value for key, value in optional.items() if value}


def described_by(text: str) -> Overlay | None:
    """The overlay that the label of `text` says it is. None if no overlay has such a label."""
    if (label := overlay.take_off(text)[0]) is None:
        return None
    fields, (prompt, system) = label.fields, overlay.texts_in(text)
    try:
        usual, llama = (
            list(map(mends.named, fields.get(key, ()))) for key in ("passes", "llama_passes")
        )
        leads, varies_with = fields.get("placing", ((), ()))
        terseness = None
        if label.terse_default is not None:
            first, second, third = (None if lead is None else str(lead) for lead in leads)
            wording = prompt or bundled.TERSE_PROMPT
            terseness = Terseness(wording, label.terse_default, [first, second, third], varies_with)
        own_fields, marks = fields.get("own_fields", ()), fields.get("marks", ())
        names = [*varies_with, *own_fields, *(label.cache.kwargs if label.cache else ())]
        if not all(name.isidentifier() for name in names):
            return None
        return Overlay(
            *(usual, llama, terseness, system, own_fields, list(map(str, marks)), label.cache),
            *(label.mends, label.ignored, label.runtimes, bool(fields.get("readable"))),
        )
    except (AttributeError, TypeError, ValueError):
        return None


@lru_cache(maxsize=256)
def steps_for(chosen: frozenset[Mend]) -> tuple[Step, ...]:
    """The same passes one by one, so that a trial of other mends compiles nothing again."""
    given = _arguments(chosen)
    return tuple((*_alone(kind), tuple(given[kind.name])) for kind in _in_order(given))


def names_tools(mend: Mend) -> bool:
    return "tools" in mend.when + bundled.source(f"overlay/{mend.name}.jinja")


@cache
def _alone(kind: Mend) -> tuple[str, str]:
    start = (
        "{% set sharp_offered = tools %}" + _frame().state(()) + _helpers([mends.LATE, kind])
    )  # the same one for most passes
    return start, _frame().one_pass(kind, "given", "")


def _arguments(chosen: Collection[Mend]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for mend in sorted(chosen, key=lambda mend: mend.argument):
        given.setdefault(mend.name, []).append(mend.argument)
    return given


def _in_order(given: Mapping[str, object]) -> list[Mend]:
    if unknown := given.keys() - {kind.name for kind in mends.ORDER}:
        raise ValueError(f"no such mend: {', '.join(sorted(unknown))}")
    return [kind for kind in mends.ORDER if kind.name in given]


def _helpers(kinds: Sequence[Mend]) -> str:
    needs = {_SHARED[0], *(name for kind in kinds for name in kind.needs)}
    is_large = any(kind in (mends.SCHEMAS, mends.SPELL) for kind in kinds)
    slots = _SLOTS_FOR_SCHEMAS if is_large else _SLOTS
    return str(_frame().helpers(sorted(needs, key=_SHARED.index), slots))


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
