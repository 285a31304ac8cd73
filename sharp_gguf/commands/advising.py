"""Which command to advise for a model or a lone template, in the form that works where it is."""

from sharp_gguf.families.known import edited_templates, match_family
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.template_file import ServerTemplate
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import Run, TemplateOptions
from sharp_gguf.stores.known import store_of


def takes_sharp(target: Target) -> bool:
    """Tell whether it is a model that Sharp is made for, and has its vendor's template or none.

    A lone template never does. Whoever checks one is its author, and wants that template mended.
    """
    if not isinstance(target, Model):
        return False
    match = match_family(target)
    return bool(match.bundled) and not (match.has_foreign_template or match.identity.is_our_work)


def mending_command(target: Target, runtime: str | None = None) -> Command:
    """Return `patch` for a model that takes Sharp, and else `fix`. It names no model yet."""
    options = TemplateOptions(runtime=runtime)
    if takes_sharp(target):
        return Command("patch", template=options)
    discards_an_edit = isinstance(target, Model) and bool(edited_templates(target))
    return Command("fix", template=options, run=Run(force=discards_an_edit))


def advised(command: Command, target: Target, address: str | None = None) -> Command | None:
    """Aim a command at the target, or return None if no command can reach that.

    A model is changed itself if its store allows that, and else a copy is. A template whose model
    is not at hand is exported. `address` is a shorter name for the target.
    """
    if isinstance(target, ServerTemplate):
        return None
    store = store_of(target.location)
    if not isinstance(target, Model):
        if edited_templates(target):  # its author made that edit, and an export would lose it
            return None
        return command.as_an_export(target, store.unused_template_copy_at())
    if store.gives_only_its_template(target):
        match = match_family(target)
        if match.bundled and match.identity.kind == "stock":
            command = command.with_template(profile=match.identity.profile)
        return command.as_an_export(target, store.unused_template_copy_at())
    return store.advised(command, target, address)
