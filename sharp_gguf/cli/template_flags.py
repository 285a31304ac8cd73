"""The flags that say which template is wanted, which every command that makes one shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from sharp_gguf.cli import options, terminal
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
            help="Keep the template, and put mends and terseness before it. Liquid's stock "
            "template gives way to Sharp.",
        ),
    ] = False,
    terse: Annotated[
        bool | None,
        Option(
            "--terse/--no-terse",
            help="Whether the terseness prompt is on when a request does not say. At first it "
            "is on, but off for fix.",
            show_default=False,
        ),
    ] = None,
    keep_cache: options.KeepCache = None,
    thinking: Annotated[
        str | None,
        Option(
            metavar="LEVEL",
            help="Pin the template's own switch: off, on, low, medium or high. auto unpins it.",
        ),
    ] = None,
    terse_prompt: Annotated[
        str | None, Option(metavar="FILE", help="Other wording for the terseness prompt.")
    ] = None,
    system: Annotated[
        str | None, Option(metavar="FILE", help="The system prompt for a request that has none.")
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Sharp's profile: think, standard, early or vision. By default the model's, or "
            "think if there is no model.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--template",
            metavar="SOURCE",
            help="Embed this in place of Sharp: a .jinja file, a tokenizer_config.json, a GGUF, "
            "a model folder or hf://owner/repo/path.",
        ),
    ] = None,
    default: Annotated[
        list[str] | None,
        Option(
            metavar=options.KEY_VALUE,
            help="Bake in a kwarg that a request can override. VALUE is JSON, else a string.",
        ),
    ] = None,
    pin: Annotated[
        list[str] | None,
        Option(metavar=options.KEY_VALUE, help="Bake in a kwarg that nothing overrides."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Take back an earlier choice: system, terse-prompt, portable, runtime, a baked "
            "kwarg's name, or all. overlay takes that off, and template goes back to Sharp.",
        ),
    ] = None,
    runtime: Annotated[
        str | None,
        Option(metavar="NAME", help="Also mend for this runtime, which does not load it."),
    ] = None,
    ignore: options.Ignore = None,
    portable: Annotated[
        bool, Option("--portable", help="Leave out the generation tags, which some engines reject.")
    ] = False,
    skip_checks: Annotated[
        bool,
        Option(
            "--skip-checks",
            help="Accept a --template that fails a check, or an Ollama that would ignore it.",
        ),
    ] = False,
) -> TemplateOptions:
    files = {"--terse-prompt": terse_prompt, "--system": system}
    return TemplateOptions(
        overlay=overlay,
        terse=terse,
        keep_cache=keep_cache,
        thinking=thinking,
        terse_prompt=None if terse_prompt is None else _wording(terse_prompt),
        system=None if system is None else _wording(system),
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
    """Show Typer all those flags in the place of the command's keyword `template`."""
    flags = inspect.signature(_from_flags).parameters
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, declared in inspect.signature(command).parameters.items()
        for parameter in (flags.values() if name == "template" else [declared])
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        with terminal.ending_on_errors(given.get("as_json", False)):
            template = _from_flags(**{name: given.pop(name) for name in flags})
        command(template=template, **given)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _wording(path: str) -> str:
    """Read a prompt from a file or a pipe, without the blank lines at its end."""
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
