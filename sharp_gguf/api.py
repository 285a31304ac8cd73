"""The public names, gathered from their modules. The package loads this on first use of one."""

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.commands.batch import batch
from sharp_gguf.commands.check import check, check_all
from sharp_gguf.commands.export import export
from sharp_gguf.commands.fix import fix
from sharp_gguf.commands.inspect import Inspection, diff, inspect, read_template
from sharp_gguf.commands.measure import measure
from sharp_gguf.commands.patch import patch
from sharp_gguf.commands.render import render
from sharp_gguf.commands.restore import restore
from sharp_gguf.commands.set import set_metadata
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
from sharp_gguf.jinja.text import Text
from sharp_gguf.measuring.report import Measurement
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.result import Result
