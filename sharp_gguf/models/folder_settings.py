"""A model folder's token settings, which are top-level keys of a few JSON files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sharp_gguf.errors import RefusedError
from sharp_gguf.models.settings import Settings, nearest, parse_array, spelt
from sharp_gguf.models.tokenizer_files import Document, stop_ids
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.storage.undo import KEY, Slots

CONFIG = "tokenizer_config"
GENERATION = "generation_config"
MAP = "special_tokens_map"
MODEL = "config"
STEMS = (CONFIG, GENERATION, MAP)
"""The files in which `set` changes any key, each by its name without `.json`."""
_USUAL_TYPES = {
    **{f"{stem}.{name}_token": str for stem in (CONFIG, MAP) for name in ("bos", "eos", "pad")},
    **{f"{GENERATION}.{name}_token_id": int for name in ("bos", "eos", "pad")},
    f"{MODEL}.eos_token_id": int,
    **{f"{CONFIG}.add_{name}_token": bool for name in ("bos", "eos")},
}
"""The type of each key that a folder may lack, and that can still be set."""

_SAMPLING = {"top_k", "top_p", "min_p", "typical_p", "max_length", "min_length"}
_SAMPLING |= {"max_new_tokens", "min_new_tokens", "presence_penalty", "frequency_penalty"}
"""These are never taken for typing errors, however like another key they are spelt."""
_VOCABULARY = {"added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"}


def file_and_key_of(slot: str) -> tuple[str, str]:
    """Return the name of the file that holds a setting, and the setting's key in that file."""
    stem, _, key = slot.removeprefix(KEY).partition(".")
    return f"{stem}.json", key


