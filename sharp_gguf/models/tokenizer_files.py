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
"""The top-level object of a JSON file."""
_HEAD_BYTES = 4 << 20
_START_OF_MODEL = re.compile(rb',\s*"model"\s*:\s*\{')


def from_config(config: Document, tokenizer: Document | None = None) -> Vocabulary:
    """Build a vocabulary from a `tokenizer_config.json`, and a `tokenizer.json` if there is one."""
    tokenizer = tokenizer or {}
    variables = _token_variables(config)
    tokens = frozenset(added_tokens(config, tokenizer).values())
    if not tokenizer and "auto_map" in config:
        tokens = frozenset()  # the tokenizer's own code adds tokens that no file lists
    if tokens:
        tokens |= set(variables.values())
    adds_bos = config.get("add_bos_token")
    if adds_bos is None and tokenizer.get("post_processor"):
        bos_json = json.dumps(variables.get("bos_token", ""))
        adds_bos = bos_json in json.dumps(tokenizer["post_processor"])
    return Vocabulary(
        variables=variables,
        tokens=tokens,
        never_split=tokens or None,
        adds_bos=None if adds_bos is None else bool(adds_bos),
    )


def _token_variables(config: Document) -> dict[str, str]:
    """Return the special tokens that a template can name, such as `bos_token`."""
    named = {key: token for key, token in config.items() if key.endswith("_token")}
    if isinstance(config.get("extra_special_tokens"), dict):
        named |= config["extra_special_tokens"]
    texts = {key: _text_of(token) for key, token in named.items()}
    return {key: text for key, text in texts.items() if text is not None}


def from_folder(
    config: Document, tokenizer: Document, stop_files: Mapping[str, Document]
) -> Vocabulary:
    """Build a folder's vocabulary with its stops. `stop_files` can each give an `eos_token_id`."""
    vocabulary = from_config(config, tokenizer)
    if not vocabulary.tokens:
        return vocabulary
    by_id = added_tokens(config, tokenizer)
    stop_keys = {}
    stops_in = {}
    for file, document in stop_files.items():
        tokens_by_id = {token_id: by_id.get(str(token_id)) for token_id in stop_ids(document)}
        if tokens_by_id:
            stop_keys[f"{file.removesuffix('.json')}.eos_token_id"] = tokens_by_id
            stops_in[file] = frozenset(token for token in tokens_by_id.values() if token)
            break  # transformers takes its stop ids from the first file that has any
    eos = vocabulary.variables.get("eos_token")
    if eos:
        stops_in["tokenizer_config.json"] = frozenset([eos])
    named_stops = [vocabulary.variables.get(name) for name in ("eot_token", "eom_token")]
    stops = frozenset(token for token in named_stops if token).union(*stops_in.values())
    return vocabulary._replace(stops=stops, stops_in=stops_in, stop_keys=stop_keys)


def stop_ids(document: Document) -> list[int]:
    """Return the ids in a file's `eos_token_id`, or else in that of its `text_config`."""
    ids = document.get("eos_token_id")
    text_config = document.get("text_config")
    if ids is None and isinstance(text_config, dict):
        ids = text_config.get("eos_token_id")
    if not isinstance(ids, list):
        ids = [ids]
    return [token_id for token_id in ids if type(token_id) is int]


def read_tokenizer(file: Location) -> Document:
    """Read a `tokenizer.json` up to its `model`, which comes last and is nearly all its size."""
    with concerning(file):
        head = first_bytes(file, _HEAD_BYTES) if file.is_file() else b""
        start_of_model = _START_OF_MODEL.search(head)
        if start_of_model:
            with suppress(FormatError):
                document = parse_json(head[: start_of_model.start()] + b"}")
                if "added_tokens" in document:
                    return dict(document)
        document = parse_json(read_small(file))
    return document if isinstance(document, dict) else {}


def added_tokens(config: Document, tokenizer: Document) -> dict[str, str]:
    """Return the text of each added token, by its id as a string."""
    tokens = {}
    if isinstance(config.get("added_tokens_decoder"), dict):
        tokens.update(config["added_tokens_decoder"])
    if isinstance(tokenizer.get("added_tokens"), list):
        for index, token in enumerate(tokenizer["added_tokens"]):
            token_id = -index  # for a token that gives none
            if isinstance(token, dict):
                token_id = token.get("id", token_id)
            tokens[str(token_id)] = token
    texts = {token_id: _text_of(token) for token_id, token in tokens.items()}
    return {token_id: text for token_id, text in texts.items() if text}


def _text_of(token: object) -> str | None:
    """Return the text of a token, which is stored as a string or as an object with `content`."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
