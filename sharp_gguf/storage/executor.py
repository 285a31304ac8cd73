"""Running a plan in the order that loses nothing. `docs/safety.md` explains the order."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import RefusedError, SharpError, StorageError, concerning
from sharp_gguf.phrases import our_command
from sharp_gguf.storage import disk, undo
from sharp_gguf.storage.copying import Advance, inherit, require_space, write_new
from sharp_gguf.storage.locking import lock_for, locked
from sharp_gguf.storage.names import temporary_for
from sharp_gguf.storage.plan import Change, Link, Plan, Progress, RecordChange, stamp_of
from sharp_gguf.storage.read_back import data_digests, is_result_of

UNCHANGED = "Nothing was changed."


@contextmanager
def already_changed(path: object, state: str) -> Iterator[None]:
    """Make an error or Ctrl-C tell `state`, from the point at which something has been written.

    A step that fails before its own first write says that nothing was changed. After an earlier
    step that is false, so `state` takes its place. Ctrl-C carries `state` as a note.
    """
    try:
        with concerning(path, state):
            yield
    except SharpError as error:
        if error.state == UNCHANGED:
            error.state = state
        raise
    except KeyboardInterrupt as interruption:
        if not hasattr(interruption, "__notes__"):
            interruption.add_note(f"{path}: {state}")
        raise


def counting(total_bytes: int, progress: Progress | None) -> Advance:
    """Return a function that adds up the bytes it is told of, and reports them to `progress`."""
    done_bytes = 0

    def advance(count_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += count_bytes
        if progress:
            progress(done_bytes, total_bytes)

    return advance


def execute(
    plan: Plan,
    *,
    verify: bool = False,
    progress: Progress | None = None,
    before_commit: Callable[[], None] | None = None,
) -> str | None:
    """Carry a plan out under its lock. An error says what state the files are left in.

    `verify` also reads back all that was carried over, and compares it. The SHA-256 of the tensor
    data is then returned, if there is any. `before_commit` may raise to stop the run while it has
    still changed nothing.
    """
    hashed = [
        change for change in plan.changes if verify and plan.work and change.data_offset is not None
    ]
    total_bytes = sum(change.size_bytes for change in plan.work if change.action == "write")
    total_bytes += sum(change.carried_bytes for change in [*hashed, *(plan.work if verify else ())])
    advance = counting(total_bytes, progress)

    with concerning(plan.subject, UNCHANGED):
        has_leftovers = plan.tidies or lock_for(plan.subject).exists()
        if not (plan.work or plan.records or has_leftovers):
            return None
        other_lock = locked(plan.other_name) if plan.other_name else nullcontext()
        with locked(plan.subject), other_lock, plan.within(plan), _without_leftovers(plan):
            _confirm(plan)
            require_space(plan.changes, plan.if_full)
            digests, whole = data_digests(
                [(change.source, change.data_offset or 0) for change in hashed], advance
            )
            expected = {
                change.target: digest for change, digest in zip(hashed, digests, strict=True)
            }

            def read_back(change: Change, path: Path) -> None:
                _check(change, path)
                if verify and change.action != "remove":
                    _verify(change, path, expected.get(change.target), advance)

            for change in plan.work:
                if change.action == "write":
                    write_new(change, temporary_for(change.target), advance)
                    read_back(change, temporary_for(change.target))
            if before_commit:
                before_commit()
            _confirm(plan)
            if plan.in_place:
                _commit_in_place(plan, read_back)
            else:
                _commit_outputs(plan)
    return whole if hashed else None


def _verify(change: Change, path: Path, data_digest: str | None, advance: Advance) -> None:
    """Compare a written file's tensor data with the input's, or all of a file that has none."""
    if change.data_offset is None:
        if not is_result_of(change, path, advance):
            raise StorageError("the file read back differs from what was written")
        return
    data = (path, change.data_offset + change.growth_bytes)
    if data_digests([data], advance)[1] != data_digest:
        raise StorageError("the tensor data read back differs from the input's")


@contextmanager
def _without_leftovers(plan: Plan) -> Iterator[None]:
    """Remove temporary files: a killed run's before, and our own after."""
    paths = [*(change.target for change in plan.changes), undo.record_for(plan.subject)]
    paths += [record.path for record in plan.records]
    try:
        for path in paths:
            disk.discard(temporary_for(path))
        yield
    finally:
        for path in paths:
            disk.discard(temporary_for(path))


def _confirm(plan: Plan) -> None:
    """Check that the files are as they were planned for, before the lock was taken."""
    moved = RefusedError("the input changed during this run", advice="Try again once it is still.")
    for record in plan.records:
        data = undo.read_record(record.path)
        if (None if data is None else undo.fingerprint(data)) != record.old:
            raise moved
    for change in plan.changes:
        if stamp_of(change.source) != change.stamp:
            moved.path = str(change.source)
            raise moved
        if change.action == "keep":
            continue
        if change.stamp:
            # Opening it for writing finds a read-only or busy model before anything is changed.
            is_written = plan.in_place and not change.spares_source and change.action != "remove"
            with change.source.open("r+b" if is_written else "rb") as file:
                for splice in change.splices:
                    if (
                        read_span(file, splice.offset, splice.offset + len(splice.old))
                        != splice.old
                    ):
                        raise moved
        is_new = not (plan.in_place or plan.replace) or (
            plan.in_place and change.action == "rename"
        )
        if is_new and os.path.lexists(change.target):
            raise RefusedError("appeared during this run", path=change.target)


