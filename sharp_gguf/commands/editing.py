"""Resolving what a command's template options name, so that planning sees only opened models."""

from sharp_gguf.errors import concerning
from sharp_gguf.models.base import Target
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find


def open_source(options: TemplateOptions) -> Target | None:
    """Open the source that the options name, if any, and refuse an unknown runtime or rule."""
    if options.runtime is not None:
        from sharp_gguf.runtimes.known import named

        named(options.runtime)
    if options.ignore:
        from sharp_gguf.families.findings import rule_ids  # which loads the rules

        rule_ids(options.ignore)
    if options.source is None:
        return None
    with concerning(options.source, UNCHANGED):
        return open_template(find(options.source))
