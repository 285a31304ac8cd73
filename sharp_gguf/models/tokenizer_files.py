"""A vocabulary from transformers' tokenizer files."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import FormatError, concerning
from sharp_gguf.models.locations import Location, first_bytes, read_small
from sharp_gguf.models.vocabulary import Vocabulary

Document = Mapping[str, Any]
_HEAD_BYTES = 4 << 20
_MODEL = re.compile(rb',\s*"model"\s*:\s*\{')


def from_config(config: Document, tokenizer: Document | None = None) -> Vocabulary:
    """From a `tokenizer_config.json` and, if there is one, a `tokenizer.json`."""
    extra = config.get("extra_special_tokens")
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    variables = {key: text for key, value in named.items() if (text := _text(value)) is not None}
    tokens = frozenset(added_tokens(config, tokenizer or {}).values())
    if not tokenizer and "auto_map" in config:
        tokens = frozenset()  # the tokenizer's own code adds tokens that no file lists
    adds_bos = config.get("add_bos_token")
    if adds_bos is None and (steps := (tokenizer or {}).get("post_processor")):
        adds_bos = json.dumps(variables.get("bos_token", "")) in json.dumps(steps)
    if tokens:
        tokens |= {*variables.values()}
    return Vocabulary(
        variables,
        tokens,
        tokens or None,
        adds_bos=None if adds_bos is None else bool(adds_bos),
    )


def from_folder(
    config: Document, tokenizer: Document, others: Mapping[str, Document]
) -> Vocabulary:
    """`others` are the files that can give an `eos_token_id`."""
    known = from_config(config, tokenizer)
    if not known.tokens:
        return known
    by_id = added_tokens(config, tokenizer)
    # transformers takes its stop ids from the first of these files that has any.
    given = [(file, ids) for file, document in others.items() if (ids := stop_ids(document))][:1]
    stop_keys = {
        f"{file.removesuffix('.json')}.eos_token_id": {id_: by_id.get(str(id_)) for id_ in ids}
        for file, ids in given
    }
    stops_in = {
        file: frozenset(filter(None, (by_id.get(str(id_)) for id_ in ids))) for file, ids in given
    }
    if eos := known.variables.get("eos_token"):
        stops_in["tokenizer_config.json"] = frozenset([eos])
    named = filter(None, map(known.variables.get, ("eot_token", "eom_token")))
    stops = frozenset(named).union(*stops_in.values())
    return known._replace(stops=stops, stops_in=stops_in, stop_keys=stop_keys)


def stop_ids(document: Document) -> list[int]:
    inner = document.get("text_config")
    given = document.get("eos_token_id")
    given = inner.get("eos_token_id") if given is None and isinstance(inner, dict) else given
    return [id_ for id_ in (given if isinstance(given, list) else [given]) if type(id_) is int]


def read_tokenizer(file: Location) -> Document:
    """All of a `tokenizer.json` but its `model`, which comes last and is nearly all its size."""
    with concerning(file):
        head = first_bytes(file, _HEAD_BYTES) if file.is_file() else b""
        if found := _MODEL.search(head):
            with suppress(FormatError):
                if "added_tokens" in (document := parse_json(head[: found.start()] + b"}")):
                    return dict(document)
        document = parse_json(read_small(file))
    return document if isinstance(document, dict) else {}


def added_tokens(config: Document, tokenizer: Document) -> dict[str, str]:
    """The added tokens, by id."""
    listed, decoder = tokenizer.get("added_tokens"), config.get("added_tokens_decoder")
    found = dict(decoder) if isinstance(decoder, dict) else {}
    for index, token in enumerate(listed if isinstance(listed, list) else ()):
        found[str(token.get("id", -index) if isinstance(token, dict) else -index)] = token
    return {id_: text for id_, token in found.items() if (text := _text(token))}


def _text(token: object) -> str | None:
    """A token is a string, or an object with `content`."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
