"""What rendering shows about a template that someone wants embedded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import assistant, chat, text_part, user
from sharp_gguf.jinja.dialect import QUESTION, Dialect, dialect_of
from sharp_gguf.jinja.sandbox import Program

_ANSWERED = chat(user(), assistant("Hello."), user(), bos_token="", eos_token="")
_IMAGE = chat(user([{"type": "image"}, text_part(QUESTION)]))
_NO_IMAGE = chat(user([text_part(QUESTION)]))

_SURE_TOKEN = re.compile(r"<[|\uff5c][\w\u2581|:/.-]{1,60}[|\uff5c]>")
# In the source these may be XML or prose. Around a plain exchange they can only be turn markers.
_TURN_MARKER = re.compile(r"<\w+_\w+>|\[/?[A-Z_]{3,}\]")


@dataclass(frozen=True)
class Vetting:
    problem: str | None
    """Why the template is of no use, if it is not."""
    reads: frozenset[str] | None = None
    """The kwargs that it reads. None if it does not compile."""
    control_tokens: frozenset[str] = frozenset()
    image_prompts: tuple[str, str] = ("", "")
    """One question's prompt with an image part, and without it."""
    dialect: Dialect = field(default_factory=Dialect)


@lru_cache(maxsize=16)
def vet(text: str) -> Vetting:
    if not text.strip():
        return Vetting("the template is empty")
    try:
        program = Program(text)
        # Whichever special tokens it names, a tokenizer that goes with it has them.
        tokens = {name: "" for name in program.reads if name.endswith("_token")}
        dialect = dialect_of(program, tokens)
        plain, answered, image, no_image = (
            program.render((dialect or Dialect()).fit(one).context(**tokens))
            for one in (chat(user(QUESTION)), _ANSWERED, _IMAGE, _NO_IMAGE)
        )
    except TemplateError as error:
        return Vetting(error.cause)
    problem = None
    if dialect is None:
        problem = "the template does not put a user's message in the prompt"
        problem += f": {plain.error}" if plain.error else ""
    markers = frozenset(_SURE_TOKEN.findall(text) + _TURN_MARKER.findall(answered.text or ""))
    images = image.text or "", no_image.text or ""
    return Vetting(problem, program.reads, markers, images, dialect or Dialect())


def never_read(text: str, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that the template itself, without what is baked into it, does not read."""
    if vet(text).reads is None:
        return []  # it does not compile or does not stop, and once is enough to find that out
    reads = vet(unbake(text)[1]).reads
    return [key for key in keys if reads is not None and key not in reads]


@lru_cache(maxsize=16)
def render_alike(first: str, second: str) -> bool:
    """Whether two templates give the same prompts for the usual conversations."""
    contexts = [vet(first).dialect.fit(one).context() for one in COMMON.values()]
    left, right = Program(first), Program(second)
    return all(left.render(one).text == right.render(one).text for one in contexts)