def _check(change: Change, path: Path) -> None:
    if path.stat().st_size != change.size_bytes:
        raise StorageError("the written file has the wrong size")
    shift = 0
    with path.open("rb") as file:
        for splice in change.splices:
            offset = splice.offset + shift
            if read_span(file, offset, offset + len(splice.new)) != splice.new:
                raise StorageError(f"`{splice.what}` did not read back as it was written")
            shift += splice.growth_bytes
    if change.check:
        change.check(path)


def _commit_outputs(plan: Plan) -> None:
    """Rename the outputs. A set's first shard goes first and comes last, so no mixed set loads."""
    first = plan.changes[0].target
    fresh = [change for change in plan.work if not os.path.lexists(change.target)]
    replacing = len(fresh) < len(plan.work)
    state = "The input is unchanged." if replacing else UNCHANGED
    try:
        with concerning(first, state):
            if len(plan.work) > 1 and plan.changes[0].action != "keep":
                first.unlink(missing_ok=True)
            _write_record(plan.record)
            for change in reversed(plan.work):
                moved = change.action == "rename"
                os.replace(change.source if moved else temporary_for(change.target), change.target)
            disk.sync_folder(first.parent)
    except BaseException:
        for change in () if replacing else fresh:
            if change.action == "write":
                disk.discard(change.target)
            elif not change.source.exists():
                with suppress(OSError):
                    os.replace(change.target, change.source)
        raise


def _write_record(record: RecordChange | None) -> None:
    if record and record.set_aside:
        os.replace(record.path, record.set_aside)
    if record and record.new is not None:
        disk.write_whole(record.path, undo.encode(record.new))


def _commit_in_place(plan: Plan, read_back: Callable[[Change, Path], None]) -> None:
    other = plan.other_record
    for written in plan.records:
        if written.new is not None:
            _write_record(written)
    if other and other.new is None:  # the new record has taken it in
        _remove_record(other, plan)
    state = (
        "The header may be the old one or the new one; no tensor was touched. "
        f"`{our_command('restore', plan.model or plan.subject)}` gives the original back."
    )
    with already_changed(plan.subject, state):
        for change in plan.work:
            if change.action == "overwrite":
                _overwrite(change, read_back)
            else:
                _change_the_name(change, plan)
        for record in plan.records:
            if record.new is None and record is not other:
                _remove_record(record, plan)


def _change_the_name(change: Change, plan: Plan) -> None:
    """Make a change that is one step in its folder, and make that step durable."""
    if change.action == "remove":
        os.unlink(change.target)
    elif change.action == "rename":
        os.replace(change.source, change.target)
    elif change.action == "write":
        _take_place_of(change, plan)
    elif change.link:
        _make_link(change.target, change.link)
    disk.sync_folder(change.target.parent)


def _make_link(path: Path, link: Link) -> None:
    disk.discard(link.temporary)
    os.symlink(link.points_to, link.temporary)
    os.replace(link.temporary, path)


def _remove_record(record: RecordChange, plan: Plan) -> None:
    # An earlier restore may have been stopped after its write and before its sync.
    for change in plan.changes:
        is_kept = change.action == "keep" and change.stamp and not change.spares_source
        if is_kept and os.access(change.target, os.W_OK):
            with change.target.open("r+b") as file:
                disk.sync(file.fileno())
    if record.set_aside:
        os.replace(record.path, record.set_aside)
    else:
        os.unlink(record.path)
    disk.sync_folder(record.path.parent)


def _overwrite(change: Change, read_back: Callable[[Change, Path], None]) -> None:
    descriptor = os.open(change.target, os.O_WRONLY | disk.BINARY)
    try:
        for splice in change.splices:
            disk.write_at(descriptor, splice.offset, splice.new)
        disk.sync(descriptor)
        read_back(change, change.target)
    except BaseException:
        with suppress(OSError):  # if this fails too, the undo record is still there
            for splice in change.splices:
                disk.write_at(descriptor, splice.offset, splice.old)
            disk.sync(descriptor)
        raise
    finally:
        os.close(descriptor)


def _take_place_of(change: Change, plan: Plan) -> None:
    temporary = temporary_for(change.target)
    if change.stamp:
        if not change.spares_source:  # a shared store's files are read-only
            inherit(temporary, change.target)
    elif plan.other_name:  # a new first shard, which is for whoever may read the second
        inherit(temporary, plan.changes[0].target)
    os.replace(temporary, change.target)
