"""The options that say which template is wanted, which `patch`, `batch` and `export` share."""

from typing import Annotated

from typer import Option

from sharp_gguf.cli import options
from sharp_gguf.decoding import MAX_TEXT_BYTES, decode
from sharp_gguf.errors import FormatError, UsageError, concerning
from sharp_gguf.phrases import size
from sharp_gguf.planning.options import TemplateOptions

Terse = Annotated[
    bool | None,
    Option(
        "--terse/--no-terse",
        help="Whether the terseness prompt is on when a request does not say. On in Sharp.",
        show_default=False,
    ),
]
TersePrompt = Annotated[
    str | None, Option(metavar="FILE", help="Other wording for the terseness prompt.")
]
Overlay = Annotated[
    bool,
    Option(
        "--overlay",
        help="Keep the template, whatever its family, and put mends and terseness before it.",
    ),
]
System = Annotated[
    str | None, Option(metavar="FILE", help="The system prompt for a request that has none.")
]
Profile = Annotated[
    str | None, Option(metavar="NAME", help="Skip detection: think, standard, early or vision.")
]
Template = Annotated[
    str | None,
    Option(
        metavar="SOURCE",
        help="Embed this in place of Sharp: a .jinja file, a tokenizer_config.json, a GGUF, "
        "a model folder or hf://owner/repo/path.",
    ),
]
Default = Annotated[
    list[str] | None,
    Option(
        metavar=options.KEY_VALUE,
        help="Bake in a kwarg that a request can override. VALUE is JSON, else a string.",
    ),
]
Pin = Annotated[
    list[str] | None,
    Option(metavar=options.KEY_VALUE, help="Bake in a kwarg that nothing overrides."),
]
Portable = Annotated[
    bool, Option("--portable", help="Leave out the generation tags, which some engines reject.")
]
SkipChecks = Annotated[
    bool,
    Option(
        "--skip-checks",
        help="Accept a --template that fails a check, or an Ollama that would ignore it.",
    ),
]


def template_options(
    *,
    overlay: bool,
    system: str | None,
    terse: bool | None,
    terse_prompt: str | None,
    profile: str | None,
    source: str | None,
    defaults: list[str] | None,
    pins: list[str] | None,
    portable: bool,
    skip_checks: bool,
) -> TemplateOptions:
    return TemplateOptions(
        overlay=overlay,
        system=None if system is None else _wording(system),
        terse=terse,
        terse_prompt=None if terse_prompt is None else _wording(terse_prompt),
        profile=profile,
        source=source,
        defaults=options.key_values(defaults),
        pins=options.key_values(pins),
        portable=portable,
        skip_checks=skip_checks,
    )


def _wording(path: str) -> str:
    """A prompt from a file or a pipe, without the blank lines at its end."""
    with concerning(path), open(path, "rb") as file:
        if len(data := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
            raise UsageError(f"is over the limit of {size(MAX_TEXT_BYTES)} for a prompt")
        text = decode(data)
        if not text.strip():
            raise FormatError(
                "is empty", advice="Leave the option out. --no-terse turns terseness off."
            )
    end = text.find("\n", len(text.rstrip(" \t\n")))
    return text if end < 0 else text[:end]
