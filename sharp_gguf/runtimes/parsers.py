"""The parser that reads a model's replies. Of the runtimes, only llama.cpp's choice is known.

`patch` and `inspect` report it, so this module loads no imitation of a runtime.
"""

from typing import NamedTuple

from sharp_gguf.runtimes.llama_parsers import CALLING_IN_PYTHON, OTHER, llama_cpp_parser


class Parser(NamedTuple):
    """The code with which a runtime reads a model's replies, as it picks that for a template."""

    name: str
    is_derived: bool = False
    """Whether the runtime knows none for the template, and works one out by rendering."""
    calls_in_python: bool = False
    """Whether it reads a tool call as Python, as in `[weather(city="Paris")]`."""


def parser_for(template: str) -> Parser:
    """Describe the parser that a template's source calls for."""
    name = llama_cpp_parser(template)
    return Parser(name, is_derived=name == OTHER, calls_in_python=name in CALLING_IN_PYTHON)


def parser_in_words(name: str | None) -> str:
    """Name llama.cpp's parser for a model's replies. JSON calls the general one `other`."""
    return "general" if name == OTHER else name or ""
