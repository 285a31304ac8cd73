"""Write the files that are made from others. A test checks that each is current."""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from scripts.environment import ROOT
from scripts.sample_model import make_model, stock_path
from sharp_gguf import check, fix, inspect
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

Generated from `--help`, which also has examples, by `python -m scripts.generate`. An option is
described under the first command that takes it.
"""
_RULES = """\
# The rules

Generated from `sharp_gguf/checks/rules` by `python -m scripts.generate`. [Checking](checking.md)
says how to run them, and how to read a report.
"""
_FIELDS = """\
# The fields of `--json`

Generated from real reports by `python -m scripts.generate`. [Scripting](scripting.md#json) says
what they mean.
"""
_OPEN_MAPPINGS = ("defaults", "pins", "unmended", "skipped", "request")
_A = {"error": "an error", "warning": "a warning"}


def command_reference() -> str:
    """Write the page of each command's help. An option that several have is described once."""
    sections, described = [_COMMANDS], set[str]()
    for words in ([], *([name] for name in COMMANDS)):
        command = [sys.executable, "-m", "sharp_gguf", *words, "--help"]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        text, again = re.sub(r"  Examples?:\n(?:    .*\n)+\n", "", text), []
        for option in re.findall(r"(?m)^  -.*\n(?: {4,}.*\n)*", text.partition("Options:")[2]):
            if (gist := " ".join(option.split())) in described:
                text = text.replace(option, "")
                again += [f"`{flag}`" for flag in re.findall(r"--[\w-]+", gist)[:1]]
            described.add(gist)
        text = re.sub(r"\nOptions.*:\n(?=\n|\Z)", "", text)  # a group that is now empty
        more = f"\nIt also takes {listed(again)}.\n" if again else ""
        sections.append(f"## {' '.join(['sharp-gguf', *words])}\n\n```text\n{text}```\n{more}")
    return "\n".join(sections)


def rules_page() -> str:
    """Write the page that describes each rule, each mend and what other engines reject."""
    sections = [_RULES]
    for rule in RULES:
        title = rule.title.replace("</think>", "`</think>`")
        mended = ", ".join(f"`{mend.name}`" for mend in rule.mends)
        text = f"The template passes if it {title}. "
        text += f"`check` reports {_A[rule.severity]} if {rule.fails_if}"
        text += f" **By hand:** {rule.advice}" + (f" **Mends:** {mended}." if mended else "")
        sections.append(f"## `{rule.id}`\n\n{textwrap.fill(text, 100, break_on_hyphens=False)}\n")
    groups = defaultdict[str, list[str]](list)
    for name, engines in REJECTED_BY.items():
        is_old = name in NEWER_LLAMA_ENGINE.takes
        by = (
            f"{own} before build 11549" if is_old and own == "llama.cpp" else own for own in engines
        )
        groups[", ".join(by)].append(str(name).replace("|", "\\|"))
    rejected = "".join(f"| {by} | {'; '.join(names)} |\n" for by, names in groups.items())
    mends = "".join(f"| `{mend.name}` | {description_of(mend)} |\n" for mend in ORDER)
    sections += [
        "## The mends\n\nThey are listed in the order in which they run.\n",
        f"| mend | what it does |\n|---|---|\n{mends}",
        "## What other engines reject\n",
    ]
    return "\n".join([*sections, f"| rejected by | constructs |\n|---|---|\n{rejected}"])


def fields_page() -> str:
    """Write the page that lists the JSON reports' fields, taken from real reports."""

    def rows(value: object, path: str) -> Iterator[str]:
        value = value[0] if isinstance(value, list | tuple) and value else value
        if isinstance(value, dict) and path.rpartition(".")[2] not in _OPEN_MAPPINGS:
            yield f"| `{path}` | {', '.join(f'`{key}`' for key in value)} |\n"
            for key, inner in value.items():
                yield from rows(inner, f"{path}.{key}")

    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder, "m.gguf"), stock_path("lfm2_2_5_v3").read_text("utf-8"))
        report = check(model)
        failed = tuple(finding for finding in report.findings if not finding.passed)
        samples = {
            "inspect": reports.inspection(inspect(model)[0]),
            "check": reports.check(replace(report, findings=failed)),
            "patch, batch, set, fix and restore": reports.result(fix(model, dry_run=True)[0]),
        }
    tables = (
        f"## {name}\n\n| object | its fields |\n|---|---|\n{''.join(rows(sample, 'files'))}"
        for name, sample in samples.items()
    )
    return "\n".join([_FIELDS, *tables])


FILES: dict[Path, Callable[[], str]] = {
    building.COMPACT_PATH: building.compact_source,
    ROOT / "docs" / "commands.md": command_reference,
    ROOT / "docs" / "fields.md": fields_page,
    ROOT / "docs" / "rules.md": rules_page,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make(), "utf-8", newline="\n")
