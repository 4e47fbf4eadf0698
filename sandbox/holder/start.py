"""The blocking work of starting and removing a sandbox. None of it runs on the hub."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fumehood.base import descriptors
from fumehood.base.settings.prepare import prepare
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.base.settings.snapshot import check_runtime, fitted, hiding_of, warnings_for
from fumehood.holder.housekeeping import clear_later, delete_row, tidy_before_start
from fumehood.policies.errors import FumehoodError, StartError, StateError
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.spec import ContainerSpec
from fumehood.policies.users import with_users_of
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.guest.wire import GuestFacts
from fumehood.runtimes.images.errors import PACK_FIX
from fumehood.runtimes.layers.hiding import without_hidden
from fumehood.runtimes.layers.store import Lease
from fumehood.state import snapshots, space
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import this_program

_SHORTAGES = {
    **dict.fromkeys(descriptors.EXHAUSTED, descriptors.NONE_LEFT),
    errno.EAGAIN: "no more processes can be made. Close some sandboxes, or raise ulimit -u.",
}


class Started(NamedTuple):
    settings: Settings
    store: StateFolder
    site: Site
    name: str | None
    policy: ResolvedPolicy
    spec: ContainerSpec
    container: Container
    guest: GuestFacts


def start(settings: Settings, store: StateFolder, name: str | None) -> Started:
    try:
        if settings.snapshot:
            return _start_from_snapshot(settings, store, name)
        return _start(settings, store, name)
    except (OSError, FumehoodError) as error:
        if shortage := _shortage_behind(error):
            raise StartError(f"the sandbox could not start: {shortage}") from None
        if isinstance(error, OSError | StartError) and space.is_full(store.path):
            raise StartError(
                f"the sandbox could not start ({error}): the state folder is {store.path}. "
                f"{space.FULL_ADVICE}."
            ) from None
        if isinstance(error, FumehoodError):
            raise
        raise StartError(
            f"the sandbox could not start: {error}. Check the free space in {store.path}."
        ) from None


def _shortage_behind(error: BaseException | None) -> str | None:
    """Return advice if `error` came from running out of descriptors or processes.

    Any step can run out, and that step's own advice would then mislead.
    """
    while error:
        if (number := getattr(error, "errno", None)) in _SHORTAGES:
            return _SHORTAGES[number]
        error = error.__context__
    return None


def _start_from_snapshot(settings: Settings, store: StateFolder, name: str | None) -> Started:
    with contextlib.ExitStack() as until_started:
        lease = until_started.enter_context(store.layers.lease())
        given = snapshots.pinned(store, settings, lease)
        started = _start(_hiding_its_own(fitted(given), store, lease), store, name)
        started.container.resources.enter_context(until_started.pop_all())
    try:
        check_runtime(given, started.container.report.runtime)  # the one that `auto` chose
    except FumehoodError:
        tear_down(started)
        raise
    return started._replace(spec=started.spec.with_warnings(*warnings_for(given)))


def _root_folder_warnings(container: Container) -> Iterator[str]:
    """An ordinary user's overlay cannot copy up another user's files."""
    image = container.disk and container.disk.start_state.image
    if not (image and image.folder and container.spec.root_writable):
        return
    if os.geteuid() != 0 and os.stat(image.folder).st_uid != os.geteuid():
        yield (
            f"the root folder {image.folder!r} is another user's, so not even root inside can "
            f"change its files or install packages. {PACK_FIX}."
        )


def _hiding_its_own(settings: Settings, store: StateFolder, lease: Lease) -> Settings:
    """Take out of the snapshot what this policy hides, unless its source hid the same."""
    saved, policy = settings.snapshot, settings.policy
    assert isinstance(saved, SavedDisk)
    if not settings.workspace or saved.hiding in (None, hiding_of(policy)):
        return settings
    shown_at = os.path.realpath(settings.workspace)
    disk = without_hidden(store.path, lease, saved.disk, policy.filesystem, shown_at)
    return settings._replace(snapshot=saved._replace(disk=disk))


def _start(settings: Settings, store: StateFolder, name: str | None) -> Started:
    prepared = prepare(settings)
    tidy_before_start(store, settings)
    site = Site(store.path, os.urandom(8).hex())
    store.db.write(lambda db: sandboxes.insert(db, site.sandbox_id, name, this_program()))
    is_detached = name is not None and not settings.declared  # a service ends with its project
    try:
        container, guest = select.start(
            settings.runtime,
            replace(prepared.spec, is_detached=is_detached),
            site,
            prepared.auto_order,
        )
    except BaseException:
        if os.path.exists(site.folder):
            clear_later(site)
        else:
            delete_row(store, site.sandbox_id)
        raise
    spec = with_users_of(prepared.spec, container.spec)
    spec = spec.with_warnings(*_root_folder_warnings(container))
    return Started(settings, store, site, name, prepared.policy, spec, container, guest)


def tear_down(started: Started) -> None:
    try:
        started.container.destroy()
    except (OSError, FumehoodError) as error:
        clear_later(started.site)
        if shortage := _shortage_behind(error):
            raise StateError(
                f"the sandbox has ended, but is not cleared away: {shortage}"
            ) from None
        raise
    delete_row(started.store, started.site.sandbox_id)
