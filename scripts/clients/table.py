"""Write the table in `docs/clients.md`. Run it as `python -m scripts.clients.table`.

`tests/checks/test_clients.py` compares each row with both builds of a real `llama-server`.
"""

import re
import tempfile
from importlib import metadata
from pathlib import Path

from scripts.environment import ROOT
from scripts.sample_model import Special, make_model, stock_path
from sharp_gguf import check, fix
from sharp_gguf.checks.clients.captured import captured_clients

PAGE = ROOT / "docs" / "clients.md"
TEMPLATES = {
    "lfm2_2_5_v3": "LFM2.5",
    "qwen3": "Qwen3",
    "qwen3_coder": "Qwen3-Coder",
    "qwen3_5_think": "Qwen3.5",
    "qwen3_6": "Qwen3.6",
    "qwen3_8_v2": "Qwen3.8",
    "gemma3": "Gemma 3",
    "gemma4_v10": "Gemma 4",
    "gptoss": "GPT-OSS",
    "llama3_1": "Llama 3.1",
    "mistral_medium_3_5": "Mistral Medium 3.5",
    "glm4_7": "GLM-4.7",
    "nemotron_3_nano": "Nemotron 3 Nano",
}
"""The name of each template in the `trl` wheel, and that of its model."""
_GENERATED = re.compile(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end of table -->)")


def sample_model(template: str, folder: Path) -> Path:
    """Write a tiny GGUF that holds one of `TEMPLATES`, and that `llama-server` can run."""
    path, text = folder / f"{template}.gguf", stock_path(template).read_text("utf-8")
    if template.startswith("lfm2"):
        return make_model(path, text)
    special = Special({"<bos>": 3, "</s>": 3}, "<bos>", "</s>")
    return make_model(path, text, special=special, architecture="llama")


def row(template: str, before: list[str], after: list[str]) -> str:
    """Return a template's line of the table, given the clients' results before and after `fix`."""
    pairs = zip(before, after, strict=True)
    cells = (old if old == new else f"{old} → {new}" for old, new in pairs)
    return f"| {TEMPLATES[template]} (`{template}`) | {' | '.join(cells)} |\n"


def _table() -> str:
    clients = captured_clients()
    heads = " | ".join(f"{client.name} {client.version}" for client in clients)
    lines = [f"| template, from `trl` {metadata.version('trl')} | {heads} |\n"]
    lines.append(f"|{'---|' * (len(clients) + 1)}\n")
    with tempfile.TemporaryDirectory() as folder:
        for template in TEMPLATES:
            model = sample_model(template, Path(folder))
            before: list[str] = [client.result for client in check(model).clients]
            fix(model)
            after: list[str] = [client.result for client in check(model).clients]
            lines.append(row(template, before, after))
    return f"\n{''.join(lines)}\n"


if __name__ == "__main__":
    PAGE.write_text(_GENERATED.sub(_table(), PAGE.read_text("utf-8")), "utf-8", newline="\n")
