"""The profile nearest to an unknown template, found by rendering with it."""

from dataclasses import dataclass
from functools import lru_cache

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.errors import TemplateError
from sharp_gguf.families.family import Switches
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja.chats import assistant, call, chat, say, user
from sharp_gguf.jinja.sandbox import Program

_TRAITS = (
    chat(user()),
    chat(user(), assistant("<think>Earlier.</think>a"), say("tool", "b"), assistant("c")),
    chat(user(), assistant("", call("f", {"text": "it's"}))),
    chat(user([{"type": "image"}])),
)


@dataclass(frozen=True)
class NearestProfile:
    profile: Profile
    differences: tuple[str, ...]
    """The conversations that the profile renders otherwise."""


@lru_cache(maxsize=16)  # the quants of one model share a template
def nearest_profile(text: str) -> NearestProfile:
    chats = [*_TRAITS, *COMMON.values()]
    contexts = [chat.context(terse=False, preserve_thinking=False) for chat in chats]
    theirs = list(map(Program(text).render, contexts))
    start, loop, arguments, image = (outcome.text for outcome in theirs[: len(_TRAITS)])
    if start is None:
        raise TemplateError(f"the template does not render: {theirs[0].error}")

    def distance(profile: Profile) -> tuple[bool, ...]:
        """Mismatches, the most harmful first. All stock templates print `<image>`."""
        return (
            profile.opens_think != start.rstrip().endswith("<think>"),
            (profile.keep_from == "user") != ("Earlier." in (loop or "")),
            profile.sees_images and "<image>" not in (image or ""),
            profile.escapes == ("'it's'" in (arguments or "")),
        )

    profile = min(PROFILES.values(), key=distance)
    ours = list(map(Program(build(Switches(profile.name))).render, contexts))
    pairs = zip(COMMON, theirs[len(_TRAITS) :], ours[len(_TRAITS) :], strict=True)
    return NearestProfile(profile, tuple(name for name, left, right in pairs if left != right))
