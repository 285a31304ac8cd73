"""Turning a level of thinking into pins that never put reasoning into the answer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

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
    gives_way_to = {} if level == "off" else switches.ways_off
    return Baked(pins=kwargs, thinking=ThinkingPins(level, tuple(sorted(kwargs)), gives_way_to))


def warnings_for_a_folder(
    level: str, switches: ThinkingSwitches, architecture: str | None, *, may_refuse: bool
) -> list[str]:
    """Say where a folder's server would disagree with the prompt, or refuse the level for that."""
    kwargs = switches.levels[level]
    if level == "off":
        return [reasoning_parsers.needed_for_off(kwargs)]
    surprises_the_server = switches.is_off_unasked and switches.opens_a_block
    if not surprises_the_server:
        return []
    harm_and_cure = reasoning_parsers.why_not_on(architecture, kwargs)
    if harm_and_cure is None:
        return []
    harm, cure = harm_and_cure
    cause = f"with --thinking {level}, {harm}"
    if may_refuse:
        advice = f"{cure}\n--thinking auto leaves it to the request. --skip-checks sets it anyway."
        raise RefusedError(cause, advice=advice)
    return [f"{cause}. {cure.removesuffix('.')}"]


def warnings_for_pins(pins: Mapping[str, Any], switches: ThinkingSwitches) -> list[str]:
    """Warn of plain pins that keep a folder's model thinking even if a request says off.

    Release 0.5.0 wrote `--thinking` so. Without an overlay, nothing tells that from a `--pin`.
    """
    level = _level_pinned_by(pins, switches)
    if level in (None, "off") or not switches.ways_off:
        return []
    return [
        "a pinned value keeps the model thinking even if a request turns that off, and vLLM then "
        f"puts the reasoning in the answer. --thinking {level} gives way to such a request"
    ]


def without_conflicts(
    wanted: Choices, switches: ThinkingSwitches, options: TemplateOptions, earlier: Identity
) -> Choices:
    """Settle whether the level or a baked kwarg decides on thinking: the later one does."""
    new_keys = {*options.defaults, *options.pins}
    if wanted.thinking is None and options.thinking is None and earlier.is_outdated:
        wanted = _with_level_recognised(wanted, switches, new_keys)
    level_keys = set(switches.levels.get(wanted.thinking or "", ()))

    if options.thinking is None:
        if level_keys & {*wanted.kwargs.values, *options.drop}:
            return replace(wanted, thinking=None)
        return wanted

    clashing_keys = new_keys & level_keys
    if clashing_keys:
        key = min(clashing_keys)
        raise UsageError(
            f"--thinking {options.thinking} sets `{key}`, so leave its --default or --pin out"
        )
    pinned_switches = switches.keys & wanted.kwargs.pins.keys()
    overruled_keys = (level_keys | pinned_switches) - new_keys
    return replace(wanted, kwargs=wanted.kwargs.without(*overruled_keys))


def _with_level_recognised(
    wanted: Choices, switches: ThinkingSwitches, new_keys: set[str]
) -> Choices:
    """Find the level behind the pins of release 0.5.0, which kept no record of it."""
    level = _level_pinned_by(wanted.kwargs.pins, switches)
    if level is None or not new_keys.isdisjoint(switches.levels[level]):
        return wanted
    return replace(wanted, thinking=level, kwargs=wanted.kwargs.without(*switches.levels[level]))


def _level_pinned_by(pins: Mapping[str, Any], switches: ThinkingSwitches) -> str | None:
    """Return the level whose kwargs are just those of `pins` that switch thinking, if any is."""
    thinking_pins = {key: value for key, value in pins.items() if key in switches.keys}
    for level, kwargs in switches.levels.items():
        if kwargs == thinking_pins:
            return level
    return None
