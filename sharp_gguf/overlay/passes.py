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
from sharp_gguf.overlay import mends, stored
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.overlay.negations import with_safe_negations
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch, Label

_SHARED = ("edit", "join", "parts", "strays", "reasoning", "rounds", "schema")
"""These files lie in `templates/overlay/shared`. Each calls only macros of those before it."""
_COMMENT = re.compile(r"(?s)\{#.*?#\}")
_IN_LLAMA_CPP = "sharp.llama"
_MAPPING_SIZES = (3, 6, 24, 96)
"""A mapping is built in one of these sizes, since a small one is much quicker than a large one."""
_MAKE_WITH_DICT = """
{%- macro sharp_make(pairs) -%}
    {%- set fits = pairs | length <= MOST_PAIRS -%}
    {%- set sharp.made = dict(pairs) if fits else {} -%}
    {%- set sharp.over = sharp.over if fits else true -%}
{%- endmacro -%}
""".replace("MOST_PAIRS", str(max(_MAPPING_SIZES)))
"""This replaces `sharp_make` for a pass that runs alone, which is always in Jinja2.

The stored macro does the same in every engine, but takes as long to compile as a whole template.
"""


class Terseness(NamedTuple):
    """The terseness prompt, and where it goes in a request that has no system text."""

    prompt: str
    on: bool = True
    """This says whether a request gets the prompt unless it asks otherwise."""
    leads: Sequence[str | None] = ("", "", "")
    """The vendor's default system prompt, which must precede ours in a new system message.

    There is one for a plain request, one with tools, and one with an empty system message.
    None puts the terseness prompt before the user's text instead.
    """
    varies_with: Sequence[str] = ()
    """A request that has one of these kwargs gets another default system prompt."""


