"""The `gguf` package's constants, without the rest of that package.

Importing `gguf.constants` the usual way runs `gguf/__init__.py` first. That loads numpy, which
takes longer than all of `inspect`, so the one module is loaded by itself.
"""

from enum import Enum
from importlib import machinery, util
from types import ModuleType
from typing import TYPE_CHECKING


def _load_alone() -> ModuleType:
    package = util.find_spec("gguf")
    assert package is not None
    spec = machinery.PathFinder.find_spec("gguf.constants", package.submodule_search_locations)
    assert spec is not None
    assert spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from gguf import constants as _gguf
else:
    _gguf = _load_alone()

MAGIC = _gguf.GGUF_MAGIC.to_bytes(4, "little")
DEFAULT_ALIGNMENT = _gguf.GGUF_DEFAULT_ALIGNMENT
Keys = _gguf.Keys
ValueType = _gguf.GGUFValueType
TokenType = _gguf.TokenType

QUANT_SIZES = {int(kind): sizes for kind, sizes in _gguf.GGML_QUANT_SIZES.items()}
"""Elements and bytes per block, by tensor type."""
QUANT_NAMES = {int(kind): kind.name.partition("_")[2] for kind in _gguf.LlamaFileType}
"""`Q4_K_M` and the like, by `general.file_type`."""

TEMPLATE_KEY = Keys.Tokenizer.CHAT_TEMPLATE
TOOL_USE_KEY = Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use")

ENUMERATIONS: dict[str, type[Enum]] = {
    Keys.General.FILE_TYPE: _gguf.LlamaFileType,
    Keys.LLM.EXPERT_GATING_FUNC: _gguf.ExpertGatingFuncType,
    Keys.LLM.POOLING_TYPE: _gguf.PoolingType,
    Keys.Rope.SCALING_TYPE: _gguf.RopeScalingType,
}
"""The keys that hold one of a fixed set of values. `{arch}` stands for the architecture."""
