"""Running a plan in the order that loses nothing. `docs/design.md` explains the order."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import RefusedError, SharpError, concerning
from sharp_gguf.phrases import our_command
from sharp_gguf.storage import disk, undo
from sharp_gguf.storage.copying import Advance, inherit, require_space, write_new
from sharp_gguf.storage.locking import lock_for, locked
from sharp_gguf.storage.names import temporary_for
from sharp_gguf.storage.plan import Change, Link, Plan, Progress, RecordChange, stamp_of
from sharp_gguf.storage.read_back import check_carried_over, check_splices, data_digests

UNCHANGED = "Nothing was changed."
"""What an error says of the files if it came before the first write to a model."""
_MAYBE_REPLACED = "The input is unchanged. The output may be old, new or incomplete: try again."
_NOT_CLEARED_UP = "The change was made. Only clearing up after it was not finished."


@contextmanager
def already_changed(path: object, state: str) -> Iterator[None]:
    """Make an error or Ctrl-C report `state`. Use it once something has been written.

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
    with concerning(plan.subject, UNCHANGED):
        has_leftovers = plan.tidies or lock_for(plan.subject).exists()
        if not (plan.work or plan.records or has_leftovers):
            return None
        with ExitStack() as held:
            held.enter_context(locked(plan.subject))
            if plan.other_name:
                held.enter_context(locked(plan.other_name))
            held.enter_context(plan.within(plan))
            held.enter_context(_without_leftovers(plan))

            _require_unchanged(plan)
            require_space(plan.changes, plan.if_full)
            advance = counting(_bytes_to_process(plan, verify=verify), progress)
            read_back = _ReadBack(plan, advance, verify=verify)
            for change in plan.work:
                if change.action == "write":
                    write_new(change, temporary_for(change.target), advance)
                    read_back.check(change, temporary_for(change.target))

            if before_commit:
                before_commit()
            _require_unchanged(plan)
            if plan.in_place:
                _commit_in_place(plan, read_back)
            else:
                _commit_outputs(plan)
            with already_changed(plan.subject, _NOT_CLEARED_UP) if plan.work else nullcontext():
                held.close()
    return read_back.tensor_sha256


class _ReadBack:
    """The check of written files. With `verify`, it first hashes the tensor data of the inputs."""

    def __init__(self, plan: Plan, advance: Advance, *, verify: bool) -> None:
        self._advance = advance
        self._verify = verify
        self._digests_by_target: dict[Path, str] = {}
        self.tensor_sha256: str | None = None
        changes = _with_tensor_data(plan)
        if verify and changes:
            inputs = [(change.source, change.data_offset or 0) for change in changes]
            digests = data_digests(inputs, advance)
            for change, digest in zip(changes, digests.of_each, strict=True):
                self._digests_by_target[change.target] = digest
            self.tensor_sha256 = digests.of_all

    def check(self, change: Change, path: Path) -> None:
        """Raise unless the file at `path` is what `change` should give."""
        check_splices(change, path)
        if self._verify:
            digest = self._digests_by_target.get(change.target)
            check_carried_over(change, path, digest, self._advance)


def _with_tensor_data(plan: Plan) -> list[Change]:
    """Return the changes whose sources `--verify` hashes. A plan without work has none."""
    if not plan.work:
        return []
    return [change for change in plan.changes if change.data_offset is not None]


def _bytes_to_process(plan: Plan, *, verify: bool) -> int:
    """Return the total for the progress bar: what is written, and what `verify` reads."""
    total_bytes = sum(change.size_bytes for change in plan.work if change.action == "write")
    if verify:
        total_bytes += sum(change.carried_bytes for change in _with_tensor_data(plan))
        total_bytes += sum(change.carried_bytes for change in plan.work)
    return total_bytes


@contextmanager
def _without_leftovers(plan: Plan) -> Iterator[None]:
    """Remove temporary files: a killed run's before, and our own after."""
    paths = [change.target for change in plan.changes]
    paths.append(undo.record_for(plan.subject))
    paths += [record.path for record in plan.records]
    paths += [record.set_aside for record in plan.records if record.set_aside]
    try:
        for path in paths:
            disk.discard(temporary_for(path))
        yield
    finally:
        for path in paths:
            disk.discard(temporary_for(path))


def _require_unchanged(plan: Plan) -> None:
    """Refuse to go on unless the files are still as they were when the plan was made."""
    for record in plan.records:
        if undo.fingerprint_at(record.path) != record.old:
            raise input_changed()
    for change in plan.changes:
        if stamp_of(change.source) != change.stamp:
            raise input_changed(change.source)
        if change.action == "keep":
            continue
        if change.stamp:
            _require_old_bytes(change, plan)
        needs_a_free_name = not plan.replace
        if plan.in_place:
            needs_a_free_name = change.action == "rename"
        if needs_a_free_name and os.path.lexists(change.target):
            cause = "appeared during this run, and is not replaced"
            raise RefusedError(cause, path=change.target, advice="Move it away, and try again.")


