"""The GGUF format's keys, types and sizes, under the names that the `gguf` package gives them.

Running that package's constants takes a tenth of `inspect`, so those that we need stand here, and
a test holds them equal. A type that is newer than these tables is looked up in the package.
"""

from enum import Enum, IntEnum
from functools import cache
from importlib import machinery, util
from types import ModuleType

MAGIC = b"GGUF"
DEFAULT_ALIGNMENT = 32


class Keys:
    """The names of a header's entries. `{arch}` stands for the architecture."""

    class Attention:
        """These keys say how attention works."""

        CAUSAL = "{arch}.attention.causal"

    class General:
        """These keys say what the file is."""

        ALIGNMENT = "general.alignment"
        ARCHITECTURE = "general.architecture"
        BASE_MODEL_REPO_URL = "general.base_model.{id}.repo_url"
        FILE_TYPE = "general.file_type"
        NAME = "general.name"
        TYPE = "general.type"

    class LLM:
        """These keys say how the model is built."""

        EXPERT_GATING_FUNC = "{arch}.expert_gating_func"
        POOLING_TYPE = "{arch}.pooling_type"

    class Rope:
        """These keys say how positions are encoded."""

        SCALING_TYPE = "{arch}.rope.scaling.type"

    class Split:
        """These keys say how the model is split into shards."""

        LLM_KV_SPLIT_COUNT = "split.count"
        LLM_KV_SPLIT_NO = "split.no"
        LLM_KV_SPLIT_TENSORS_COUNT = "split.tensors.count"

    class Tokenizer:
        """These keys say how text becomes tokens, and hold the chat templates."""

        ADD_BOS = "tokenizer.ggml.add_bos_token"
        ADD_EOS = "tokenizer.ggml.add_eos_token"
        BOS_ID = "tokenizer.ggml.bos_token_id"
        CHAT_TEMPLATE = "tokenizer.chat_template"
        CHAT_TEMPLATES = "tokenizer.chat_templates"
        CHAT_TEMPLATE_N = "tokenizer.chat_template.{name}"
        EOM_ID = "tokenizer.ggml.eom_token_id"
        EOS_ID = "tokenizer.ggml.eos_token_id"
        EOT_ID = "tokenizer.ggml.eot_token_id"
        LIST = "tokenizer.ggml.tokens"
        MASK_ID = "tokenizer.ggml.mask_token_id"
        MERGES = "tokenizer.ggml.merges"
        MODEL = "tokenizer.ggml.model"
        PAD_ID = "tokenizer.ggml.padding_token_id"
        PRE = "tokenizer.ggml.pre"
        PRECOMPILED_CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
        SCORES = "tokenizer.ggml.scores"
        SEP_ID = "tokenizer.ggml.seperator_token_id"
        TOKEN_TYPE = "tokenizer.ggml.token_type"
        UNK_ID = "tokenizer.ggml.unknown_token_id"


TEMPLATE_KEY = Keys.Tokenizer.CHAT_TEMPLATE
TOOL_USE_KEY = Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use")


class ValueType(IntEnum):
    """The type of an entry's value, or of an array's items."""

    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12


class TokenType(IntEnum):
    """The kind of a token in the vocabulary."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_BLOCK_SIZES = {
    0: (1, 4),  # F32
    1: (1, 2),  # F16
    2: (32, 18),  # Q4_0
    3: (32, 20),  # Q4_1
    6: (32, 22),  # Q5_0
    7: (32, 24),  # Q5_1
    8: (32, 34),  # Q8_0
    9: (32, 40),  # Q8_1
    10: (256, 84),  # Q2_K
    11: (256, 110),  # Q3_K
    12: (256, 144),  # Q4_K
    13: (256, 176),  # Q5_K
    14: (256, 210),  # Q6_K
    15: (256, 292),  # Q8_K
    16: (256, 66),  # IQ2_XXS
    17: (256, 74),  # IQ2_XS
    18: (256, 98),  # IQ3_XXS
    19: (256, 50),  # IQ1_S
    20: (32, 18),  # IQ4_NL
    21: (256, 110),  # IQ3_S
    22: (256, 82),  # IQ2_S
    23: (256, 136),  # IQ4_XS
    24: (1, 1),  # I8
    25: (1, 2),  # I16
    26: (1, 4),  # I32
    27: (1, 8),  # I64
    28: (1, 8),  # F64
    29: (256, 56),  # IQ1_M
    30: (1, 2),  # BF16
    34: (256, 54),  # TQ1_0
    35: (256, 66),  # TQ2_0
    39: (32, 17),  # MXFP4
    40: (64, 36),  # NVFP4
    41: (128, 18),  # Q1_0
}
_QUANT_NAMES = {
    0: "F32",
    1: "F16",
    2: "Q4_0",
    3: "Q4_1",
    7: "Q8_0",
    8: "Q5_0",
    9: "Q5_1",
    10: "Q2_K",
    11: "Q3_K_S",
    12: "Q3_K_M",
    13: "Q3_K_L",
    14: "Q4_K_S",
    15: "Q4_K_M",
    16: "Q5_K_S",
    17: "Q5_K_M",
    18: "Q6_K",
    19: "IQ2_XXS",
    20: "IQ2_XS",
    21: "Q2_K_S",
    22: "IQ3_XS",
    23: "IQ3_XXS",
    24: "IQ1_S",
    25: "IQ4_NL",
    26: "IQ3_S",
    27: "IQ3_M",
    28: "IQ2_S",
    29: "IQ2_M",
    30: "IQ4_XS",
    31: "IQ1_M",
    32: "BF16",
    36: "TQ1_0",
    37: "TQ2_0",
    38: "MXFP4_MOE",
    39: "NVFP4",
    40: "Q1_0",
}
_ENUMERATION_NAMES = {
    Keys.General.FILE_TYPE: "LlamaFileType",
    Keys.LLM.EXPERT_GATING_FUNC: "ExpertGatingFuncType",
    Keys.LLM.POOLING_TYPE: "PoolingType",
    Keys.Rope.SCALING_TYPE: "RopeScalingType",
}


def block_size(tensor_type: int) -> tuple[int, int] | None:
    """Return the elements and the bytes in one block of a tensor type, or None for a fork's."""
    if tensor_type in _BLOCK_SIZES:
        return _BLOCK_SIZES[tensor_type]
    sizes: dict[int, tuple[int, int]] = _installed_constants().GGML_QUANT_SIZES
    return sizes.get(tensor_type)


def quant_name(file_type: int) -> str:
    """Return the name of a `general.file_type`, such as `Q4_K_M`, or `type 99` for a fork's."""
    if file_type in _QUANT_NAMES:
        return _QUANT_NAMES[file_type]
    try:
        name: str = _installed_constants().LlamaFileType(file_type).name
    except ValueError:
        return f"type {file_type}"
    return name.partition("_")[2]


def enumeration_for(key: str) -> type[Enum] | None:
    """Return the fixed set of values that a key can hold, or None if it has no such set."""
    for_any_architecture = "{arch}." + key.partition(".")[2]
    name = _ENUMERATION_NAMES.get(key) or _ENUMERATION_NAMES.get(for_any_architecture)
    return getattr(_installed_constants(), name) if name else None


@cache
def _installed_constants() -> ModuleType:
    """Load `gguf.constants` by itself, since `gguf/__init__.py` would load numpy."""
    package = util.find_spec("gguf")
    assert package is not None
    spec = machinery.PathFinder.find_spec("gguf.constants", package.submodule_search_locations)
    assert spec is not None
    assert spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
