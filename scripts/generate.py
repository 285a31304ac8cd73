"""Write the files that are made from others. A test checks that each is current."""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scripts.environment import ROOT
from scripts.sample_model import make_model, stock_path
from sharp_gguf import check, fix, inspect
from sharp_gguf.checks.rule import Rule
from sharp_gguf.checks.rules import RULES
from sharp_gguf.cli import reports
from sharp_gguf.cli.app import COMMANDS
from sharp_gguf.families.lfm25 import building
from sharp_gguf.jinja.constructs import NEWER_LLAMA_ENGINE, REJECTED_BY
from sharp_gguf.overlay.mends import ORDER
from sharp_gguf.overlay.passes import description_of
from sharp_gguf.phrases import listed

_COMMANDS = """\
# Command reference

This page is generated from each command's `--help`, which also has examples. An option is
described under the first command that takes it.
"""
_RULES = """\
# The rules

A rule is one thing that `check` tests. [Checking](checking.md) says how to run the rules, and how
to read a report. "By hand" says how to cure a fault yourself, and "Mends" names
[what `fix` can do](#the-mends) about it. This page is generated from the rules themselves.
"""
_FIELDS = """\
# The fields of `--json`

This page is generated from real reports. [Scripting](scripting.md#json) says what the fields mean.
"""
_OPEN_MAPPINGS = ("defaults", "pins", "unmended", "skipped", "request")
"""The keys of these objects are data, and so no fields of ours."""
_SEVERITIES = {"error": "an error", "warning": "a warning"}
_LINE_CHARS = 100


def command_reference() -> str:
    """Return the page of every command's help. An option that several share is described once."""
    sections = [_COMMANDS]
    described: set[str] = set()
    for words in ([], *([name] for name in COMMANDS)):
        text, shared_flags = _without_described(_help_of(words), described)
        title = " ".join(["sharp-gguf", *words])
        section = f"## {title}\n\n```text\n{text}```\n"
        if shared_flags:
            section += f"\nIt also takes {listed(shared_flags)}.\n"
        sections.append(section)
        described.update(map(_on_one_line, _options_in(text)))
    return "\n".join(sections)


def _help_of(words: Sequence[str]) -> str:
    """Return what `--help` prints for a command, without its examples."""
    command = [sys.executable, "-m", "sharp_gguf", *words, "--help"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(r"  Examples?:\n(?:    .*\n)+\n", "", text)


def _options_in(help_text: str) -> list[str]:
    """Return the lines of each option in a command's help, with its description."""
    return re.findall(r"(?m)^  -.*\n(?: {4,}.*\n)*", help_text.partition("Options:")[2])


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _without_described(help_text: str, described: set[str]) -> tuple[str, list[str]]:
    """Take the options that are described already out of a help text, and return their flags."""
    flags = []
    for option in _options_in(help_text):
        if _on_one_line(option) in described:
            help_text = help_text.replace(option, "")
            flag = re.findall(r"--[\w-]+", option)[0]
            if flag != "--help":
                flags.append(f"`{flag}`")
    without_empty_groups = re.sub(r"\nOptions.*:\n(?=\n|\Z)", "", help_text)
    return without_empty_groups, flags


def rules_page() -> str:
    """Return the page of the rules, the mends, and the Jinja that some engine rejects."""
    mend_rows = "".join(f"| `{mend.name}` | {description_of(mend)} |\n" for mend in ORDER)
    sections = [
        _RULES,
        *map(_rule_section, RULES),
        "## The mends\n\nThey are listed in the order in which they run.\n",
        f"| mend | what it does |\n|---|---|\n{mend_rows}",
        "## What other engines reject\n",
        _rejected_table(),
    ]
    return "\n".join(sections)


def _rule_section(rule: Rule) -> str:
    title = rule.title.replace("</think>", "`</think>`")
    sentences = [
        f"The template passes if it {title}.",
        f"`check` reports {_SEVERITIES[rule.severity]} if {rule.fails_if}",
        f"**By hand:** {rule.advice}",
    ]
    if rule.mends:
        names = ", ".join(f"`{mend.name}`" for mend in rule.mends)
        sentences.append(f"**Mends:** {names}.")
    text = textwrap.fill(" ".join(sentences), _LINE_CHARS, break_on_hyphens=False)
    return f"## `{rule.id}`\n\n{text}\n"


def _rejected_table() -> str:
    """Return a table with one row for each set of engines that reject the same constructs."""
    constructs_by_engines = defaultdict[str, list[str]](list)
    for construct, engines in REJECTED_BY.items():
        names = ", ".join(engines)
        if construct in NEWER_LLAMA_ENGINE.takes:
            names = names.replace("llama.cpp", f"llama.cpp before build {NEWER_LLAMA_ENGINE.build}")
        constructs_by_engines[names].append(str(construct).replace("|", "\\|"))
    table = "| rejected by | constructs |\n|---|---|\n"
    for names, constructs in constructs_by_engines.items():
        table += f"| {names} | {'; '.join(constructs)} |\n"
    return table


def fields_page() -> str:
    """Return the page of JSON fields, read from real reports on a sample model."""
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder, "m.gguf"), stock_path("lfm2_2_5_v3").read_text("utf-8"))
        report = check(model)
        failed = tuple(finding for finding in report.findings if not finding.passed)
        samples = {
            "inspect": reports.inspection(inspect(model)[0]),
            "check": reports.check(replace(report, findings=failed)),
            "patch, batch, set, fix and restore": reports.result(fix(model, dry_run=True)[0]),
        }
    sections = [_FIELDS]
    for title, sample in samples.items():
        rows = "".join(_field_rows(sample, "files"))
        sections.append(f"## {title}\n\n| object | its fields |\n|---|---|\n{rows}")
    return "\n".join(sections)


def _field_rows(value: object, path: str) -> Iterator[str]:
    """Yield a table's row for each object in a JSON value. A list's first item stands for all."""
    if isinstance(value, list | tuple) and value:
        value = value[0]
    if not isinstance(value, dict) or path.rpartition(".")[2] in _OPEN_MAPPINGS:
        return
    keys = ", ".join(f"`{key}`" for key in value)
    yield f"| `{path}` | {keys} |\n"
    for key, inner in value.items():
        yield from _field_rows(inner, f"{path}.{key}")


FILES: dict[Path, Callable[[], str]] = {
    building.COMPACT_PATH: building.compact_source,
    ROOT / "docs" / "commands.md": command_reference,
    ROOT / "docs" / "fields.md": fields_page,
    ROOT / "docs" / "rules.md": rules_page,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make(), "utf-8", newline="\n")
