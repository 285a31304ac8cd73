"""The profile nearest to an unknown template, found by rendering with it."""

from dataclasses import dataclass
from functools import lru_cache

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.errors import TemplateError
from sharp_gguf.families.family import TemplateSwitches
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja.chats import Chat, assistant, call, chat, say, user
from sharp_gguf.jinja.sandbox import Outcome, Program

# Each of these conversations shows one of a profile's switches.
_QUESTION = chat(user())
_TOOL_LOOP = chat(user(), assistant("<think>Earlier.</think>a"), say("tool", "b"), assistant("c"))
_QUOTE_IN_A_CALL = chat(user(), assistant("", call("f", {"text": "it's"})))
_IMAGE = chat(user([{"type": "image"}]))


@dataclass(frozen=True)
class NearestProfile:
    """The profile in which Sharp renders most like some other template."""

    profile: Profile
    differences: tuple[str, ...]
    """These name the everyday conversations for which the two still give different prompts."""


@lru_cache(maxsize=16)  # the quants of one model share a template
def nearest_profile(text: str) -> NearestProfile:
    """Find the profile for a template, and raise `TemplateError` if it renders no question."""
    template = Program(text)
    question = _render(template, _QUESTION)
    if question.text is None:
        raise TemplateError(f"the template does not render: {question.error}")
    opens_think = question.text.rstrip().endswith("<think>")
    keeps_reasoning_in_loops = "Earlier." in (_render(template, _TOOL_LOOP).text or "")
    prints_images = "<image>" in (_render(template, _IMAGE).text or "")
    escapes = "'it's'" not in (_render(template, _QUOTE_IN_A_CALL).text or "")

    def distance(profile: Profile) -> tuple[bool, ...]:
        """Return the ways in which a profile differs, the most harmful first."""
        return (
            profile.opens_think != opens_think,
            (profile.keep_from == "user") != keeps_reasoning_in_loops,
            profile.sees_images and not prints_images,  # text models' templates print them too
            profile.escapes != escapes,
        )

    profile = min(PROFILES.values(), key=distance)
    sharp = Program(build(TemplateSwitches(profile.name)))
    differences = tuple(
        name
        for name, conversation in COMMON.items()
        if _render(template, conversation) != _render(sharp, conversation)
    )
    return NearestProfile(profile, differences)


def _render(template: Program, conversation: Chat) -> Outcome:
    """Render a conversation without the terseness prompt, and without keeping all reasoning."""
    return template.render(conversation.context(terse=False, preserve_thinking=False))
