"""The options that several commands share, and their translation for the library."""

import json
from typing import Annotated, Any, NoReturn

from typer import Option

import sharp_gguf
from sharp_gguf.decoding import MAX_TEXT_BYTES, decode, size
from sharp_gguf.errors import FormatError, UsageError, concerning

_KEY_VALUE = "KEY=VALUE"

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
        metavar=_KEY_VALUE,
        help="Bake in a kwarg that a request can override. VALUE is JSON, else a string.",
    ),
]
Pin = Annotated[
    list[str] | None, Option(metavar=_KEY_VALUE, help="Bake in a kwarg that nothing overrides.")
]
Portable = Annotated[
    bool, Option("--portable", help="Leave out the generation tags, which some engines reject.")
]
SkipChecks = Annotated[
    bool, Option("--skip-checks", help="Accept a --template that fails a check.")
]
InPlace = Annotated[bool, Option("--in-place", help="Change the model itself; restore undoes it.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan, and write nothing.")]
Verify = Annotated[bool, Option("--verify", help="Also read all tensor data back and compare it.")]
Pad = Annotated[
    bool | None,
    Option(
        "--pad/--no-pad",
        help="Pad the template so that no tensor moves. On, except for --template into a new file.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def template_options(given: dict[str, Any]) -> "sharp_gguf.TemplateOptions":
    """From a command's parameters, by name."""
    return sharp_gguf.TemplateOptions(
        terse=given["terse"],
        terse_prompt=None if given["terse_prompt"] is None else _wording(given["terse_prompt"]),
        profile=given["profile"],
        source=given["template"],
        defaults=key_values(given["default"]),
        pins=key_values(given["pin"]),
        portable=given["portable"],
        skip_checks=given["skip_checks"],
    )


def key_values(pairs: list[str] | None) -> dict[str, Any]:
    def not_json(constant: str) -> NoReturn:
        raise ValueError(constant)

    values = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"`{pair}` is not of the form {_KEY_VALUE}")
        if text in ("True", "False", "None"):
            # As a string, "False" would count as true in every template.
            advice = f"Write true, false or null; or for the string, {key}='\"{text}\"'."
            raise UsageError(f"`{pair}` is ambiguous: {text} is not JSON", advice=advice)
        try:
            values[key] = json.loads(text, parse_constant=not_json)
        except RecursionError:
            raise UsageError(f"the value of `{key}` is nested too deeply") from None
        except ValueError as error:
            if "integer string conversion" in str(error):
                raise UsageError(f"the value of `{key}` holds too long a number") from None
            values[key] = text
    return values


def _wording(path: str) -> str:
    """A prompt from a file or a pipe, without the blank lines at its end."""
    with concerning(path), open(path, "rb") as file:
        if len(data := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
            raise UsageError(f"is over the limit of {size(MAX_TEXT_BYTES)} for a prompt")
        text = decode(data)
        if not text.strip():
            raise FormatError("is empty", advice="For no terseness prompt, use --no-terse.")
    end = text.find("\n", len(text.rstrip(" \t\n")))
    return text if end < 0 else text[:end]
