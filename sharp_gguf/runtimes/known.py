"""The list of runtimes."""

from collections.abc import Collection, Sequence, Set
from importlib import import_module

from sharp_gguf.errors import UsageError
from sharp_gguf.phrases import listed
from sharp_gguf.runtimes.parsers import Parser
from sharp_gguf.runtimes.runtime import OTHER_HOSTS, Runtime, ServerError

_MODULES = ("llama_cpp", "transformers", "mlx_lm", "vllm")

RUNTIMES: tuple[Runtime, ...] = tuple(
    runtime for name in _MODULES for runtime in import_module(f"{__package__}.{name}").RUNTIMES
)
NAMES = tuple(dict.fromkeys(runtime.name for runtime in RUNTIMES))
ALL_NAMES = (*NAMES, OTHER_HOSTS.name)
"""With the stand-in for other hosts, which a user cannot ask for."""
SEARCHED = (
    *dict.fromkeys(word for runtime in RUNTIMES for word in runtime.searched),
    # Ollama takes a template with either of the first two to support tools. SGLang passes lists
    # of parts for the next four, and looks for reasoning in another way for the last.
    *("tools", "tool_call", "image", "audio", "video", "vision", "thinking"),
)
"""Texts whose mere presence in a template changes what a runtime does."""

LLAMA_CPP = RUNTIMES[0]
"""Its older build. Its own program can render in place of its imitation."""
REFERENCE = next(runtime for runtime in RUNTIMES if runtime.is_reference)
"""Vendors write their templates for it."""


STAND_IN_FIRST = (OTHER_HOSTS, *RUNTIMES)
"""For a search that prefers the one that changes no request."""


def named(name: str | None, has_program: bool = False) -> tuple[Runtime, ...]:
    """All of them if there is no name. A `llama-server` program implies its runtime."""
    if name not in (None, *NAMES):
        raise UsageError(f"no runtime `{name}`; there are: {', '.join(NAMES)}")
    if has_program and name not in (None, LLAMA_CPP.name):
        raise UsageError("--llama-server judges for llama.cpp, and --runtime names another")
    if has_program:
        return (LLAMA_CPP,)
    return tuple(runtime for runtime in RUNTIMES if name in (None, runtime.name))


def reference() -> Runtime:
    """Return the runtime for which vendors write their templates."""
    return next(runtime for runtime in RUNTIMES if runtime.is_reference)


def runnable() -> Runtime:
    """Return the runtime whose own program can render in place of its imitation."""
    return next(runtime for runtime in RUNTIMES if runtime.can_render)


def read_logged_error(error: str) -> ServerError:
    """Take apart an error from the one kind of server whose logs we read."""
    read_error = next(filter(None, (runtime.read_error for runtime in RUNTIMES)))
    return read_error(error)


def parsers_for(template: str) -> list[Parser]:
    """Return the parser for the model's replies in each runtime that picks one by the source."""
    return [runtime.parser_for(template) for runtime in RUNTIMES if runtime.parser_for]


def stops_by_name(tokens: Set[str]) -> frozenset[str]:
    """The tokens at which some runtime stops, though no stop id names them."""
    finders = filter(None, (runtime.stops_by_name for runtime in RUNTIMES))
    return frozenset().union(*(find(tokens) for find in finders))


def unsplit_by_name(tokens: Set[str]) -> frozenset[str]:
    finders = filter(None, (runtime.unsplit_by_name for runtime in RUNTIMES))
    return frozenset().union(*(find(tokens) for find in finders))


def for_form(form: str) -> tuple[Runtime, ...]:
    """Those that load a model of this form. A lone template may end up in any."""
    return tuple(
        runtime for runtime in (*RUNTIMES, OTHER_HOSTS) if form in (*runtime.formats, "file")
    )


def supplier_of(kwarg: str) -> str | None:
    """In words, the runtime that gives a template this kwarg unasked, if one does."""
    suppliers = [runtime for runtime in RUNTIMES if kwarg in runtime.supplied_kwargs]
    builds = builds_among(suppliers, RUNTIMES)
    which = f" build {builds[0]} and later" if builds else ""
    return f"{suppliers[0].name}{which}" if suppliers else None


def with_builds(name: str, builds: Sequence[int]) -> str:
    """Put into words a runtime and those of `builds` that are its own, if any are."""
    known = [runtime.engine.build for runtime in RUNTIMES if runtime.name == name]
    its_builds = [build for build in builds if build in known]
    return f"{name} build {listed(its_builds)}" if its_builds else name


def names_among(met: Collection[Runtime], tried: Collection[Runtime]) -> tuple[str, ...]:
    """Return the names of the runtimes that meet a fault, each once, in the order of `tried`."""
    return tuple(dict.fromkeys(runtime.name for runtime in tried if runtime in met))


def builds_among(met: Collection[Runtime], tried: Collection[Runtime]) -> tuple[int, ...]:
    """The builds that meet a fault, if another build that was tried does not."""
    some, every = ({runtime.engine.build for runtime in group} - {0} for group in (met, tried))
    return () if some == every else tuple(sorted(some))
