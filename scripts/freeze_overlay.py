"""Write the sample of this revision of the overlay, which every later release must still read.

Run it again only until the revision has been released.
"""

import shutil
import tempfile
from pathlib import Path

from scripts.environment import ROOT
from sharp_gguf import TemplateOptions, patch
from sharp_gguf.overlay.stored import REVISION, VERSION
from tests.support.files import small_model

_VENDORS_TEXT = (
    b"{% for m in messages %}{{ '<' + m.role + '>' + m.content }}{% endfor %}<assistant>"
)

if __name__ == "__main__":
    sample = ROOT / "tests" / "planning" / "data" / f"overlay-v{VERSION}-revision-{REVISION}"
    sample.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        model = small_model(Path(folder, "model.gguf"), _VENDORS_TEXT, "llama")
        options = TemplateOptions(overlay=True, terse=False, system="Be kind.")
        patch(model, in_place=True, template=options)
        print(shutil.copyfile(model, sample / "model.bin"))
