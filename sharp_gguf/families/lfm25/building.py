"""The Sharp template with its switches set, readable or compact."""

import re
from collections.abc import Mapping
from pathlib import Path
from string import ascii_letters

from sharp_gguf.families.choices import Choices
from sharp_gguf.families.family import TemplateSwitches
from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja import banner, bundled
from sharp_gguf.jinja.literals import literal, text_after

EDITION = 4
TITLE = "LFM2.5 Sharp chat template v1.0.0"
_AFTER_THINKING = "Once you have finished thinking, put"
"""The terseness prompt starts so in the `think` profile, and with "Put" in the others."""
_SET_TAG = re.compile(r"(?s)(?P<start>\{%-? ?set (?P<name>\w+) ?= ?).*?(?P<end>(?: -)?%\})")
_TEMPLATE_NAMES = (
    "reply_start opens_think keep_from escapes sees_images terse_default part kind quoted said "
    "mark py val item call_of fn args key turn quiet listed tool keep start ids got gap msg field "
    "pieces head tagged inline answer tag moves made speaker keeps preserves text_of leads "
    "terse_prompt system"
)
_SHORT_NAMES = dict(zip(_TEMPLATE_NAMES.split(), ascii_letters, strict=False))
"""The compact form gives each variable and macro one letter, to fit the stock template's bytes."""
COMPACT_PATH = Path(__file__).with_name("compact.jinja")
"""This file holds what `compact_source` gives, since loading Jinja2 takes as long as a patch."""


def build(switches: TemplateSwitches) -> str:
    """Return the Sharp template with these switches, below the banner that names them."""
    first_line = banner.Banner(
        title=TITLE,
        edition=EDITION,
        profile=switches.profile,
        terse=switches.terse,
        keeps_cache=switches.keep_cache,
    )
    body = _with_expressions(_source_for(switches), _expressions_for(switches))
    return f"{first_line}{body}"


def _source_for(switches: TemplateSwitches) -> str:
    """Return the template in the wanted form, before any of its `set` tags is changed."""
    text = COMPACT_PATH.read_text("utf-8") if switches.compact else _readable_source()
    if not PROFILES[switches.profile].opens_think:
        text = text.replace(_AFTER_THINKING, "Put")
    if not switches.portable:
        return text
    if switches.compact:
        return text.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    from sharp_gguf.jinja.portable import without_generation_tags

    return without_generation_tags(text)


def _expressions_for(switches: TemplateSwitches) -> dict[str, str]:
    """Return the Jinja that each switch is set to, by its name in the wanted form."""

    def name_of(variable: str) -> str:
        return _SHORT_NAMES[variable] if switches.compact else variable

    values = PROFILES[switches.profile].variables | {"terse_default": switches.terse}
    expressions = {variable: literal(value) for variable, value in values.items()}
    if switches.terse_prompt is not None:
        expressions["terse_prompt"] = literal(switches.terse_prompt)
    if switches.keep_cache:
        expressions["keeps"] = "keep_cache is not false"
    if switches.system is not None:
        from_request = f"{name_of('text_of')}(messages[0].content) if {name_of('leads')}"
        expressions["system"] = f"{from_request} else {literal(switches.system)}"
    return {name_of(variable): expression for variable, expression in expressions.items()}


def _with_expressions(text: str, expressions: Mapping[str, str]) -> str:
    """Give the first `set` of each of these names a new expression, without loading Jinja2."""
    unused = dict(expressions)

    def rewrite(tag: re.Match[str]) -> str:
        if tag["name"] not in unused:
            return tag[0]
        return tag["start"] + unused.pop(tag["name"]) + tag["end"]

    return _SET_TAG.sub(rewrite, text)


def choices_in(text: str) -> Choices:
    """Read the switches back from a Sharp template of any edition."""
    first_line = banner.read(text)
    prompt = text_after(r"set terse_prompt ?= ?", text)
    if not prompt:
        prompt = text_after(f"set {_SHORT_NAMES['terse_prompt']}=", text)
    # Edition 1 has a condition after its first words, so only those are read.
    is_bundled = (prompt or "").replace(_AFTER_THINKING, "Put") in ("Put", bundled.TERSE_PROMPT)
    system = text_after(r"set \w+ ?= ?\w+\(messages\[0\]\.content\) ?if \w+ else ", text)
    return Choices(
        terse=first_line.terse if first_line else None,
        terse_prompt=None if is_bundled else prompt,
        system=system or None,
        portable=not re.search(r"\{%-? endgeneration", text),
        keep_cache=bool(first_line and first_line.keeps_cache),
    )


def compact_source() -> str:
    """Return the source without comments and layout, and with short names."""
    return bundled.compact(_readable_source(), renamed=_SHORT_NAMES)


def _readable_source() -> str:
    """Return `templates/sharp.jinja` without its first line."""
    _, body = banner.split(bundled.source("sharp.jinja"))
    return body
