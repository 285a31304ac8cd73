"""The flags that say which template is wanted, which every command that makes one shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from sharp_gguf.cli import help_groups, options, terminal
from sharp_gguf.decoding import MAX_TEXT_BYTES, decode
from sharp_gguf.errors import FormatError, UsageError, concerning
from sharp_gguf.phrases import size
from sharp_gguf.planning.options import TemplateOptions


def _from_flags(
    *,
    overlay: Annotated[
        bool,
        Option(
            "--overlay",
            help="Keep the model's template, and add mends and the terseness prompt to it. "
            "Liquid's stock template is replaced by Sharp.",
            rich_help_panel=help_groups.TEMPLATES,
        ),
    ] = False,
    terse: Annotated[
        bool | None,
        Option(
            "--terse/--no-terse",
            help="Ask the model for short answers, unless a request says otherwise. The first "
            "time, this is on, except in fix.",
            show_default=False,
        ),
    ] = None,
    keep_cache: options.KeepCache = None,
    thinking: Annotated[
        str | None,
        Option(
            metavar="LEVEL",
            help="Set the template's thinking switch to off, on, low, medium or high. auto leaves "
            "it to each request again.",
        ),
    ] = None,
    terse_prompt: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Your own wording for the terseness prompt.",
            rich_help_panel=help_groups.PROMPTS,
        ),
    ] = None,
    system: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="The system prompt for a request that has none.",
            rich_help_panel=help_groups.PROMPTS,
        ),
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Sharp's profile: think, standard, early or vision. By default the model's, or "
            "think if there is no model.",
            rich_help_panel=help_groups.TEMPLATES,
        ),
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--template",
            metavar="SOURCE",
            help="Embed this in place of Sharp: a .jinja file, a tokenizer_config.json, a GGUF, "
            "a model folder or hf://owner/repo/path.",
            rich_help_panel=help_groups.TEMPLATES,
        ),
    ] = None,
    default: Annotated[
        list[str] | None,
        Option(
            metavar=options.KEY_VALUE,
            help="Give a template variable a value that a request can override. VALUE is JSON, or "
            "else a string.",
            rich_help_panel=help_groups.PROMPTS,
        ),
    ] = None,
    pin: Annotated[
        list[str] | None,
        Option(
            metavar=options.KEY_VALUE,
            help="Give a template variable a value that no request can override.",
            rich_help_panel=help_groups.PROMPTS,
        ),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Take back an earlier choice: system, terse-prompt, portable, runtime, the name "
            "of a --default or a --pin, or all. overlay takes the mends off, and template goes "
            "back to Sharp.",
            rich_help_panel=help_groups.PROMPTS,
        ),
    ] = None,
    runtime: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Also mend for this runtime, though it does not load this kind of model.",
            rich_help_panel=help_groups.RULES,
        ),
    ] = None,
    ignore: options.Ignore = None,
    portable: Annotated[
        bool,
        Option(
            "--portable",
            help="Leave out the generation tags, which some engines reject.",
            rich_help_panel=help_groups.RULES,
        ),
    ] = False,
    skip_checks: Annotated[
        bool,
        Option(
            "--skip-checks",
            help="Accept a --template that fails a check, or an Ollama that would ignore it.",
            rich_help_panel=help_groups.RULES,
        ),
    ] = False,
) -> TemplateOptions:
    """Turn the flags into options. Its signature declares them for every such command."""
    files = {"--terse-prompt": terse_prompt, "--system": system}
    return TemplateOptions(
        overlay=overlay,
        terse=terse,
        keep_cache=keep_cache,
        thinking=thinking,
        terse_prompt=_read_prompt(terse_prompt),
        system=_read_prompt(system),
        profile=profile,
        source=source,
        defaults=options.key_values(default),
        pins=options.key_values(pin),
        drop=drop or (),
        runtime=runtime,
        ignore=ignore or (),
        portable=portable,
        skip_checks=skip_checks,
        files={flag: path for flag, path in files.items() if path},
    )


def with_template_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all those flags, and pass them to it as its one keyword `template`."""
    flags = inspect.signature(_from_flags).parameters
    parameters: list[inspect.Parameter] = []
    for name, declared in inspect.signature(command).parameters.items():
        if name == "template":
            parameters += flags.values()
        else:
            parameters.append(declared.replace(kind=declared.KEYWORD_ONLY))

    @wraps(command)
    def run(**arguments: Any) -> None:
        flag_values = {name: arguments.pop(name) for name in flags}
        with terminal.ending_on_errors(arguments.get("as_json", False)):
            template = _from_flags(**flag_values)
        command(template=template, **arguments)

    # Typer reads a command's options from these two.
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _read_prompt(path: str | None) -> str | None:
    """Read a prompt from a file or a pipe, without the blank lines at its end."""
    if path is None:
        return None
    with concerning(path), open(path, "rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise UsageError(f"is over the limit of {size(MAX_TEXT_BYTES)} for a prompt")
        text = decode(data)
        if not text.strip():
            advice = "Leave the option out. --no-terse turns terseness off."
            raise FormatError("is empty", advice=advice)
    last_line_end = text.find("\n", len(text.rstrip(" \t\n")))
    return text if last_line_end < 0 else text[:last_line_end]
