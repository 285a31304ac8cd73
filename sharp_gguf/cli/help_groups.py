"""The groups in which `--help` lists a command's options."""

from typing import Any

from typer.core import TyperCommand

EVERYDAY = "Options"
PROMPTS = "Options for prompts and template variables"
TEMPLATES = "Options for choosing the template"
RULES = "Options for rules and runtimes"
COMPARING = "Options for comparing"
SERVER = "Options for llama-server"
WRITING = "Options for writing the file"
_ORDER = ("Arguments", EVERYDAY, PROMPTS, TEMPLATES, RULES, COMPARING, SERVER, WRITING)


class GroupedCommand(TyperCommand):
    """A command whose plain help groups its options, which Typer does only in Rich's boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List each option under its `rich_help_panel`. One without is an everyday option."""
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _ORDER}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or EVERYDAY
            if parameter.param_type_name == "argument":
                heading = "Arguments"
            record = parameter.get_help_record(ctx)
            if record:
                groups[heading].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
