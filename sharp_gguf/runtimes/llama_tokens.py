"""What llama.cpp makes of a vocabulary, whatever the file says."""

from collections.abc import Set

_ENDING_NAMES = frozenset(
    {
        "<|im_end|>",
        "<|eot_id|>",
        "<|eom_id|>",
        "<|eot|>",
        "<|end|>",
        "<|return|>",
        "<|call|>",
        "<|flush|>",
        "<|calls|>",
        "<end_of_turn>",
        "<turn|>",
        "<|tool_response>",
        "</s>",
        "<eos>",
        "<|endoftext|>",
        "<|end_of_text|>",
        "<EOT>",
        "_<EOT>",
        "[EOT]",
        "[EOS]",
        "[e~[",
        "<end_of_utterance>",
        "<\uff5cend\u2581of\u2581sentence\uff5c>",
        "<|ifm|im_end|>",
    }
)
"""llama.cpp takes a token with one of these names to end a reply."""
_HARMONY_FRAMES = frozenset({"<|start|>", "<|message|>", "<|channel|>", "<|constrain|>"})
_PRE_TOKENIZERS = """
a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell cohere2moe command-r
dbrx deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4
f2llmv2 falcon falcon-h1 falcon3 gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling
granite-embed-multi-311m granite-embed-multi-97m grok-2 hunyuan hunyuan-dense hy_v4 jais jais-2
jina-de jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2
kimi-k2 kormo laguna lfm2 llada-moe llama-bpe llama-v3 llama3 llama4 megrez mellum mellum2 midm-2.0
minerva-7b minicpm5 minimax-m2 modern-bert mpt olmo phi-2 pixtral poro-chat qwen2 qwen35 refact
roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open spark2_5 stablelm2 starcoder superbpe
talkie tekken tiny_aya trillion viking whitespace youtu
"""
PRE_TOKENIZERS = frozenset(_PRE_TOKENIZERS.split())
"""llama.cpp knows these values of `tokenizer.ggml.pre`."""


def stops_by_name(tokens: Set[str]) -> frozenset[str]:
    """Return the tokens at which llama.cpp stops, whether or not a stop id names them."""
    stops = {name for name in _ENDING_NAMES if name in tokens}
    is_harmony = {"<|return|>", "<|call|>"} <= tokens or {"<|calls|>", "<|flush|>"} <= tokens
    if is_harmony:  # there `<|end|>` closes one of a reply's messages, and the reply goes on
        stops.discard("<|end|>")
    return frozenset(stops)


def unsplit_by_name(tokens: Set[str]) -> frozenset[str]:
    """Return the tokens that llama.cpp never splits, even if they are typed as normal ones."""
    return frozenset(name for name in _ENDING_NAMES | _HARMONY_FRAMES if name in tokens)
