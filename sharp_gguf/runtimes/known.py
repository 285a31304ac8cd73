"""The list of runtimes, and the questions that are asked of all of them."""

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
"""Each build of a program is a runtime of its own here, under the same name."""
NAMES = tuple(dict.fromkeys(runtime.name for runtime in RUNTIMES))
"""A user can give any of these to `--runtime`."""
ALL_NAMES = (*NAMES, OTHER_HOSTS.name)
"""Reports also name the stand-in for other hosts, which a user cannot ask for."""
STAND_IN_FIRST = (OTHER_HOSTS, *RUNTIMES)
"""A search in this order prefers the runtime that changes no request."""

_SEARCHED_BY_OLLAMA = ("tools", "tool_call")
"""Ollama takes a template with either of these to support tools."""
_SEARCHED_BY_SGLANG = ("image", "audio", "video", "vision", "thinking")
"""SGLang passes lists of parts for the first four, and finds reasoning otherwise for the last."""
SEARCHED = (
    *dict.fromkeys(text for runtime in RUNTIMES for text in runtime.searched),
    *_SEARCHED_BY_OLLAMA,
    *_SEARCHED_BY_SGLANG,
)
"""The mere presence of one of these texts in a template changes what some runtime does."""


def named(name: str | None, has_program: bool = False) -> tuple[Runtime, ...]:
    """Return the builds of the runtime with this name, or all runtimes if there is no name.

    `has_program` says that the user has given a `llama-server`, which implies its runtime.
    """
    if name not in (None, *NAMES):
        raise UsageError(f"no runtime `{name}`; there are: {', '.join(NAMES)}")
    if not has_program:
        return tuple(runtime for runtime in RUNTIMES if name in (None, runtime.name))
    if name not in (None, runnable().name):
        raise UsageError(
            f"--llama-server runs llama.cpp, but --runtime asks for {name}",
            advice="Leave one of them out.",
        )
    return (runnable(),)


def reference() -> Runtime:
    """Return the runtime for which vendors write their templates."""
    return next(runtime for runtime in RUNTIMES if runtime.is_reference)


def runnable() -> Runtime:
    """Return the runtime whose own program can render in place of its imitation."""
    return next(runtime for runtime in RUNTIMES if runtime.can_render)


def read_logged_error(error: str) -> ServerError:
    """Take apart an error from the one kind of server whose logs we read."""
    read_error = next(runtime.read_error for runtime in RUNTIMES if runtime.read_error)
    return read_error(error)


def parsers_for(template: str) -> list[Parser]:
    """Return the parser for the model's replies in each runtime that picks one by the source."""
    return [runtime.parser_for(template) for runtime in RUNTIMES if runtime.parser_for]


def stops_by_name(tokens: Set[str]) -> frozenset[str]:
    """Return the tokens at which some runtime stops, whether or not a stop id names them."""
    stops: set[str] = set()
    for runtime in RUNTIMES:
        if runtime.stops_by_name:
            stops |= runtime.stops_by_name(tokens)
    return frozenset(stops)


def unsplit_by_name(tokens: Set[str]) -> frozenset[str]:
    """Return the tokens that some runtime never splits, whatever type the model gives them."""
    unsplit: set[str] = set()
    for runtime in RUNTIMES:
        if runtime.unsplit_by_name:
            unsplit |= runtime.unsplit_by_name(tokens)
    return frozenset(unsplit)


def for_form(form: str) -> tuple[Runtime, ...]:
    """Return the runtimes that load a model of this form. A lone template may end up in any."""
    candidates = (*RUNTIMES, OTHER_HOSTS)
    return tuple(runtime for runtime in candidates if form == "file" or form in runtime.formats)


def supplier_of(kwarg: str) -> str | None:
    """Name the runtime that gives a template this kwarg unasked, or return None if none does."""
    suppliers = [runtime for runtime in RUNTIMES if kwarg in runtime.supplied_kwargs]
    if not suppliers:
        return None
    builds = builds_among(suppliers, RUNTIMES)
    if builds:
        return f"{suppliers[0].name} build {builds[0]} and later"
    return suppliers[0].name


def with_builds(name: str, builds: Sequence[int]) -> str:
    """Put into words a runtime and those of `builds` that are its own, if any are."""
    known_builds = [runtime.engine.build for runtime in RUNTIMES if runtime.name == name]
    its_builds = [build for build in builds if build in known_builds]
    return f"{name} build {listed(its_builds)}" if its_builds else name


def names_among(met: Collection[Runtime], tried: Collection[Runtime]) -> tuple[str, ...]:
    """Return the names of the runtimes that meet a fault, each once, in the order of `tried`."""
    return tuple(dict.fromkeys(runtime.name for runtime in tried if runtime in met))


def builds_among(met: Collection[Runtime], tried: Collection[Runtime]) -> tuple[int, ...]:
    """Return the builds that meet a fault, or none if every build that was tried meets it."""
    affected = _builds_of(met)
    if affected == _builds_of(tried):
        return ()
    return tuple(sorted(affected))


def _builds_of(runtimes: Collection[Runtime]) -> set[int]:
    return {runtime.engine.build for runtime in runtimes if runtime.engine.build}
