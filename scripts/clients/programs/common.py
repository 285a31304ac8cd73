"""The tool and the questions that the libraries' agents share."""

from pathlib import Path
from typing import Literal

INSTRUCTIONS = "Answer from the files."
QUESTIONS = ("Read the three files.", "Which is the longest?", "And the shortest?")


def read(path: str, lines: int | None = None, case: Literal["kept", "upper"] = "kept") -> str:
    """Read a file.

    Args:
        path: The name of the file.
        lines: How many lines to read.
        case: What becomes of small letters.
    """
    text = "\n".join(Path(path).read_text().splitlines()[:lines])
    return text.upper() if case == "upper" else text