class Overlay(NamedTuple):
    """All that an overlay is made from, besides the vendor's text."""

    mends: Collection[Mend] = ()
    llama_mends: Collection[Mend] = ()
    """llama.cpp gets these in place of `mends`: its requests and its engine are different."""
    terseness: Terseness | None = None
    system: str | None = None
    own_fields: Sequence[str] = ()
    """Only this vendor's template knows these fields of a message, and the passes keep them."""
    parser_texts: Sequence[str] = ()
    """A runtime finds these texts in the source, and so picks the right parser."""
    cache: CacheSwitch | None = None
    uncached_mends: Collection[Mend] = ()
    """A request that turns `cache` off gets these in place of `mends`.

    The template then drops reasoning again, so a mend that suits the kept cache could do harm.
    """
    uncached_llama_mends: Collection[Mend] = ()
    """Such a request gets these in place of `llama_mends`."""
    mended: Sequence[str] = ()
    """These rules are mended. Like `ignored` and `runtimes`, they only go into the label."""
    ignored: Sequence[str] = ()
    runtimes: Sequence[str] = ()
    readable: bool = False

    def put_on(self, base: str, searched: Sequence[str]) -> str:
        """Return `base` under this overlay. Only `parser_texts` can add a `searched` text."""
        allowed = " ".join([base, *self.parser_texts])
        hidden = [word for word in searched if word not in allowed]
        label = _json_without(self._label(base), hidden)
        comment = f"{{# sharp-gguf overlay {stored.VERSION}: {label} #}}"
        if self.cache:
            base = self.cache.put_in(base)
        return f"{comment}{self.statements(hidden)}\n{base}"

    def statements(self, hidden: Sequence[str]) -> str:
        """Return the Jinja that rewrites a request. None of the texts in `hidden` appears in it."""
        frame = _frame()
        arguments = self._arguments_in_jinja(hidden)
        kinds = _in_order(arguments)
        passes = []
        for kind in kinds:
            one_pass = frame.one_pass(kind.name, self._condition(kind), arguments[kind.name])
            passes.append((kind.name, one_pass))
        changed_variables = sorted({kind.sets for kind in kinds if kind.sets})

        source = ""
        for name, value in self._values(hidden).items():
            source += f"\n{{%- set {name} = {value} -%}}"
        source += frame.state(self.own_fields)
        source += frame.whole(_shared_macros(kinds, _MAPPING_SIZES), passes, changed_variables)
        source = with_safe_negations(source)
        if self.readable:
            return bundled.laid_out(source, hidden) + stored.LAST_STATEMENT
        return bundled.compact(source, hidden) + stored.LAST_STATEMENT

    @property
    def _passes_in_llama(self) -> set[str]:
        """The names of the passes that llama.cpp may run."""
        return {mend.name for mend in (*self.llama_mends, *self.uncached_llama_mends)}

    @property
    def _passes_in_others(self) -> set[str]:
        """The names of the passes that the other engines may run."""
        return {mend.name for mend in (*self.mends, *self.uncached_mends)}

    def _values(self, hidden: Sequence[str]) -> dict[str, str]:
        """Return the variables that are set before any pass, each with its Jinja expression."""
        values = {KEEPS: "false"}
        if mends.DEVELOPER.name in self._passes_in_llama | self._passes_in_others:
            values["sharp_offered"] = "false" if "tools" in hidden else "tools"
        if self.cache:
            values[KEEPS] = _keeps_the_cache(self.cache)
            for key, value in self.cache.kwargs.items():
                values[key] = f"{literal(value)} if {KEEPS} and {key} is undefined else {key}"
        if self.system is not None:
            values["sharp_system"] = literal(self.system, hidden)
        if self.terseness:
            values["sharp_prompt"] = literal(self.terseness.prompt, hidden)
        return values

    def _arguments_in_jinja(self, hidden: Sequence[str]) -> dict[str, str]:
        """Return what each pass gets as `on`, as a Jinja expression, by the name of its mend."""
        names = self._passes_in_llama | self._passes_in_others
        expressions = _arguments_by_engine(names, self.llama_mends, self.mends)
        if self.cache:
            uncached = _arguments_by_engine(names, self.uncached_llama_mends, self.uncached_mends)
            for name in names:
                expressions[name] = _either(expressions[name], KEEPS, uncached[name])
        if self.system is not None:
            expressions[mends.DEFAULT.name] = '{"text": sharp_system}'
        if self.terseness:
            expressions[mends.TERSE.name] = _terse_argument(self.terseness, hidden)
        return expressions

    def _condition(self, kind: Mend) -> str:
        """Return a pass's test. An engine that has no use for the pass is spared the most of it."""
        in_llama = kind.name in self._passes_in_llama
        in_others = kind.name in self._passes_in_others
        if kind is mends.TERSE and self.terseness and not self.terseness.on:
            return f"terse and {kind.condition}"
        if in_llama and not in_others:
            return f"{_IN_LLAMA_CPP} and {kind.condition}"
        if in_others and not in_llama:
            return f"not {_IN_LLAMA_CPP} and {kind.condition}"
        return kind.condition

    def _label(self, base: str) -> dict[str, object]:
        """Return the label's JSON object. Its keys and their order are part of the format."""
        terse = self.terseness
        optional = {
            "ignored": self.ignored,
            "runtimes": self.runtimes,
            "passes": sorted(map(str, self.mends)),
            "llama_passes": sorted(map(str, self.llama_mends)),
            "placing": terse and [terse.leads, terse.varies_with],
            "own_fields": self.own_fields,
            "marks": self.parser_texts,
            "cache": self.cache,
            "uncached_passes": sorted(map(str, self.uncached_mends)),
            "uncached_llama_passes": sorted(map(str, self.uncached_llama_mends)),
            "readable": self.readable,
        }
        # Editors change the ends of lines, and of a file.
        normalised = base.replace("\r\n", "\n").rstrip().encode(errors="replace")
        required: dict[str, object] = {
            "mends": self.mended,
            "terse": terse and terse.on,
            "system": self.system is not None,
            "revision": stored.REVISION,
            "base": hashlib.sha256(normalised).hexdigest()[:16],
        }
        return required | {key: value for key, value in optional.items() if value}


