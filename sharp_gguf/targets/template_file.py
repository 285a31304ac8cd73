"""A template without a model: a `.jinja` file, or a JSON file such as `tokenizer_config.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharp_gguf.container.header import MAX_TEMPLATE_BYTES
from sharp_gguf.container.impostors import SNIFF_BYTES, refuse_impostor
from sharp_gguf.container.json_spans import template_literals
from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import FormatError
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.targets.base import DEFAULT, Target, Vocabulary
from sharp_gguf.targets.locations import Location, read_small
from sharp_gguf.targets.neighbours import stale_neighbours


class TemplateFile(Target):
    form = "file"

    def __init__(self, location: Location) -> None:
        data = read_small(location, MAX_TEMPLATE_BYTES)
        self.location, self.size_bytes = location, len(data)
        self._config: dict[str, Any] = {}
        if location.name.lower().endswith(".json"):
            document = parse_json(data)
            self._config = document if isinstance(document, dict) else {}
            found = {name: literal.value for name, literal in template_literals(data).items()}
        else:
            found = {DEFAULT: template_in(data)}
            named_as_one = location.name.lower().endswith((".jinja", ".jinja2", ".j2"))
            if not (named_as_one or b"{{" in data or b"{%" in data):
                raise FormatError("is neither a GGUF file nor a chat template")
        self.templates = {name: unpad(template) for name, template in found.items()}

    def vocabulary(self) -> Vocabulary:
        return special_tokens(self._config)

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        rivals = ["chat_template.jinja"] if at.name == "tokenizer_config.json" else []
        return bypasses(self._config) + tuple(
            f"{name} beside it holds another template, which transformers prefers"
            for name in stale_neighbours(at, rivals, template)
        )


def template_in(data: bytes) -> bytes:
    """The template that a `.jinja` file with this content holds."""
    refuse_impostor(data[:SNIFF_BYTES])
    return decode(data).encode()


def special_tokens(config: Mapping[str, Any], added: Sequence[Any] = ()) -> Vocabulary:
    """From a `tokenizer_config.json`, where a token is a string or an object with `content`."""

    def content(token: Any) -> str | None:
        text = token.get("content") if isinstance(token, dict) else token
        return text if isinstance(text, str) else None

    listed = config.get("added_tokens_decoder")
    tokens = map(content, [*added, *(listed.values() if isinstance(listed, dict) else ())])
    extra = config.get("extra_special_tokens")
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    variables = {key: text for key, value in named.items() if (text := content(value)) is not None}
    return Vocabulary(variables, frozenset(filter(None, tokens)))


def bypasses(config: Mapping[str, Any]) -> tuple[str, ...]:
    """What in a `tokenizer_config.json` makes a loader ignore every template."""
    if not config.get("chat_template_type"):
        return ()
    return (
        "`chat_template_type` in tokenizer_config.json makes mlx-lm run Python code in place of "
        "the template. Remove that key for the template to count there",
    )
