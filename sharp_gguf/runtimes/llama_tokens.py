"""What llama.cpp makes of a vocabulary, whatever the file says."""

from collections.abc import Set

_ENDING_NAMES = frozenset(
    {
        *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<|return|>", "<|call|>"),
        *(
            "<|flush|>",
            "<|calls|>",
            "<end_of_turn>",
            "<turn|>",
            "<|tool_response>",
            "</s>",
            "<eos>",
        ),
        *("<|endoftext|>", "<|end_of_text|>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~["),
        *("<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|ifm|im_end|>"),
    }
)
_HARMONY_FRAMES = frozenset({"<|start|>", "<|message|>", "<|channel|>", "<|constrain|>"})


def stops_by_name(tokens: Set[str]) -> frozenset[str]:
    """In Harmony, `<|end|>` closes one of a reply's messages, and the reply goes on."""
    harmony = {"<|return|>", "<|call|>"} <= tokens or {"<|calls|>", "<|flush|>"} <= tokens
    return frozenset(
        name for name in _ENDING_NAMES if name in tokens and not (harmony and name == "<|end|>")
    )


def whole_by_name(tokens: Set[str]) -> frozenset[str]:
    """The tokens that it never splits, even if they are typed as normal ones."""
    return frozenset(name for name in _ENDING_NAMES | _HARMONY_FRAMES if name in tokens)