def _keeps_the_cache(switch: CacheSwitch) -> str:
    """Return the Jinja test that no kwarg of the request works against the kept cache."""
    tests = []
    for key, value in {"keep_cache": True, **switch.kwargs}.items():
        agrees = key if value else f"not {key}"
        tests.append(f"({key} is undefined or {agrees})")
    return " and ".join(tests)


def _arguments_by_engine(
    names: Collection[str], in_llama: Collection[Mend], in_others: Collection[Mend]
) -> dict[str, str]:
    """Return the Jinja that gives each named pass its arguments for the engine in which it runs."""
    llama_arguments = _arguments_by_name(in_llama)
    other_arguments = _arguments_by_name(in_others)
    expressions = {}
    for name in names:
        for_llama = literal(llama_arguments.get(name, []))
        for_others = literal(other_arguments.get(name, []))
        expressions[name] = _either(for_llama, _IN_LLAMA_CPP, for_others)
    return expressions


def _either(value: str, test: str, otherwise: str) -> str:
    """Return Jinja's conditional expression, or only the value if both branches are the same."""
    if value == otherwise:
        return value
    return f"({value} if {test} else {otherwise})"


def _json_without(fields: Mapping[str, object], hidden: Sequence[str]) -> str:
    """Write JSON that holds no `#`, which could end the comment, and none of the hidden texts."""

    def escape(letter: re.Match[str]) -> str:
        return f"\\u{ord(letter[0]):04x}"

    text = json.dumps(fields).replace("#", "\\u0023")
    for word in hidden:
        with_one_escape = re.sub(r"(?<=.)\w", escape, word, count=1)
        text = text.replace(word, with_one_escape)
    return text


def described_by(text: str) -> Overlay | None:
    """Return the overlay that the label of `text` describes, or None if none has such a label."""
    label, _ = stored.take_off(text)
    if label is None:
        return None
    terse_prompt, system = stored.texts_in(text)
    try:
        overlay = Overlay(
            mends=_mends_in(label, "passes"),
            llama_mends=_mends_in(label, "llama_passes"),
            terseness=_terseness_in(label, terse_prompt),
            system=system,
            own_fields=label.fields.get("own_fields", ()),
            parser_texts=list(map(str, label.fields.get("marks", ()))),
            cache=label.cache,
            uncached_mends=_mends_in(label, "uncached_passes"),
            uncached_llama_mends=_mends_in(label, "uncached_llama_passes"),
            mended=label.mends,
            ignored=label.ignored,
            runtimes=label.runtimes,
            readable=bool(label.fields.get("readable")),
        )
        if _has_only_plain_names(overlay):
            return overlay
    except (AttributeError, TypeError, ValueError):  # someone has edited the label
        return None
    return None


def _mends_in(label: Label, key: str) -> list[Mend]:
    """Read one of a label's lists of mends. An unknown mend raises `ValueError`."""
    return [mends.named(spelling) for spelling in label.fields.get(key, ())]


def _terseness_in(label: Label, prompt: str | None) -> Terseness | None:
    """Read the terseness from a label. A malformed one raises `TypeError` or `ValueError`."""
    if label.terse_default is None:
        return None
    stored_leads, varies_with = label.fields.get("placing", ((), ()))
    plain, with_tools, with_empty_system = (
        None if lead is None else str(lead) for lead in stored_leads
    )
    return Terseness(
        prompt=prompt or bundled.TERSE_PROMPT,
        on=label.terse_default,
        leads=[plain, with_tools, with_empty_system],
        varies_with=varies_with,
    )


def _has_only_plain_names(overlay: Overlay) -> bool:
    """Tell whether all that goes into the Jinja unquoted is a name, and so cannot be code."""
    names = list(overlay.own_fields)
    if overlay.terseness:
        names += overlay.terseness.varies_with
    if overlay.cache:
        names += overlay.cache.kwargs
    return all(name.isidentifier() for name in names)


