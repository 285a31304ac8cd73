"""Write the files that are made from others. A test checks that each is current."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts.environment import ROOT
from sharp_gguf.cli.app import COMMANDS
from sharp_gguf.families.lfm25 import building

_COMMANDS = """\
# Command reference

Generated from `--help` by `python -m scripts.generate`. [Usage](usage.md) explains the options at
more length.
"""


def command_reference() -> str:
    sections = [_COMMANDS]
    for words in ([], *([name] for name in COMMANDS)):
        command = [sys.executable, "-m", "sharp_gguf", *words, "--help"]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        sections.append(f"## {' '.join(['sharp-gguf', *words])}\n\n```text\n{text}```\n")
    return "\n".join(sections)


FILES: dict[Path, Callable[[], str]] = {
    building.COMPACT_PATH: building.compact_source,
    ROOT / "docs" / "commands.md": command_reference,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make(), "utf-8", newline="\n")
