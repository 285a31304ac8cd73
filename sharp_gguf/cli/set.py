"""`sharp-gguf set`. The function's docstring is its help."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.commands.set import set_metadata
from sharp_gguf.errors import UsageError
from sharp_gguf.models.settings import MAX_ARRAY_ITEMS


def _pairs(words: list[str] | None, form: str, *, at_last: bool = False) -> dict[str, str]:
    """Split each word at an equals sign. `at_last` is for a token, which may hold one itself."""
    pairs: dict[str, str] = {}
    for word in words or ():
        split_at = word.rpartition if at_last else word.partition
        name, equals, value = split_at("=")
        if not (name and equals):
            advice = "Put quotes around a value that has spaces in it, such as an array."
            raise UsageError(f"`{word}` is not of the form {form}", advice=advice)
        if pairs.setdefault(name, value) != value:
            raise UsageError(f"`{name}` is given twice")
    return pairs


def set(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A GGUF, any of its shards, a model folder or hf://owner/repo:QUANT.",
        ),
    ],
    values: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            show_default=False,
            help="A token id can be given as the token, and an array is written as JSON, with "
            f"up to {MAX_ARRAY_ITEMS} items. A key of your own needs KEY:TYPE=VALUE.",
        ),
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="KEY", help="Take this key out.")] = None,
    token_type: Annotated[
        list[str] | None, Option(metavar="TOKEN=TYPE", help="Give a token a type, such as control.")
    ] = None,
    in_place: options.InPlace = False,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="OUT", help="Write a new file.")
    ] = None,
    split: options.Split = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Change the settings in a model's header.

    \b
    Examples:
      sharp-gguf set model.gguf "tokenizer.ggml.eos_token_id=<|im_end|>" --in-place
      sharp-gguf set model.gguf "qwen35.rope.dimension_sections=[11,11,10,0]" --in-place
      sharp-gguf set model.gguf --token-type "<think>=control" -o new.gguf
    """
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        result = set_metadata(
            model,
            _pairs(values, options.KEY_VALUE),
            remove=remove or (),
            token_types=_pairs(token_type, "TOKEN=TYPE", at_last=True),
            output=output,
            in_place=in_place,
            force=force,
            dry_run=dry_run,
            split=split,
            progress=partial(bars.file, output or model),
        )
    conclude([result], as_json=as_json, as_table=False, verb="set")
