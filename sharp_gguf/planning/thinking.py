"""Turning a level of thinking into pins that never put reasoning into the answer."""

from dataclasses import replace

from sharp_gguf.checks.thinking import ThinkingSwitches
from sharp_gguf.errors import RefusedError, UsageError
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja.baking import Baked, ThinkingPins
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.runtimes import reasoning_parsers


def pins_for(level: str, switches: ThinkingSwitches) -> Baked:
    """Return the pins for a level. All but `off` give way to a request that says off.

    A server that is told "off" looks for no reasoning, so the prompt must not ask for any.
    """
    kwargs = switches.levels[level]
    unless = {} if level == "off" else switches.ways_off
    return Baked(pins=kwargs, thinking=ThinkingPins(level, tuple(sorted(kwargs)), unless))


def warnings_for_a_folder(
    level: str, switches: ThinkingSwitches, architecture: str | None, *, may_refuse: bool
) -> list[str]:
    """Say where a folder's server would disagree with the prompt, or refuse the level for that."""
    kwargs = switches.levels[level]
    if level == "off":
        return [reasoning_parsers.needed_for_off(kwargs)]
    is_a_surprise = switches.is_off_unasked and switches.opens_a_block
    harm = reasoning_parsers.why_not_on(architecture, kwargs) if is_a_surprise else None
    if harm is None:
        return []
    cause, cure = f"with --thinking {level}, {harm[0]}", harm[1]
    if may_refuse:
        advice = f"{cure}\n--thinking auto leaves it to the request. --skip-checks pins it anyway."
        raise RefusedError(cause, advice=advice)
    return [f"{cause}. {cure.removesuffix('.')}"]


def with_one_say(
    wanted: Choices, switches: ThinkingSwitches, options: TemplateOptions, earlier: Identity
) -> Choices:
    """Settle whether the level or a baked kwarg decides on thinking: the later one does."""
    given = {*options.defaults, *options.pins}
    if wanted.thinking is None and options.thinking is None and earlier.is_outdated:
        wanted = _with_level_recognised(wanted, switches, given)
    level_keys = set(switches.levels.get(wanted.thinking or "", ()))
    if options.thinking is None:
        is_overruled = level_keys & {*wanted.kwargs.values, *options.drop}
        return replace(wanted, thinking=None) if is_overruled else wanted
    for key in sorted(given & level_keys):
        raise UsageError(
            f"--thinking {options.thinking} sets `{key}`, so leave its --default or --pin out"
        )
    overruled = level_keys | (switches.keys & wanted.kwargs.pins.keys())
    return replace(wanted, kwargs=wanted.kwargs.without(*(overruled - given)))


def _with_level_recognised(wanted: Choices, switches: ThinkingSwitches, given: set[str]) -> Choices:
    """Find the level behind the pins of release 0.5.0, which kept no record of it."""
    pins = {key: value for key, value in wanted.kwargs.pins.items() if key in switches.keys}
    for level, kwargs in switches.levels.items():
        if kwargs == pins and given.isdisjoint(pins):
            return replace(wanted, thinking=level, kwargs=wanted.kwargs.without(*pins))
    return wanted
