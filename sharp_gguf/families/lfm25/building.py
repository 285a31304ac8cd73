"""The bundled Sharp template with its switches set, readable or compact."""

import re
from functools import cache
from pathlib import Path

from sharp_gguf.families.lfm25.profiles import Profile
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.literals import literal


def build(profile: Profile, *, terse: bool = True, prompt: str | None = None) -> str:
    """The commented source for `profile`."""
    switches: dict[str, str | bool] = {
        "reply_start": profile.reply_start,
        "opens_think": profile.opens_think,
        "keep_from": profile.keep_from,
        "escapes": profile.escapes,
        "sees_images": profile.sees_images,
        "terse_default": terse,
    }
    if prompt is not None:
        switches["terse_prompt"] = prompt
    source = _source()
    if not profile.opens_think:
        source = source.replace("Once you have finished thinking, put", "Put")

    def assign(found: re.Match[str]) -> str:
        name = found[1]
        return f"{{%- set {name} = {literal(switches[name])} -%}}" if name in switches else found[0]

    body = re.sub(r"(?ms)^\{%- set (\w+) = .*? -%\}$", assign, banner.split(source)[1])
    return banner.banner(profile.name, terse) + body


@cache
def compact(source: str) -> str:
    """`source` without comments and layout, but with its banner.

    This is for the bundled source only: it prints through expressions alone, so all that lies
    between its tags is layout.
    """
    from jinja2 import Environment

    line, body = banner.split(source)
    kept: list[str] = []
    for _, kind, token in Environment().lex(body):
        if kind.endswith(("_begin", "_end")) and not kind.startswith("comment"):
            kept.append(token.strip().replace("-", ""))
        elif token in ("generation", "endgeneration"):
            kept.append(f" {token} ")  # tools search for these tags in their usual spelling
        elif kind == "string" and kept[-1] == "+" and kept[-2][-1] == token[0] == '"':
            kept[-2:] = [kept[-2][:-1] + token[1:]]  # a string that was written over several lines
        elif kind in ("name", "integer", "string", "operator"):
            kept.append(" " + token if re.match(r"\w\w", kept[-1][-1:] + token) else token)
    return line + "".join(kept)


@cache
def _source() -> str:
    """The wheel holds the source beside this module, and a checkout in `templates/`."""
    here = Path(__file__)
    packaged = here.with_name("sharp.jinja")
    path = packaged if packaged.exists() else here.parents[3] / "templates" / packaged.name
    return path.read_text("utf-8")
