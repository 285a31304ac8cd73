"""`sharp-gguf render`. The function's docstring is its help."""

from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import help_groups, options, terminal
from sharp_gguf.commands import render as library
from sharp_gguf.commands.requests import only_body
from sharp_gguf.errors import concerning
from sharp_gguf.runtimes.known import NAMES

RuntimeOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"For this runtime alone: {', '.join(NAMES)}.",
        rich_help_panel=help_groups.RULES,
    ),
]


def render(
    target: options.Target,
    request: Annotated[
        str,
        Argument(
            metavar="REQUEST.json",
            help="A Chat Completions, Responses or Anthropic body, or a list of messages. "
            "- reads standard input.",
        ),
    ],
    kwargs: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Set a template variable. VALUE is JSON, or else a string.",
        ),
    ] = None,
    runtime: RuntimeOption = None,
    llama_server: options.LlamaServer = None,
    as_json: options.Json = False,
) -> None:
    """Print the exact prompt that a request becomes.

    \b
    Example:
      sharp-gguf render model.gguf request.json --set terse=false
    """
    with terminal.ending_on_errors(as_json):
        values = options.key_values(kwargs)
        with concerning("standard input" if request == "-" else request):
            prompt = library.render(
                target, only_body(request), values, runtime=runtime, llama_server=llama_server
            )
    terminal.warn(prompt.warnings)
    if as_json:
        terminal.print_json({"prompt": prompt.text, "warnings": prompt.warnings})
    else:
        terminal.write_exactly(prompt.text.encode(errors="backslashreplace"))
