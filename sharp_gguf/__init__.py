"""Change the chat template inside a model file: fast, checked and undoable.

Each name is loaded when it is first used, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
    from sharp_gguf.commands.batch import batch
    from sharp_gguf.commands.check import check
    from sharp_gguf.commands.export import export
    from sharp_gguf.commands.inspect import Inspection, diff, inspect, read_template
    from sharp_gguf.commands.patch import patch
    from sharp_gguf.commands.render import render
    from sharp_gguf.commands.restore import restore
    from sharp_gguf.decoding import Text
    from sharp_gguf.errors import (
        FormatError,
        RefusedError,
        SharpError,
        StorageError,
        TemplateError,
        UnsupportedError,
        UsageError,
    )
    from sharp_gguf.families.identity import Identity
    from sharp_gguf.planning.options import TemplateOptions
    from sharp_gguf.planning.result import Result

__version__ = "0.1.0"
__all__ = [
    "CheckReport", "Finding", "FormatError", "Identity", "Inspection", "Mismatch", "RefusedError",
    "Result", "SharpError", "StorageError", "TemplateError", "TemplateOptions", "Text",
    "UnsupportedError", "UsageError", "batch", "check", "diff", "export", "inspect", "patch",
    "read_template", "render", "restore",
]  # fmt: skip

_HOMES = {
    "checks.findings": "CheckReport Finding Mismatch",
    "commands.render": "render",
    "commands.check": "check",
    "errors": "FormatError RefusedError SharpError StorageError TemplateError UnsupportedError "
    "UsageError",
    "commands.inspect": "Inspection diff inspect read_template",
    "commands.export": "export",
    "commands.batch": "batch",
    "planning.options": "TemplateOptions",
    "commands.restore": "restore",
    "planning.result": "Result",
    "commands.patch": "patch",
    "families.identity": "Identity",
    "decoding": "Text",
}


def _load(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker that saw this would accept any name
    __getattr__ = _load
