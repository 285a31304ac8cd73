"""Our commands among outside edits, new downloads and moves, against a model of the file."""

import random
import shutil
from pathlib import Path

import pytest
from gguf import GGUFReader

from sharp_gguf import TemplateOptions, fix, patch, restore, set_metadata
from tests.support.files import GROWN, KEY, UINT32, lfm, snapshot
from tests.support.stock import stock

CONTEXT, EOS = "lfm2moe.context_length", "tokenizer.ggml.eos_token_id"
WHOLE, FIRST = "m.gguf", "m-00001-of-00002.gguf"


def download(number=0, **changed):
    entries = {CONTEXT: (UINT32, 4096), **changed}
    return lfm().having(entries, tensors=((0, 8, b"weights%d" % (number % 10) * 4),))


def edit(path, key, value):
    """As `gguf-set-metadata` does it."""
    field = GGUFReader(path, "r+").fields[key]
    field.parts[field.data[0]][0] = value


def value_in(path, key):
    return GGUFReader(path).fields[key].contents()


class History:
    """`wanted` is the download with every outside edit, and nothing of ours."""

    def __init__(self, seed):
        self.rng, self.steps, self.path = random.Random(seed), [], Path("0", WHOLE)
        self.new_download()

    @property
    def is_split(self):
        return self.path.name != WHOLE

    def new_download(self):
        if not self.is_split:
            name = b"Sample %d" % len(self.steps)
            self.wanted = download(len(self.steps), **{"general.name": name})
            self.wanted.write(self.path)
            self.has_an_edit_in_a_shard = False

    def our_command(self):
        rng = self.rng
        how = {"in_place": True, "split": rng.random() < 0.3}
        result = rng.choice(
            [
                lambda: fix(self.path, split=how["split"])[0],
                lambda: patch(self.path, template=rng.choice([None, GROWN]), **how),
                lambda: set_metadata(self.path, {EOS: rng.choice([1, 3])}, **how),
                lambda: set_metadata(self.path, {"general.author": "me" * len(self.steps)}, **how),
            ]
        )()
        assert result.error is None, self.steps
        self.path = self.path.with_name(result.output.name)

    def outside_edit(self):
        edit(self.path, CONTEXT, number := 5000 + len(self.steps))
        if self.is_split:
            self.has_an_edit_in_a_shard = True
        else:
            self.wanted = self.wanted.having({CONTEXT: (UINT32, number)})

    def move(self):
        """With the record that belongs to it, and nothing else."""
        (folder := Path(str(len(self.steps)))).mkdir()
        names = [self.path.name, f"{self.path.name}.sharp-undo"]
        for name in [*names, "m-00002-of-00002.gguf"]:
            if self.path.with_name(name).exists():
                shutil.move(self.path.with_name(name), folder)
        self.path = folder / self.path.name


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.sampled(every=3)
def test_restore_takes_back_all_of_ours_and_nothing_else(here, seed):
    history = History(seed)
    kinds = ["our_command"] * 4 + ["outside_edit"] * 2 + ["new_download", "move"]
    for step in history.rng.choices(kinds, k=history.rng.randint(2, 9)):
        history.steps.append(step)
        getattr(history, step)()
    before, whole = snapshot(here), history.path.with_name(WHOLE)
    (result,) = restore(history.path)
    assert result.error or not history.has_an_edit_in_a_shard, history.steps
    if result.error:
        assert (result.error.state, snapshot(here)) == ("Nothing was changed.", before)
        if "--force" in result.error.advice:
            assert ("discards" in result.error.advice) == history.has_an_edit_in_a_shard
            assert restore(history.path, force=True)[0].status == "restored", history.steps
    assert whole.read_bytes() == bytes(history.wanted), history.steps


def test_an_edit_to_a_first_shard_is_not_discarded_unasked_after_another_change(here):
    download().write(here / WHOLE)
    patch(WHOLE, in_place=True, template=GROWN, split=True)
    edit(FIRST, CONTEXT, 99)
    set_metadata(FIRST, {"general.author": "me"}, in_place=True)
    assert "discards that edit" in restore(FIRST)[0].error.advice
    assert value_in(FIRST, CONTEXT) == 99


def test_a_setting_keeps_its_first_original_across_an_outside_edit(here):
    download().write(here / WHOLE)
    set_metadata(WHOLE, {EOS: 1}, in_place=True)
    edit(WHOLE, CONTEXT, 99)
    set_metadata(WHOLE, {"general.author": "me"}, in_place=True)
    assert restore(WHOLE)[0].status == "restored"
    assert snapshot(here) == {WHOLE: bytes(download(**{CONTEXT: (UINT32, 99)}))}


def test_an_edit_to_one_of_our_settings_stays_and_costs_the_others_nothing(here):
    download().write(here / WHOLE)
    patch(WHOLE, in_place=True)
    set_metadata(WHOLE, {EOS: 1}, in_place=True)
    edit(WHOLE, EOS, 4)
    patch(WHOLE, in_place=True, template=TemplateOptions(terse=False))
    restore(WHOLE)
    assert (value_in(WHOLE, EOS), value_in(WHOLE, KEY)) == (4, stock())


def test_a_download_that_has_the_same_setting_as_ours_is_not_taken_for_ours(here):
    download().write(here / WHOLE)
    set_metadata(WHOLE, {EOS: 1}, in_place=True)
    newer = download(1, **{EOS: (UINT32, 1), "general.name": b"Newer"})
    newer.write(here / WHOLE)
    assert restore(WHOLE, force=True)[0].status == "failed"
    set_metadata(WHOLE, {"general.author": "me"}, in_place=True)
    restore(WHOLE)
    assert Path(WHOLE).read_bytes() == bytes(newer)


def test_a_split_takes_the_earlier_record_with_it(here):
    download().write(here / WHOLE)
    fix(WHOLE)
    set_metadata(WHOLE, {"general.author": "me"}, in_place=True, split=True)
    (here / "moved").mkdir()
    for path in list(here.glob("m-*")):
        shutil.move(path, "moved")
    restore("moved")
    assert snapshot(here) == {f"moved/{WHOLE}": bytes(download())}
