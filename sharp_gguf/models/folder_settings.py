"""A model folder's token settings, which are top-level keys of a few JSON files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sharp_gguf.errors import RefusedError
from sharp_gguf.models.settings import Settings, nearest, spelt
from sharp_gguf.models.tokenizer_files import Document, stop_ids
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.storage.undo import KEY, Slots

CONFIG, GENERATION, MAP = "tokenizer_config", "generation_config", "special_tokens_map"
MODEL = "config"
STEMS = (CONFIG, GENERATION, MAP)
_USUAL = {
    **{f"{stem}.{name}_token": str for stem in (CONFIG, MAP) for name in ("bos", "eos", "pad")},
    **{f"{GENERATION}.{name}_token_id": int for name in ("bos", "eos", "pad")},
    f"{MODEL}.eos_token_id": int,
    **{f"{CONFIG}.add_{name}_token": bool for name in ("bos", "eos")},
}


_SAMPLING = {"top_k", "top_p", "min_p", "typical_p", "max_length", "min_length"}
_SAMPLING |= {"max_new_tokens", "min_new_tokens", "presence_penalty", "frequency_penalty"}
"""Each is a key of its own, however like another it is spelt."""


def place_of(slot: str) -> tuple[str, str]:
    """A setting's file, and its key in that."""
    stem, _, key = slot.removeprefix(KEY).partition(".")
    return f"{stem}.json", key


class FolderEditor:
    def __init__(self, documents: Mapping[str, Document], by_id: Mapping[str, str]) -> None:
        """`documents` are the files that there are, by stem. `by_id` are the added tokens."""
        self._documents, self._by_id = documents, by_id
        self._ids = {token: int(id_) for id_, token in by_id.items() if id_.isdigit()}

    def slots(self, settings: Settings) -> Slots:
        if settings.removed or settings.token_types:
            raise RefusedError("--remove and --token-type are for a GGUF, and this is a folder")
        values = {name: self._value(name, spelt(value)) for name, value in settings.values.items()}
        return {
            KEY + name: json.dumps(value, ensure_ascii=False).encode()
            for name, value in values.items()
        }

    def taking(self, specials: Specials) -> Settings:
        values: dict[str, Any] = {f"{CONFIG}.add_bos_token": specials.adds_bos}
        for name, token in (("bos_token", specials.bos), ("eos_token", specials.eos)):
            values[f"{CONFIG}.{name}"] = token
            values[f"{MAP}.{name}"] = token if name in self._documents.get(MAP, {}) else None
        return Settings({key: value for key, value in values.items() if value is not None})

    def stopping_at(self, token: str, eos: str | None) -> Iterator[Settings]:
        """The tokenizer has one EOS, so its old one joins the list in the other file."""
        had, listed = stop_ids(self._documents.get(stem := self._stem_of_stops, {})), Settings()
        if stem in self._documents:
            more = (self._ids[stop] for stop in (token, eos) if stop in self._ids)
            if len(ids := list(dict.fromkeys([*had, *more]))) > len(had):
                listed = Settings({f"{stem}.eos_token_id": ids})
        if eos != token:
            yield self.taking(Specials(eos=token)) | listed
        yield listed

    def stopping_also_at(self, token: str, beside: Settings) -> Settings:
        if (stem := self._stem_of_stops) not in self._documents or token not in self._ids:
            return Settings()
        key = f"{stem}.eos_token_id"
        had = beside.values.get(key) or stop_ids(self._documents[stem])
        return Settings({key: [*had, self._ids[token]]})

    @property
    def _stem_of_stops(self) -> str:
        """The file from which transformers takes them."""
        has_ids = (stem for stem in (GENERATION, MODEL) if stop_ids(self._documents.get(stem, {})))
        return next(has_ids, GENERATION)

    def _value(self, name: str, text: str) -> Any:
        stem, _, key = name.partition(".")
        if (stem in STEMS or name in _USUAL) and stem not in self._documents:
            raise RefusedError(f"has no {stem}.json")
        if key == "chat_template":
            raise RefusedError(f"`{name}` holds a template", advice="Use `patch --template`.")
        old = self._documents.get(stem, {}).get(key) if stem in STEMS else None
        if name not in _USUAL and old is None:
            return self._new_value(name, text)
        if key.endswith("_token") and _USUAL.get(name, type(old)) is not bool:
            return self._by_id[str(self._id_of(self._ids.get(text, text)))]
        kind = _USUAL.get(name, type(old))
        value: Any = text
        with suppress(ValueError, RecursionError):
            value = text if kind is str else json.loads(text, parse_constant=int)
        if key.endswith("_token_id"):
            return list(map(self._id_of, value)) if isinstance(value, list) else self._id_of(value)
        if kind in (list, dict):
            raise RefusedError(f"`{name}` is a list or an object, and those are not changed")
        if not (type(value) is kind or (kind, type(value)) == (float, int)):
            raise RefusedError(
                f"`{name}` has the type {kind.__name__}, which cannot hold {text[:80]!r}"
            )
        return value

    def _new_value(self, name: str, text: str) -> Any:
        """A new key has its value's type. One that looks like a typing error is refused."""
        stem, _, key = name.partition(".")
        known = [*_USUAL, *(f"{at}.{key}" for at, held in self._documents.items() for key in held)]
        is_mistyped = key not in _SAMPLING and nearest(
            key, (name.partition(".")[2] for name in known)
        )
        if stem not in STEMS or not key or is_mistyped:
            advice = nearest(name.rpartition(".")[2], known) or nearest(name, known)
            raise RefusedError(
                f"has no key `{name}`", advice=advice or "`inspect --metadata` lists them."
            )
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_constant=int)
        return text

    def _id_of(self, given: object) -> int:
        if isinstance(given, str) and given in self._ids:
            return self._ids[given]
        if str(given) not in self._by_id:
            advice = nearest(str(given), self._ids)
            raise RefusedError(f"`{given}` is none of the tokenizer's added tokens", advice=advice)
        return int(str(given))