def _require_old_bytes(change: Change, plan: Plan) -> None:
    """Refuse to go on unless the source holds the bytes that each splice is to replace."""
    # Opening it for writing finds a read-only or busy model before anything is changed.
    is_written = plan.in_place and not change.spares_source and change.action != "remove"
    with change.source.open("r+b" if is_written else "rb") as file:
        for splice in change.splices:
            if read_span(file, splice.offset, splice.offset + len(splice.old)) != splice.old:
                raise input_changed()


def input_changed(path: Path | None = None) -> RefusedError:
    """Return the error for a file that is no longer as it was when the plan was made."""
    advice = "Try again when no other program is writing to it."
    return RefusedError("the input changed during this run", path=path, advice=advice)


def _commit_outputs(plan: Plan) -> None:
    """Give the finished outputs their names.

    An old first shard is removed first, and the new one is renamed last, so no mixed set loads.
    """
    first = plan.changes[0]
    replaces_a_file = any(os.path.lexists(change.target) for change in plan.work)
    state = _MAYBE_REPLACED if replaces_a_file else UNCHANGED
    try:
        with concerning(first.target, state):
            if len(plan.work) > 1 and first.action != "keep":
                first.target.unlink(missing_ok=True)
            if plan.record:
                _write_record(plan.record)
            for change in reversed(plan.work):
                if change.action == "rename":
                    os.replace(change.source, change.target)
                else:
                    os.replace(temporary_for(change.target), change.target)
            disk.sync_folder(first.target.parent)
    except BaseException:
        if not replaces_a_file:
            _take_outputs_back(plan)
        raise


def _take_outputs_back(plan: Plan) -> None:
    """Remove the outputs that have their names already. A renamed file gets its old name again."""
    for change in plan.work:
        if change.action == "write":
            disk.discard(change.target)
        elif not change.source.exists():
            with suppress(OSError):
                os.replace(change.target, change.source)


def _write_record(record: RecordChange) -> None:
    """Set the old undo record aside if it is to be kept, and make the new one durable."""
    if record.new is None:
        if record.set_aside:
            os.replace(record.path, record.set_aside)
        return
    try:
        # A copy, since a kill after a move would leave no record where `restore` looks.
        if record.set_aside:
            disk.write_whole(record.set_aside, record.path.read_bytes())
        disk.write_whole(record.path, undo.encode(record.new))
    except BaseException:
        with suppress(OSError):
            if record.set_aside and undo.fingerprint_at(record.path) == record.old:
                disk.discard(record.set_aside)
        raise


def _commit_in_place(plan: Plan, read_back: _ReadBack) -> None:
    """Write the new undo records, then change the model, and last remove the spent records."""
    for record in plan.records:
        if record.new is not None:
            _write_record(record)
    if plan.other_record and plan.other_record.new is None:  # the new record has taken it in
        _remove_record(plan.other_record, plan)
    state = (
        "The change may be only partly made. The weights were not touched. "
        f"`{our_command('restore', plan.model or plan.subject)}` gives the original back."
    )
    with already_changed(plan.subject, state):
        for change in plan.work:
            if change.action == "overwrite":
                _overwrite(change, read_back)
            else:
                _change_folder_entry(change, plan)
        for record in plan.records:
            if record.new is None and record is not plan.other_record:
                _remove_record(record, plan)


def _change_folder_entry(change: Change, plan: Plan) -> None:
    """Remove, rename, replace or link a file in one step, and make that step durable."""
    if change.action == "remove":
        os.unlink(change.target)
    elif change.action == "rename":
        os.replace(change.source, change.target)
    elif change.action == "write":
        _replace_by_temporary(change, plan)
    elif change.link:
        _make_link(change.target, change.link)
    disk.sync_folder(change.target.parent)


def _make_link(path: Path, link: Link) -> None:
    """Make `path` a link in one rename, so that it is never missing."""
    disk.discard(link.temporary)
    os.symlink(link.points_to, link.temporary)
    os.replace(link.temporary, path)


def _remove_record(record: RecordChange, plan: Plan) -> None:
    """Remove an undo record or move it aside, once all that it could restore is on the disk."""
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


def _overwrite(change: Change, read_back: _ReadBack) -> None:
    """Write the splices into the file itself, and put the old bytes back if that fails."""
    descriptor = os.open(change.target, os.O_WRONLY | disk.BINARY)
    try:
        for splice in change.splices:
            disk.write_at(descriptor, splice.offset, splice.new)
        disk.sync(descriptor)
        read_back.check(change, change.target)
    except BaseException:
        with suppress(OSError):  # if this fails too, the undo record is still there
            for splice in change.splices:
                disk.write_at(descriptor, splice.offset, splice.old)
            disk.sync(descriptor)
        raise
    finally:
        os.close(descriptor)


def _replace_by_temporary(change: Change, plan: Plan) -> None:
    """Rename the finished temporary file over the target, with the owner and mode that it needs."""
    temporary = temporary_for(change.target)
    if change.stamp:
        if not change.spares_source:  # a shared store's files are read-only
            inherit(temporary, change.target)
    elif plan.other_name:  # a new first shard, which is for whoever may read the second
        inherit(temporary, plan.changes[0].target)
    os.replace(temporary, change.target)
