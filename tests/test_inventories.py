"""The product's lists that other tests loop over, written out or counted.

Without these, an entry that dropped out of such a list would take its test cases with it.
"""

from collections import Counter

from scripts import generate
from sharp_gguf.cli.app import COMMANDS
from sharp_gguf.jinja.constructs import REJECTED_BY
from sharp_gguf.runtimes.known import RUNTIMES, SEARCHED
from sharp_gguf.runtimes.llama_parsers import PARSERS


def test_the_commands():
    expected = "batch check export fix inspect measure patch render restore set"
    assert " ".join(sorted(COMMANDS)) == expected


def test_the_generated_pages():
    assert {"commands.md", "fields.md", "rules.md"} <= {path.name for path in generate.FILES}


def test_the_runtimes_with_two_builds_of_llama_cpp():
    names = Counter(runtime.name for runtime in RUNTIMES)
    assert names >= Counter({"llama.cpp": 2, "transformers": 1, "mlx-lm": 1, "vllm": 1})


def test_the_number_of_constructs_that_each_engine_rejects():
    counts = Counter(engine for engines in REJECTED_BY.values() for engine in engines)
    assert counts == {"llama.cpp": 99, "@huggingface/jinja": 95, "minijinja": 34}


def test_the_number_of_llama_cpps_parsers_and_of_their_markers():
    assert (len(PARSERS), sum(len(parser.present) for parser in PARSERS)) == (24, 51)


def test_the_words_that_runtimes_look_for_in_a_template():
    in_llama_cpp = {"<think>", "</think>", "reasoning_content", "tool_calls", "enable_thinking"}
    markers = {"List of tools: [", "<|tool_list_start|>", "[CALL_ID]"}
    in_others = {'"developer"', "'developer'", "tools", "tool_call", "image", "thinking"}
    assert in_llama_cpp | markers | in_others <= set(SEARCHED)
