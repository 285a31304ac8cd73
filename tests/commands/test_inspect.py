"""Each field of an inspection, for files whose contents the tests chose."""

import pytest

from sharp_gguf import diff, inspect, patch
from tests.support.files import KEY, UINT32, lfm, model_folder, small_model, split_set
from tests.support.stock import stock


def subcommands(inspection):
    return [step.command.split()[1] for step in inspection.steps]


def test_the_facts_about_a_stock_model(model):
    (found,) = inspect(model)
    assert (found.name, found.architecture, found.quant) == ("Sample", "lfm2moe", "Q4_K_M")
    assert (found.size_bytes, found.shards) == (len(bytes(lfm())), 1)
    assert (found.slot_bytes, found.named_templates) == (len(stock().encode()), ())
    assert (found.llama_cpp_parser, found.guard_problems) == ("LFM2.5", ())
    assert (found.undo_record, found.metadata, found.accessory) == (False, None, None)
    assert (found.differs_from_siblings, found.tokens_differ_from_siblings) == (False, False)
    assert subcommands(found) == ["patch", "fix"]


def test_a_patch_in_place_can_be_tested_and_undone_and_a_copy_only_tested(model, here):
    (here / "copies").mkdir()
    (copy,) = inspect(patch(model, "copies/copy.gguf").output)
    patch(model, in_place=True)
    (patched,) = inspect(model)
    assert (copy.undo_record, subcommands(copy)) == (False, ["check"])
    assert (patched.undo_record, subcommands(patched)) == (True, ["check", "restore"])


@pytest.mark.parametrize(
    ("architecture", "needs_a_file"), [("lfm2moe", False), ("llama", True)], ids=str
)
def test_a_model_without_a_template_is_told_how_to_get_one(here, architecture, needs_a_file):
    (found,) = inspect(small_model(here / "m.gguf", None, architecture))
    assert (found.slot_bytes, found.llama_cpp_parser, found.guard_problems) == (None, None, None)
    assert (found.mend_status, subcommands(found)) == (None, ["patch"])
    assert ("--template" in found.next_step) == needs_a_file


def test_only_a_chat_model_gets_a_next_step(here):
    (here / "t.jinja").write_text(stock(), "utf-8")
    projector = small_model(here / "mmproj.gguf", None, "clip")
    found = inspect("t.jinja", projector)
    assert [(each.next_step, each.mend_status) for each in found] == [(None, None)] * 2


def test_the_guard_reads_the_tool_use_template_too_and_only_in_its_family(here):
    both = lfm().having({f"{KEY}.tool_use": b"{{ messages }}"}).write(here / "both.gguf")
    found, other = inspect(both, small_model(here / "qwen.gguf", "qwen3", "qwen3"))
    assert found.named_templates == ("tool_use",)
    assert found.guard_problems
    assert other.guard_problems is None


def test_the_quant_with_other_tokens_and_the_one_with_another_template_stand_out(here):
    small_model(here / "a.gguf")
    lfm().having({"tokenizer.ggml.eos_token_id": (UINT32, 1)}).write(here / "b.gguf")
    small_model(here / "c.gguf", "standard")
    marks = [
        (each.tokens_differ_from_siblings, each.differs_from_siblings) for each in inspect(here)
    ]
    assert marks == [(False, False), (True, False), (False, True)]


def test_only_a_gguf_has_shards_and_a_slot(here):
    first_shard = split_set(here / "split")[0]
    folder = model_folder(here / "folder", {"chat_template.jinja": stock()})
    split, unpacked = inspect(first_shard, folder)
    assert (split.shards, unpacked.shards, unpacked.slot_bytes) == (3, None, None)


def test_a_diff_breaks_up_only_a_line_that_is_too_long_to_read(here):
    def changed_lines(start):
        (here / "old.jinja").write_text(start + "{{ a }}{{ b }}")
        (here / "new.jinja").write_text(start + "{{ a }}{{ c }}")
        return [line for line in diff("old.jinja", "new.jinja").split("\n")[2:] if line[0] in "+-"]

    assert changed_lines("") == ["-{{ a }}{{ b }}", "+{{ a }}{{ c }}"]
    assert changed_lines("x" * 300) == ["-{{ b }}", "+{{ c }}"]
