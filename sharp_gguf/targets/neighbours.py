"""Templates in the files beside a target, which some loaders take in place of its own."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sharp_gguf.errors import SharpError
from sharp_gguf.targets.base import DEFAULT
from sharp_gguf.targets.locations import Location


def stale_neighbours(location: Location, names: Iterable[str], template: bytes | None) -> list[str]:
    """Those of `names` that lie beside `location` and hold another default template."""
    if not isinstance(location, Path):
        return []
    stale = []
    for name in names:
        if os.path.isfile(location.parent / name):
            from sharp_gguf.targets.template_file import TemplateFile

            with suppress(SharpError):  # no loader takes a template from it either
                held = TemplateFile(location.parent / name).templates.get(DEFAULT)
                if held is not None and held.strip() != (template or b"").strip():
                    stale.append(name)
    return stale
