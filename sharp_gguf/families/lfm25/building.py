"""The Sharp template with its switches set, readable or compact."""

import re
from collections.abc import Mapping
from pathlib import Path
from string import ascii_letters

from sharp_gguf.families.choices import Choices
from sharp_gguf.families.family import Switches
from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja import banner, bundled
from sharp_gguf.jinja.literals import literal, text_after

EDITION = 4
TITLE = "LFM2.5 Sharp chat template v1.0.0"
_AFTER_THINKING = "Once you have finished thinking, put"
_SWITCH = re.compile(r"(?s)(\{%-? ?set (\w+) ?= ?).*?((?: -)?%\})")
_OWN_NAMES = (
    "reply_start opens_think keep_from escapes sees_images terse_default part kind quoted said "
    "mark py val item call_of fn args key turn quiet listed tool keep start ids got gap msg field "
    "pieces head tagged inline answer tag moves made speaker keeps preserves text_of leads "
    "terse_prompt system"
)
_SHORT = dict(zip(_OWN_NAMES.split(), ascii_letters, strict=False))
"""The compact form must fit the stock template's bytes."""
COMPACT_PATH = Path(__file__).with_name("compact.jinja")
"""What `compact_source` gives, kept in a file because loading Jinja2 takes as long as a patch."""


def build(switches: Switches) -> str:
    """Return the Sharp template with these switches, below the banner that names them."""
    profile = PROFILES[switches.profile]
    text = COMPACT_PATH.read_text("utf-8") if switches.compact else _readable_source()
    if not profile.opens_think:
        text = text.replace(_AFTER_THINKING, "Put")
    if switches.portable and switches.compact:
        text = text.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    elif switches.portable:
        from sharp_gguf.jinja.portable import without_generation_tags

        text = without_generation_tags(text)
    values = {
        "reply_start": profile.reply_start,
        "opens_think": profile.opens_think,
        "keep_from": profile.keep_from,
        "escapes": profile.escapes,
        "sees_images": profile.sees_images,
        "terse_default": switches.terse,
        "terse_prompt": switches.terse_prompt,
    }
    expressions = {name: literal(value) for name, value in values.items() if value is not None}
    names = _SHORT if switches.compact else {name: name for name in _SHORT}
    if switches.keep_cache:
        expressions["keeps"] = "keep_cache is not false"
    if switches.system is not None:
        given = f"{names['text_of']}(messages[0].content) if {names['leads']}"
        expressions["system"] = f"{given} else {literal(switches.system)}"
    expressions = {names.get(name, name): value for name, value in expressions.items()}
    first_line = banner.Banner(TITLE, EDITION, profile.name, switches.terse, switches.keep_cache)
    return f"{first_line}{_with_switches(text, expressions)}"


def _with_switches(text: str, expressions: Mapping[str, str]) -> str:
    """`text` with the first `set` of each name given a new expression, without loading Jinja2."""
    left = dict(expressions)
    return _SWITCH.sub(
        lambda tag: tag[1] + left.pop(tag[2]) + tag[3] if tag[2] in left else tag[0], text
    )


def choices_in(text: str) -> Choices:
    """Read the switches back from a Sharp template of any edition."""
    first_line, prompt = banner.read(text), text_after(r"set terse_prompt ?= ?", text)
    prompt = prompt or text_after(f"set {_SHORT['terse_prompt']}=", text)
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
    return bundled.compact(_readable_source(), renamed=_SHORT)


def _readable_source() -> str:
    return banner.split(bundled.source("sharp.jinja"))[1]
