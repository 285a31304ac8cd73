"""The old files that a newer Ollama converts, and then renders with code of its own."""

from sharp_gguf.families.known import FAMILIES
from sharp_gguf.models.base import Model
from sharp_gguf.models.gguf_model import GgufModel
from sharp_gguf.phrases import command
from sharp_gguf.stores.ollama.layout import OllamaModel

CONVERTED = (
    "from 0.40, Ollama converts this file when it first loads it, and then renders it with code "
    "of its own"
)


def is_hidden_once_converted(model: Model) -> bool:
    """Tell whether the conversion of this model would hide any embedded template."""
    if not isinstance(model, GgufModel):
        return False
    return any(
        family.gets_ollamas_renderer(model.architecture, model.has_tensor) for family in FAMILIES
    )


def what_works(installed: OllamaModel | None) -> str:
    """Return the advice for such a model. A file that is converted already is left as it is."""
    from_the_publisher = "the publisher's own GGUF, which Ollama does not convert."
    if installed is None:
        return f"Patch {from_the_publisher}"
    load = command("ollama", "run", installed.listed_as, "hello")
    return (
        f"Let Ollama convert the old model first, with `{load}`, and then run this again. "
        f"Or patch {from_the_publisher}"
    )
