"""`sharp-gguf patch`. The function's docstring is its help."""

import glob
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.cli.template_flags import with_template_flags
from sharp_gguf.commands import patch as library
from sharp_gguf.errors import UsageError, concerning
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.stores.selecting import installed_as


@with_template_flags
def patch(
    paths: Annotated[
        list[str],
        Argument(
            metavar="IN [OUT]",
            help="IN is a GGUF, any of its shards, a model folder, ollama://NAME or "
            "hf://owner/repo:QUANT. OUT is the new file, a folder for it, or ollama://NAME. "
            "With --in-place, any number of models.",
        ),
    ],
    in_place: options.InPlace = False,
    *,
    template: TemplateOptions,
    split: options.Split = False,
    relink: options.Relink = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    verify: options.Verify = False,
    pad: options.Pad = None,
    as_json: options.Json = False,
) -> None:
    """Embed Sharp in an LFM2.5 model, or another template in any.

    \b
    Examples:
      sharp-gguf patch model.gguf model-sharp.gguf
      sharp-gguf patch models/*.gguf --in-place --no-terse
      sharp-gguf patch owner/repo:Q4_K_M --relink
      sharp-gguf patch qwen.gguf --in-place --template fixed.jinja
      sharp-gguf patch ollama://lfm2.5 ollama://lfm2.5-sharp
      sharp-gguf patch hf://owner/repo:Q4_K_M model.gguf
    """
    shared_arguments: dict[str, Any] = {
        "in_place": in_place,
        "template": template,
        "split": split,
        "pad": pad,
        "force": force,
        "dry_run": dry_run,
        "verify": verify,
        "relink": relink,
    }
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        are_many = (in_place or relink) and _are_many(paths)
        if are_many:
            from sharp_gguf.commands.batch import batch

            results = batch(paths, **shared_arguments, progress=bars.file, overall=bars.overall)
        elif len(paths) > 2:
            advice = "For many models, give --in-place, or use `batch` with --out-dir."
            raise UsageError("a patched copy is made of one model at a time", advice=advice)
        else:
            results = [
                library.patch(*paths, **shared_arguments, progress=partial(bars.file, paths[-1]))
            ]
    conclude(results, as_json=as_json, as_table=are_many)


def _are_many(paths: list[str]) -> bool:
    """Tell whether the words stand for several models that are each to be changed in place."""
    first = Path(os.path.expanduser(paths[0]))
    if len(paths) == 1 and first.is_dir():
        return not _is_one_model(first)
    if len(paths) > 2 or any(map(_is_a_wildcard, paths)):
        return True
    # A second path that is not there was meant as an output.
    if len(paths) == 2:
        return os.path.lexists(os.path.expanduser(paths[1])) or _is_installed(paths[1])
    return False


def _is_installed(name: str) -> bool:
    """Tell whether a word that is no path is the name of an installed model."""
    return any(model.listed_as for model in installed_as(name, hub_as_cache=True))


def _is_one_model(folder: Path) -> bool:
    """Tell a model folder from a folder that has models in it."""
    from sharp_gguf.models.folder import opens_as_a_model

    with concerning(folder):
        names = set(os.listdir(folder))
    return opens_as_a_model(names)


def _is_a_wildcard(path: str) -> bool:
    """Tell whether it matches other files than itself. Some shells leave wildcards to us."""
    if set(path).isdisjoint("*?["):
        return False
    return glob.glob(path, recursive=True) not in ([], [path])