@lru_cache(maxsize=256)
def steps_for(chosen: frozenset[Mend]) -> tuple[Step, ...]:
    """Return the passes one by one, so that a trial of other mends compiles nothing again."""
    arguments = _arguments_by_name(chosen)
    steps = []
    for kind in _in_order(arguments):
        preamble, one_pass = _standing_alone(kind)
        steps.append((preamble, one_pass, tuple(arguments[kind.name])))
    return tuple(steps)


def description_of(mend: Mend) -> str:
    """Return what a mend does, which is the first paragraph of its pass."""
    paragraph = _source_of(mend.name).removeprefix("{#-").partition("\n\n")[0]
    return " ".join(paragraph.split())


@cache
def names_tools(mend: Mend) -> bool:
    """Tell whether a mend would bring the word `tools` into a template."""
    return "tools" in mend.when + _COMMENT.sub("", _source_of(mend.name))


def _terse_argument(terseness: Terseness, hidden: Sequence[str]) -> str:
    """Return the Jinja mapping that the terseness pass gets as `on`."""
    varies = " or ".join(f"{kwarg} is defined" for kwarg in terseness.varies_with)
    tools_matter = terseness.leads[0] != terseness.leads[1] and "tools" not in hidden
    return (
        f'{{"text": sharp_prompt, "default": {literal(terseness.on)}, '
        f'"leads": {literal(terseness.leads, hidden)}, "varies": {varies or "false"}, '
        f'"listed": {"tools" if tools_matter else "false"} }}'
    )


@cache
def _standing_alone(kind: Mend) -> tuple[str, str]:
    """Return what must run before a pass, and the pass. Most passes share the first."""
    frame = _frame()
    macros = _shared_macros([mends.PAIR, kind], mapping_sizes=())  # `PAIR` needs nearly all of them
    preamble = "{% set sharp_offered = tools %}" + frame.state(()) + macros + _MAKE_WITH_DICT
    return preamble, frame.one_pass(kind.name, kind.condition, "given")


def _arguments_by_name(chosen: Collection[Mend]) -> dict[str, list[str]]:
    """Group the mends by their pass, which runs once and gets all their arguments, sorted."""
    arguments: dict[str, list[str]] = {}
    for mend in sorted(chosen, key=lambda mend: mend.argument):
        arguments.setdefault(mend.name, []).append(mend.argument)
    return arguments


def _in_order(names: Collection[str]) -> list[Mend]:
    """Return the mends of these names, without arguments, in the order of their passes."""
    unknown = set(names) - {kind.name for kind in mends.ORDER}
    if unknown:
        raise ValueError(f"no such mend: {', '.join(sorted(unknown))}")
    return [kind for kind in mends.ORDER if kind.name in names]


def _shared_macros(kinds: Sequence[Mend], mapping_sizes: Sequence[int]) -> str:
    """Return the Jinja that defines the macros which these passes call."""
    needed = {"edit"}
    for kind in kinds:
        needed.update(kind.needs)
    return str(
        _frame().helpers(sorted(needed, key=_SHARED.index), mapping_sizes, max(_MAPPING_SIZES))
    )


@cache
def _frame() -> Any:
    """Load the macros of `overlay.jinja`, which put the passes together.

    They write Jinja, so their own tags have other delimiters.
    """
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        loader=FunctionLoader(lambda name: bundled.source(name)),
        undefined=StrictUndefined,
    )
    environment.filters["literal"] = literal
    variables = {"parts": parts, "names_set_in": _names_set_in}
    return environment.get_template("overlay.jinja", globals=variables).module


def _names_set_in(name: str) -> list[str]:
    """Return the variables to which a pass assigns."""
    return sorted(set(re.findall(r"%- set (\w+) [=-]", _source_of(name))))


def _source_of(name: str) -> str:
    """Return the readable Jinja of the pass with this name."""
    return bundled.source(f"overlay/{name}.jinja")
