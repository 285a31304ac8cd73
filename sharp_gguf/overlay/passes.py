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
from sharp_gguf.overlay.negations import with_safe_negations
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch

_SHARED = ("edit", "join", "parts", "strays", "reasoning", "rounds", "schema")
"""The files in `templates/overlay/shared`. Each calls only the macros of those before it."""
_COMMENT = re.compile(r"(?s)\{#.*?#\}")
_IN_LLAMA_CPP = "sharp.llama"
_SLOTS = (3, 6, 24, 96)
"""The sizes of the mappings that can be built: a small one is much quicker than a large one."""


class Terseness(NamedTuple):
    """The terseness prompt and its place. Its pass says what `leads` and `varies_with` do."""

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
        """Return `base` under this overlay. Only its marks add one of the `searched` texts."""
        hidden = [word for word in searched if word not in " ".join([base, *self.marks])]
        label = json.dumps(self._label(base)).replace("#", "\\u0023")
        for word in filter(label.__contains__, hidden):  # JSON reads an escape as its letter
            escaped = re.sub(r"(?<=.)\w", lambda sign: f"\\u{ord(sign[0]):04x}", word, count=1)
            label = label.replace(word, escaped)
        beneath = self.cache.put_in(base) if self.cache else base
        statements = self.statements(hidden)
        return f"{{# sharp-gguf overlay {overlay.VERSION}: {label} #}}{statements}\n{beneath}"

    def statements(self, hidden: Sequence[str]) -> str:
        """Return the Jinja that rewrites a request. None of the texts in `hidden` appears in it."""
        given = self._given(hidden)
        kinds, frame = _in_order(given), _frame()
        passes = [
            (kind.name, frame.one_pass(kind.name, self._condition(kind), given[kind.name]))
            for kind in kinds
        ]
        variables = sorted({kind.sets for kind in kinds if kind.sets})
        source = "".join(
            f"\n{{%- set {name} = {value} -%}}" for name, value in self._values(hidden).items()
        )
        source += frame.state(self.own_fields) + frame.whole(_helpers(kinds), passes, variables)
        form = bundled.laid_out if self.readable else bundled.compact
        return form(with_safe_negations(source), hidden) + overlay.LAST_STATEMENT

    def _values(self, hidden: Sequence[str]) -> dict[str, str]:
        """Return the variables that are set before any pass, each with its Jinja expression."""
        values = {KEEPS: "false"}
        if any(mend.name == mends.DEVELOPER.name for mend in (*self.mends, *self.llama_mends)):
            values["sharp_offered"] = "false" if "tools" in hidden else "tools"
        if self.cache:
            values[KEEPS] = "keep_cache is undefined or keep_cache"
            for key, value in self.cache.kwargs.items():
                values[key] = f"{literal(value)} if {KEEPS} and {key} is undefined else {key}"
        if self.system is not None:
            values["sharp_system"] = literal(self.system, hidden)
        if self.terseness:
            values["sharp_prompt"] = literal(self.terseness.prompt, hidden)
        return values

    def _given(self, hidden: Sequence[str]) -> dict[str, str]:
        """Return what each pass gets as `on`, as a Jinja expression, by the name of its mend."""
        usual, llama = _arguments(self.mends), _arguments(self.llama_mends)
        given = {}
        for name in {*usual, *llama}:
            for_llama, for_others = literal(llama.get(name, [])), literal(usual.get(name, []))
            by_engine = f"({for_llama} if {_IN_LLAMA_CPP} else {for_others})"
            given[name] = for_llama if for_llama == for_others else by_engine
        if self.system is not None:
            given[mends.DEFAULT.name] = '{"text": sharp_system}'
        if self.terseness:
            given[mends.TERSE.name] = _terse_argument(self.terseness, hidden)
        return given

    def _condition(self, kind: Mend) -> str:
        """Return a pass's test. An engine that has no use for the pass is spared the most of it."""
        in_llama = any(mend.name == kind.name for mend in self.llama_mends)
        in_others = any(mend.name == kind.name for mend in self.mends)
        if kind is mends.TERSE and self.terseness and not self.terseness.on:
            return f"terse and {kind.condition}"
        if in_llama and not in_others:
            return f"{_IN_LLAMA_CPP} and {kind.condition}"
        if in_others and not in_llama:
            return f"not {_IN_LLAMA_CPP} and {kind.condition}"
        return kind.condition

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
    """Return the overlay that the label of `text` describes, or None if none has such a label."""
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
            mends=usual,
            llama_mends=llama,
            terseness=terseness,
            system=system,
            own_fields=own_fields,
            marks=list(map(str, marks)),
            cache=label.cache,
            mended=label.mends,
            ignored=label.ignored,
            runtimes=label.runtimes,
            readable=bool(fields.get("readable")),
        )
    except (AttributeError, TypeError, ValueError):
        return None


@lru_cache(maxsize=256)
def steps_for(chosen: frozenset[Mend]) -> tuple[Step, ...]:
    """Return the passes one by one, so that a trial of other mends compiles nothing again."""
    given = _arguments(chosen)
    return tuple((*_alone(kind), tuple(given[kind.name])) for kind in _in_order(given))


def description_of(mend: Mend) -> str:
    """Return what a mend does, which is the first paragraph of its pass."""
    paragraph = _source_of(mend.name).removeprefix("{#-").partition("\n\n")[0]
    return " ".join(paragraph.split())


@cache
def names_tools(mend: Mend) -> bool:
    """Tell whether a mend would bring the word `tools` into a template."""
    return "tools" in mend.when + _COMMENT.sub("", _source_of(mend.name))


def _terse_argument(terseness: Terseness, hidden: Sequence[str]) -> str:
    varies = " or ".join(f"{kwarg} is defined" for kwarg in terseness.varies_with)
    tools_matter = terseness.leads[0] != terseness.leads[1] and "tools" not in hidden
    return (
        f'{{"text": sharp_prompt, "default": {literal(terseness.on)}, '
        f'"leads": {literal(terseness.leads, hidden)}, "varies": {varies or "false"}, '
        f'"listed": {"tools" if tools_matter else "false"} }}'
    )


@cache
def _alone(kind: Mend) -> tuple[str, str]:
    """Return what must run before a pass, and the pass. Most passes share the first."""
    helpers = _helpers([mends.PAIR, kind])
    start = "{% set sharp_offered = tools %}" + _frame().state(()) + helpers
    return start, _frame().one_pass(kind.name, kind.condition, "given")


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
    return str(_frame().helpers(sorted(needs, key=_SHARED.index), _SLOTS))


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
    return sorted(set(re.findall(r"%- set (\w+) [=-]", _source_of(name))))


def _source_of(name: str) -> str:
    return bundled.source(f"overlay/{name}.jinja")