class FolderEditor:
    """A folder's JSON files, against which a user's settings are checked and encoded."""

    def __init__(self, documents: Mapping[str, Document], by_id: Mapping[str, str]) -> None:
        """Take the files that there are, by stem, and the added tokens, by id."""
        self._documents = documents
        self._by_id = by_id
        self._ids = {token: int(id_) for id_, token in by_id.items() if id_.isdigit()}

    def slots(self, settings: Settings) -> Slots:
        """Return each changed key's value as JSON. One bad key, value or token refuses all."""
        if settings.removed or settings.token_types:
            raise RefusedError("--remove and --token-type are for a GGUF, and this is a folder")
        slots = {}
        for name, wanted in settings.values.items():
            text = spelt(wanted)
            value = self._value(name, text)
            try:
                slots[KEY + name] = json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            except ValueError:  # a number too large for a float, or half of a surrogate pair
                raise RefusedError(f"`{name}` cannot hold {text[:80]!r}") from None
        return slots

    def taking(self, specials: Specials) -> Settings:
        """Return the settings that give the folder those of `specials` that are not None."""
        values: dict[str, Any] = {f"{CONFIG}.add_bos_token": specials.adds_bos}
        for name, token in (("bos_token", specials.bos), ("eos_token", specials.eos)):
            values[f"{CONFIG}.{name}"] = token
            if name in self._documents.get(MAP, {}):
                values[f"{MAP}.{name}"] = token
        return Settings({key: value for key, value in values.items() if value is not None})

    def stopping_at(self, token: str, eos: str | None) -> Iterator[Settings]:
        """Yield the ways to make `token` a stop and keep every other stop, the best first.

        The tokenizer has one EOS, so its old one joins the list in the other file.
        """
        stem = self._stem_of_stops
        longer_list = Settings()
        if stem in self._documents:
            old_ids = stop_ids(self._documents[stem])
            wanted_ids = [self._ids[stop] for stop in (token, eos) if stop in self._ids]
            new_ids = list(dict.fromkeys([*old_ids, *wanted_ids]))
            if len(new_ids) > len(old_ids):
                longer_list = Settings({f"{stem}.eos_token_id": new_ids})
        if eos != token:
            yield self.taking(Specials(eos=token)) | longer_list
        yield longer_list

    def stopping_also_at(self, token: str, beside: Settings) -> Settings:
        """Return the setting that adds `token` to the list of stops, as `beside` leaves that."""
        stem = self._stem_of_stops
        if stem not in self._documents or token not in self._ids:
            return Settings()
        key = f"{stem}.eos_token_id"
        old_ids = beside.values.get(key) or stop_ids(self._documents[stem])
        return Settings({key: [*old_ids, self._ids[token]]})

    @property
    def _stem_of_stops(self) -> str:
        """The file from which transformers takes the ids of the stop tokens."""
        for stem in (GENERATION, MODEL):
            if stop_ids(self._documents.get(stem, {})):
                return stem
        return GENERATION

    def _value(self, name: str, text: str) -> Any:
        """Return `text` as a value of the type that the key has, or usually has."""
        stem, _, key = name.partition(".")
        self._require_changeable(name)
        old = self._documents.get(stem, {}).get(key) if stem in STEMS else None
        if name not in _USUAL_TYPES and old is None:
            self._refuse_a_typing_error(name)
            return _json_or_text(text)
        wanted_type = _USUAL_TYPES.get(name, type(old))
        if key.endswith("_token") and wanted_type is not bool:
            return self._by_id[str(self._id_of(text))]
        value = text if wanted_type is str else _json_or_text(text)
        if key.endswith("_token_id"):
            return list(map(self._id_of, value)) if isinstance(value, list) else self._id_of(value)
        if isinstance(old, list):
            return _items_like(old, name, text)
        if wanted_type is dict:
            raise RefusedError(f"`{name}` is an object, and those are not changed")
        if not _fits(value, wanted_type):
            cause = f"`{name}` has the type {wanted_type.__name__}, which cannot hold {text[:80]!r}"
            raise RefusedError(cause)
        return value

    def _require_changeable(self, name: str) -> None:
        """Refuse a key in a file that is missing, a template, and a part of the vocabulary."""
        stem, _, key = name.partition(".")
        if (stem in STEMS or name in _USUAL_TYPES) and stem not in self._documents:
            raise RefusedError(f"has no {stem}.json")
        if key == "chat_template":
            raise RefusedError(f"`{name}` holds a template", advice="Use `patch --template`.")
        if key in _VOCABULARY:
            raise RefusedError(f"`{name}` is a part of the vocabulary, which is not changed")

    def _refuse_a_typing_error(self, name: str) -> None:
        """Refuse a new key that names no file of settings, or is spelt nearly like another."""
        stem, _, key = name.partition(".")
        known_names = list(_USUAL_TYPES)
        for known_stem, document in self._documents.items():
            known_names += [f"{known_stem}.{known_key}" for known_key in document]
        known_keys = [known.partition(".")[2] for known in known_names]
        is_mistyped = key not in _SAMPLING and nearest(key, known_keys)
        if stem not in STEMS or not key or is_mistyped:
            advice = nearest(name.rpartition(".")[2], known_names) or nearest(name, known_names)
            advice = advice or "`inspect --metadata` lists them."
            raise RefusedError(f"has no key `{name}`", advice=advice)

    def _id_of(self, token: object) -> int:
        """Return the id of an added token, given its text or its id."""
        if isinstance(token, str) and token in self._ids:
            return self._ids[token]
        if str(token) not in self._by_id:
            advice = nearest(str(token), self._ids)
            raise RefusedError(f"`{token}` is none of the tokenizer's added tokens", advice=advice)
        return int(str(token))


def _json_or_text(text: str) -> Any:
    """Parse `text` as JSON, or return it as it is if it is none."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    return text


def _fits(value: object, wanted_type: type) -> bool:
    """Tell whether a key of this type can hold the value. A float can hold an integer."""
    return type(value) is wanted_type or (wanted_type is float and type(value) is int)


def _items_like(old_items: list[Any], name: str, text: str) -> list[Any]:
    """Return the items that `text` lists as JSON, if they are of the types of the old ones."""
    old_types = {type(item) for item in old_items}
    if old_types & {list, dict}:
        raise RefusedError(f"`{name}` holds lists or objects, and those are not changed")
    items = parse_array(name, text)
    for number, item in enumerate(items, 1):
        if old_types and not any(_fits(item, old_type) for old_type in old_types):
            type_names = " or ".join(sorted(old_type.__name__ for old_type in old_types))
            cause = f"`{name}` is an array of {type_names}, which cannot hold item {number}"
            raise RefusedError(f"{cause}, {repr(item)[:80]}")
    return items
