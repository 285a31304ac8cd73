"""The list of runtimes."""

from collections.abc import Collection, Set
from importlib import import_module

from sharp_gguf.errors import UsageError
from sharp_gguf.runtimes.runtime import Runtime

_MODULES = ("llama_cpp", "transformers", "mlx_lm", "vllm")

RUNTIMES: tuple[Runtime, ...] = tuple(
    runtime for name in _MODULES for runtime in import_module(f"{__package__}.{name}").RUNTIMES
)
NAMES = tuple(dict.fromkeys(runtime.name for runtime in RUNTIMES))
SEARCHED = (
    *dict.fromkeys(word for runtime in RUNTIMES for word in runtime.searched),
    # Ollama takes a template with either of the first two to support tools. SGLang passes lists
    # of parts for the third, and looks for reasoning in another way for the last.
    *("tools", "tool_call", "image", "thinking"),
)
"""Texts whose mere presence in a template changes what a runtime does."""

WITH_A_PROGRAM = RUNTIMES[0]
"""The one whose own program can render in place of its imitation."""
REFERENCE = next(runtime for runtime in RUNTIMES if runtime.name == "transformers")
"""Vendors write their templates for it."""


def named(name: str | None, has_program: bool = False) -> tuple[Runtime, ...]:
    """All of them if there is no name. A `llama-server` program implies its runtime."""
    if name not in (None, *NAMES):
        raise UsageError(f"no runtime `{name}`; there are: {', '.join(NAMES)}")
    if has_program and name not in (None, WITH_A_PROGRAM.name):
        raise UsageError("--llama-server judges for llama.cpp, and --runtime names another")
    if has_program:
        return (WITH_A_PROGRAM,)
    return tuple(runtime for runtime in RUNTIMES if name in (None, runtime.name))


def stops_by_name(tokens: Set[str]) -> frozenset[str]:
    """The tokens at which some runtime stops, though no stop id names them."""
    finders = filter(None, (runtime.stops_by_name for runtime in RUNTIMES))
    return frozenset().union(*(find(tokens) for find in finders))


def whole_by_name(tokens: Set[str]) -> frozenset[str]:
    finders = filter(None, (runtime.whole_by_name for runtime in RUNTIMES))
    return frozenset().union(*(find(tokens) for find in finders))


def supplier_of(kwarg: str) -> str | None:
    """The name of a runtime that gives a template this kwarg unasked."""
    return next((runtime.name for runtime in RUNTIMES if kwarg in runtime.supplied_kwargs), None)


def builds_among(met: Collection[Runtime], tried: Collection[Runtime]) -> tuple[int, ...]:
    """The builds that meet a fault, if another build that was tried does not."""
    some, every = ({runtime.engine.build for runtime in group} - {0} for group in (met, tried))
    return () if some == every else tuple(sorted(some))
