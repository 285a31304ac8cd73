"""Check, mend and change the chat template inside a model file.

The names below load on first use, so that the command line pays only for the command that runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from sharp_gguf.version import __version__ as __version__

__all__ = [
    "CheckReport", "Finding", "FormatError", "Identity", "Inspection", "Measurement", "Mismatch",
    "RefusedError", "Result", "SharpError", "StorageError", "TemplateError", "TemplateOptions",
    "Text", "UnsupportedError", "UsageError", "batch", "check", "check_all", "diff", "export",
    "fix", "inspect", "measure", "patch", "read_template", "render", "restore", "set_metadata",
]  # fmt: skip

if TYPE_CHECKING:
    from sharp_gguf.api import *  # noqa: F403
else:  # a type checker that saw these would accept any name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("sharp_gguf.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
