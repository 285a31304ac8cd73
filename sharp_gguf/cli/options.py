"""The options that several commands share."""

import json
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from sharp_gguf.cli import help_groups
from sharp_gguf.errors import UsageError

KEY_VALUE = "KEY=VALUE"
TARGET_HELP = (
    "A GGUF, a .jinja file, a tokenizer_config.json, a model folder, ollama://NAME, "
    "hf://owner/repo:QUANT or hf://owner/repo/path."
)
Target = Annotated[str, Argument(metavar="TARGET", help=TARGET_HELP)]
Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="[TARGET]...",
        show_default=False,
        help=f"{TARGET_HELP} Any other folder stands for the models below it.",
    ),
]
Installed = Annotated[
    bool,
    Option(
        "--installed",
        help="Every model in Ollama, LM Studio, the Hugging Face cache and llama.cpp's cache.",
    ),
]
ApiKey = Annotated[
    str | None,
    Option(
        metavar="KEY",
        envvar="LLAMA_API_KEY",
        help="The server's API key.",
        rich_help_panel=help_groups.SERVER,
    ),
]
RouterModel = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Which model to ask about, if the server is a router.",
        rich_help_panel=help_groups.SERVER,
    ),
]
InPlace = Annotated[bool, Option("--in-place", help="Change the model itself; restore undoes it.")]
Split = Annotated[
    bool,
    Option(
        "--split",
        help="If the new template does not fit, write the header to a small new file beside the "
        "model, and copy nothing. The model gets a new name.",
        rich_help_panel=help_groups.WRITING,
    ),
]
Relink = Annotated[
    bool,
    Option(
        "--relink",
        help="Change a model in a cache, so that its usual name serves the change. restore "
        "undoes it.",
    ),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
LlamaServer = Annotated[
    str | None,
    Option(
        metavar="PROGRAM",
        help="Use this llama-server program in place of our simulation of it.",
        rich_help_panel=help_groups.SERVER,
    ),
]
Force = Annotated[
    bool,
    Option(
        "--force",
        help="Overwrite an existing output, unless it is another model.",
        rich_help_panel=help_groups.WRITING,
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan, and write nothing.")]
Verify = Annotated[
    bool,
    Option(
        "--verify",
        help="Also read all tensor data back and compare it.",
        rich_help_panel=help_groups.WRITING,
    ),
]
Pad = Annotated[
    bool | None,
    Option(
        "--pad/--no-pad",
        help="Pad the template so that no tensor moves. It is on, except when --template goes "
        "into a new file.",
        show_default=False,
        rich_help_panel=help_groups.WRITING,
    ),
]
KeepCache = Annotated[
    bool | None,
    Option(
        "--keep-cache/--no-keep-cache",
        help="Make each prompt of a growing chat start with the one before it, so that the server "
        "does not read it again. Past reasoning then stays in the context.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def _rule_ids(incomplete: str) -> list[str]:
    """Return the ids of rules that a shell can complete this word to."""
    from sharp_gguf.families.findings import known_ids

    return [name for name in known_ids() if name.startswith(incomplete)]


Ignore = Annotated[
    list[str] | None,
    Option(
        metavar="ID",
        help="Leave this rule out.",
        autocompletion=_rule_ids,
        rich_help_panel=help_groups.RULES,
    ),
]


def key_values(pairs: list[str] | None) -> dict[str, Any]:
    """Read words of the form KEY=VALUE. A value is JSON if it can be, and else a string."""
    values = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"`{pair}` is not of the form {KEY_VALUE}")
        if text in ("True", "False", "None"):
            # As a string, "False" would count as true in every template.
            advice = f"Write true, false or null; or for the string, {key}='\"{text}\"'."
            raise UsageError(f"`{pair}` is ambiguous: {text} is not JSON", advice=advice)
        values[key] = _json_or_text(key, text)
    return values


def _json_or_text(key: str, text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise UsageError(f"the value of `{key}` is nested too deeply") from None
    except ValueError as error:
        if "integer string conversion" in str(error):
            raise UsageError(f"the value of `{key}` holds too long a number") from None
        return text


def _refuse_constant(constant: str) -> NoReturn:
    """Keep Python from reading `NaN` and `Infinity` as numbers, which JSON does not."""
    raise ValueError(constant)
