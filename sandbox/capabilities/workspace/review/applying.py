"""Carries out a plan in the host's workspace. No link is followed.

All content is written before the first name changes, so a full disk leaves the workspace as it
was. What follows is only renames, removals and new folders.
"""

import errno
from collections.abc import Iterator

from fumehood.base.file_errors import file_error, on_host
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files import writing
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.host_files.states import real_entry
from fumehood.capabilities.workspace.review.outcomes import ApplyError
from fumehood.capabilities.workspace.review.planning import Plan, Step
from fumehood.capabilities.workspace.review.staging import Staging
from fumehood.capabilities.workspace.review.versions import is_folder
from fumehood.runtimes.hostfs.subtrees import Subtrees

MAX_APPLIED_BYTES = 64 << 30


def write(plan: Plan, staging: Staging) -> Iterator[str]:
    """Do the steps, and yield each name when it is done. Deletions go last where they can."""
    steps = sorted(plan.steps.values(), key=lambda step: step.name)
    files = [step for step in steps if step.new and not is_folder(step.new)]
    folders = [step for step in steps if is_folder(step.new)]
    deleted = [step for step in reversed(steps) if not step.new]
    _stage(files, staging)
    if edited := [step.name for step in steps if not _is_as_planned(plan, step)]:
        raise ApplyError([], edited)
    in_the_way = Subtrees([*(step.name for step in files if step.was_folder), *plan.recased])
    first = [step for step in deleted if step.name in in_the_way]
    last = [step for step in deleted if step.name not in in_the_way]
    for step in (*first, *folders, *files, *last):
        with on_host(step.name):
            if not _is_as_planned(plan, step):
                raise file_error(errno.ESTALE, step.name, "It was edited on the host just now")
            _write(plan, step, staging)
        if not is_folder(step.new):
            yield step.name
    for name, _, new in reversed(folders):  # last, as a mode may forbid writing
        assert new
        with on_host(name):
            writing.set_folder_mode(plan.tree, name, new.permissions)
        yield name


def _stage(files: list[Step], staging: Staging) -> None:
    versions = {name: new for name, _, new in files if new}
    if sum(new.entry.size for new in versions.values()) > MAX_APPLIED_BYTES:
        largest = max(versions, key=lambda name: versions[name].entry.size)
        why = f"The files pass {MAX_APPLIED_BYTES >> 30} GiB; leave out the largest"
        raise file_error(errno.EFBIG, largest, why)
    for name, new in versions.items():
        with on_host(name):
            staging.add(name, new)


def _is_as_planned(plan: Plan, step: Step) -> bool:
    now = real_entry(plan.tree, step.name)
    return is_unchanged(now, step.now) or _is_same_file(plan, step, now)


def _is_same_file(plan: Plan, step: Step, now: Entry | None) -> bool:
    """Whether it differs only by this plan's own work on another name of the same file."""
    if not now:
        return False
    if not step.now:
        return any(step.name.casefold() == twin.casefold() for twin in plan.recased)
    return now == step.now._replace(changed_ns=now.changed_ns)  # it lost a hard link


def _write(plan: Plan, step: Step, staging: Staging) -> None:
    tree, (name, now, new) = plan.tree, step
    if step.was_folder:
        if is_folder(new):
            return
        try:
            writing.remove(tree, name, is_folder=True)
        except OSError as error:  # keep a folder in which the user has put something
            if new or error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
                raise
    elif now and (not new or is_folder(new)):
        writing.remove(tree, name)
    if new and is_folder(new):
        writing.make_folders(tree, name, new.permissions | 0o700)
    elif new:
        staging.commit(name, new)
