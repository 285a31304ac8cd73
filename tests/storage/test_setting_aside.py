"""An old undo record stays where `restore` looks until the new one takes its place."""

import os

from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import _write_record
from sharp_gguf.storage.plan import RecordChange


def test_a_kill_after_any_rename_would_leave_a_record(tmp_path, monkeypatch):
    path, aside = tmp_path / "m.gguf.sharp-undo", tmp_path / "aside"
    path.write_bytes(b"old")
    new = undo.Record("binding", b"", {}, {}, {})
    found, rename = [], os.replace

    def watched_rename(source, target):
        rename(source, target)
        found.append(path.exists())

    monkeypatch.setattr(os, "replace", watched_rename)
    _write_record(RecordChange(path=path, old=undo.fingerprint(b"old"), new=new, set_aside=aside))
    assert set(found) == {True}
    assert (aside.read_bytes(), undo.load(path)) == (b"old", new)
