"""Give every template in a folder an overlay, and print how many of its faults were mended.

Without a folder, it takes the templates in the `trl` wheel that are not for training.
"""

import argparse
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scripts.sample_model import stock_path
from sharp_gguf import RefusedError, TemplateOptions, export
from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.marks import ASKED, INSTRUCTED
from sharp_gguf.checks.rules import RULES
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.bundled import TERSE_PROMPT
from sharp_gguf.jinja.sandbox import Shelf
from sharp_gguf.planning.terse_place import holds_all_of
from tests.support.generated import ordinary

_HAVE_A_MEND = {rule.id for rule in RULES if rule.mend}
_CONVERSATIONS = 20


@dataclass
class Survey:
    counts: Counter[str] = field(default_factory=Counter)
    names: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The templates to which something unwelcome happened, by what it was."""


def vendors() -> list[Path]:
    folder = stock_path("qwen3").parent
    return sorted(path for path in folder.glob("*.jinja") if "training" not in path.stem)


def survey(paths: Iterable[Path]) -> Survey:
    found = Survey()
    for path in paths:
        found.counts["templates"] += 1
        with suppress(RefusedError):
            _add(found, path, export(template=TemplateOptions(source=path, overlay=True)).text)
            continue
        found.names["refused"].append(path.stem)
    return found


def _add(found: Survey, path: Path, text: str) -> None:
    shelf, base = Shelf(), path.read_text("utf-8")
    bare, on = Subject(shelf, base), Subject(shelf, text)
    off = Subject(shelf, text, kwargs={"terse": False})
    before, after = ({row.id: row.passed for row in judge(one).findings} for one in (bare, on))
    failed = {rule for rule in _HAVE_A_MEND if before.get(rule) is False}
    found.counts["failed rules that have a mend"] += len(failed)
    found.counts["of those, mended"] += sum(after.get(rule, False) for rule in failed)
    rng = random.Random(path.stem)
    chats = [
        ordinary(rng, "system" not in failed, "tool-loop" in before) for _ in range(_CONVERSATIONS)
    ]
    pairs = [
        (bare.prompt(one), off.render(bare.fit(one)).text) for one in chats if bare.prompt(one)
    ]
    found.counts["conversations compared"] += len(pairs)
    unwelcome = {
        **{f"still fails `{rule}`": not after.get(rule) for rule in failed},
        "newly fails a rule": any(before.get(rule) and not after[rule] for rule in after),
        "drifts": any(old != new for old, new in pairs),
        "has no terseness": not all(TERSE_PROMPT in on.prompt(one) for one in (ASKED, INSTRUCTED)),
        "loses its default system prompt": not holds_all_of(on.prompt(ASKED), bare.prompt(ASKED)),
        "has terseness in the user's turn": "sharp_leads=[none" in text,
    }
    for what in filter(unwelcome.get, unwelcome):
        found.names[what].append(path.stem)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    result = survey(sorted(folder.glob("*.jinja")) if folder else vendors())
    for name, count in result.counts.items():
        print(f"{name}: {count}")
    for what, names in sorted(result.names.items()):
        print(f"{what}: {len(names)} ({', '.join(names)})")
