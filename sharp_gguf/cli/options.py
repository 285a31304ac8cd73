"""The options that several commands share."""

import json
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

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
    str | None, Option(metavar="KEY", envvar="LLAMA_API_KEY", help="The server's API key.")
]
RoutersModel = Annotated[
    str | None, Option(metavar="NAME", help="Which of its models, if the server is a router.")
]
InPlace = Annotated[bool, Option("--in-place", help="Change the model itself; restore undoes it.")]
Split = Annotated[
    bool,
    Option(
        "--split",
        help="Put a header that grows in a new first shard: no copy, but a new name.",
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
    Option(metavar="PROGRAM", help="Render in this llama-server, on a model without weights."),
]
Force = Annotated[bool, Option("--force", help="Overwrite the output, unless it is another model.")]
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
    from sharp_gguf.families.findings import known_ids

    return [name for name in known_ids() if name.startswith(incomplete)]


Ignore = Annotated[
    list[str] | None, Option(metavar="ID", help="Leave this rule out.", autocompletion=_rule_ids)
]


def key_values(pairs: list[str] | None) -> dict[str, Any]:
    def not_json(constant: str) -> NoReturn:
        raise ValueError(constant)

    values = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"`{pair}` is not of the form {KEY_VALUE}")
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
