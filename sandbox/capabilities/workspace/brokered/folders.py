"""Answers the broker's questions for all of a sandbox's host folders. Runs on workers."""

import contextlib
import errno
import posixpath
import re
from functools import partial

from fumehood.capabilities.workspace.brokered import indexes, placeholders, rules
from fumehood.capabilities.workspace.brokered.calls import Answer, GuardedCalls
from fumehood.capabilities.workspace.brokered.hidden import HiddenFiles
from fumehood.capabilities.workspace.brokered.mounts import Mounts, identity
from fumehood.capabilities.workspace.brokered.shadows import Shadows
from fumehood.capabilities.workspace.held.gate import Decision
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files import states
from fumehood.capabilities.workspace.host_files.stamps import stamp_of
from fumehood.capabilities.workspace.host_files.writing import TEMPORARY_NAME
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.capabilities.workspace.stand_ins import StandIns
from fumehood.policies.errors import FumehoodError
from fumehood.policies.paths import within
from fumehood.policies.spec import Bind
from fumehood.runtimes.adapter import Broker, MountError, Site
from fumehood.runtimes.broker import questions
from fumehood.runtimes.broker.questions import DONE, PROCEED, Ask, Question, Rule
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.host.copies import stand_in_paths
from fumehood.state.registry import held

_REFUSALS = (errno.EPERM, errno.EDQUOT, errno.EFBIG)  # these are explained in the command's result

_MAX_CHECKED_ON_HUB = 32  # with more git configs or hidden files, a worker checks them


class BrokeredFolders:
    """Only `expect_command`, `has_placeholders` and `mark_idle` run on the hub, in bounded time."""

    def __init__(self, shared: SharedFolders, broker: Broker, site: Site) -> None:
        spec = shared.spec
        self.needs_sync = False  # a command has touched a guarded name
        self._shared, self._broker, self._site = shared, broker, site
        self._mounts = Mounts(broker)
        self._binds = sorted(spec.shown, key=lambda bind: -len(bind.target))
        self._mount_points = {*(b.target for b in spec.shown), *spec.hidden, *spec.scratch}
        self._placeholders: set[tuple[str, bool]] = set()
        self._shadows = {
            root: Shadows(gate, spec.writable[root], self._mounts, self._note_placeholder)
            for root, gate in shared.gates.items()
        }
        hidden: dict[Bind, set[str]] = {}
        for bind, name in map(self._locate, spec.hidden):
            if bind and name:
                hidden.setdefault(bind, set()).add(name)
        self._hidden = {
            bind: HiddenFiles(
                bind,
                names,
                StandIns(spec, bind.source, bind.target, shared.reader),
                stand_in_paths(spec, site),
                self._mounts,
            )
            for bind, names in hidden.items()
        }
        self._config_stamps: dict[str, object] = {}
        self._indexes = indexes.IndexOwners(shared, self._mounts)
        # Shared with the broker: the rules' version, the number of commands started, and whether
        # the broker must ask us before git runs.
        self._counters = [1, 1, self._indexes.are_needed]
        self._published: object = None
        self._snapshot: str | None = None
        self._publish()

    def _locate(self, path: str) -> tuple[Bind | None, str]:
        bind = next((bind for bind in self._binds if within(path, bind.target)), None)
        return bind, path[len(bind.target) + 1 :] if bind else ""

    def _note_placeholder(self, path: str, is_folder: bool) -> None:
        if (path, is_folder) not in self._placeholders:
            held.add_placeholder(self._shared.db, self._site.sandbox_id, path, is_folder)
            self._placeholders.add((path, is_folder))

    def start(self) -> None:
        for shadows in self._shadows.values():
            shadows.show_all(shadows.gate.restore())
        self._mounts.flush()
        self.sync()

    def expect_command(self) -> bool:
        """Make the next write trigger a scan for links.

        True if the command must wait for `sync`.
        """
        self._mounts.is_idle = False
        self._counters[1] += 1
        questions.COUNTERS.pack_into(self._broker.counters, 0, *self._counters)
        return (
            any(
                s.files or s.removed_folders or s.gate.has_conflicts for s in self._shadows.values()
            )
            or len(self._shared.git_configs) > _MAX_CHECKED_ON_HUB
            or sum(hidden.check_cost for hidden in self._hidden.values()) > _MAX_CHECKED_ON_HUB
            or any(map(self._has_changed, tuple(self._shared.git_configs)))
            or any(hidden.may_be_stale for hidden in self._hidden.values())
        )

    @property
    def has_placeholders(self) -> bool:
        """Whether the host has placeholders.

        They are removed when idle, or git would stage them.
        """
        wanted = any(shadows.needs_placeholders for shadows in self._shadows.values())
        return wanted and not self._mounts.is_idle

    def mark_idle(self) -> None:
        """Note that nothing runs inside, so that the next `sync` removes the placeholders."""
        self._mounts.is_idle = True

    def _has_changed(self, config: str) -> bool:
        return self._config_stamps.get(config, "") != stamp_of(config)

    def sync(self, is_full: bool = True) -> None:
        """Offer what commands wrote to the gates, and show the user's edits inside.

        Without `is_full`, only git's pointers, configs and branches are offered.
        """
        self.needs_sync = False
        self._shared.trust.tips.invalidate()
        for root, shadows in self._shadows.items():
            self.needs_sync |= shadows.sync(partial(self._report_failure, root), is_full)
            indexes.note_written(self._shared, shadows.written)
            shadows.written.clear()
        self._hide_tokens()
        for hidden in self._hidden.values():
            hidden.refresh()
        if is_full:
            self._shared.commits.examine()
            self._indexes.restore_owners()
        else:
            self.needs_sync = True
        self._finish_step()
        if self._mounts.is_idle and (files := {p for p in self._placeholders if not p[1]}):
            self._placeholders -= files
            placeholders.remove(self._shared.db, self._site.sandbox_id, with_folders=False)

    def close(self) -> None:
        self._mounts.can_mount = False
        try:
            if self.needs_sync:
                self.sync()
        finally:
            if self._placeholders:
                placeholders.remove(self._shared.db, self._site.sandbox_id)

    def _report_failure(self, root: str, name: str, error: OSError) -> None:
        self._shared.notices.add_path(
            root, name, "protected", f"could not be held: {error.strerror}"
        )

    def _hide_tokens(self) -> None:
        for config in filter(self._has_changed, self._shared.git_configs):
            self._config_stamps[config] = stamp_of(config)
            shadows = self._shadows[self._shared.gate_of(config).root]
            name = config[len(shadows.gate.root) + 1 :]
            with contextlib.suppress(OSError):
                if name not in shadows:
                    current = shadows.gate.current(name)
                    shadows.show(name, Decision(current, current))

    def _finish_step(self) -> None:
        try:
            self._mounts.flush()
        finally:
            self._publish()

    def _publish(self) -> None:
        """Make the broker fetch its rules again, if their inputs have changed."""
        protection = self._shared.protection
        names = [
            (list(s.files), set(s.removed_folders), s.folders_made) for s in self._shadows.values()
        ]
        if (inputs := (names, len(protection.linked), len(protection.inodes))) != self._published:
            self._published = inputs
            self._counters[0] += 1
            questions.COUNTERS.pack_into(self._broker.counters, 0, *self._counters)

    def _rules(self) -> rules.Rules:
        protection = self._shared.protection
        yield from rules.by_name()
        yield from rules.by_path(Rule.HIDDEN_PATH, self._shared.spec.hidden)
        yield from rules.by_path(Rule.PARENT_PATH, self._mount_points)
        yield from ((Rule.LINKED_INODE, inode) for inode in protection.inodes)
        for root, shadows in self._shadows.items():
            linked = [p[len(root) + 1 :] for p in protection.linked if within(p, root)]
            names = (*linked, *shadows.files, *shadows.removed_folders)
            inside = (f"{target}/{name}" for target in shadows.targets for name in names)
            yield from rules.by_path(Rule.GUARDED_PATH, inside)
            for folder in {posixpath.dirname(name) for name in shadows.names}:
                if found := identity(f"{root}/{folder}"):
                    yield Rule.SHADOWED_FOLDER, found[1]
        for path in (path for hidden in self._hidden.values() for path in hidden.unlisted):
            if found := identity(posixpath.dirname(path)):
                yield Rule.SHADOWED_FOLDER, found[1]
                yield Rule.UNLISTED, f"{found[1]}/{posixpath.basename(path)}"

    def answer(self, question: Question) -> tuple[int, bytes]:
        """Return the verdict and its text. Any error refuses the system call."""
        if question.kind == Ask.RULES:
            return PROCEED, questions.encode_rules(self._rules())
        try:
            try:
                answer = self._answer(question)
            finally:
                self._finish_step()
        except OSError as error:
            if error.errno in _REFUSALS or isinstance(error, MountError):
                self._report_refusal(question, error.strerror or "")
            return -(error.errno or errno.EIO), b""
        except (FumehoodError, UnreadableError, RecursionError) as error:
            self._report_refusal(question, str(error))
            return -errno.EIO, b""
        if isinstance(answer, str):
            return questions.USE_SHADOW, answer.encode()
        return answer, b""

    def _report_refusal(self, question: Question, why: str) -> None:
        leaf = posixpath.basename(question.path)
        if question.kind == Ask.MKNOD and re.fullmatch(TEMPORARY_NAME, leaf):
            return  # the guest's file calls then write the file in place, and that is held
        is_move = question.kind in (Ask.RENAME, Ask.LINK)
        bind, name = self._locate(question.other if is_move else question.path)
        if bind:
            self._shared.notices.add_path(bind.source, name, "protected", f"was refused: {why}")
        else:
            self._shared.notices.add("broker", "protected", f"writes are refused: {why}")

    def _answer(self, question: Question) -> Answer:
        kind = question.kind
        self._mounts.is_idle = False
        if self._snapshot:
            self._mounts.discard(self._snapshot)
            self._snapshot = None
        if kind == Ask.SURVEY:
            self._shared.survey()
            with contextlib.suppress(OSError):  # the next command tries again
                self._hide_tokens()
                self._mounts.flush()
            return DONE
        if kind == Ask.GIT:
            self.needs_sync = True
            self._indexes.cover()
            return DONE
        if kind == Ask.RECOVER:
            for each in self._hidden.values():
                each.cover_again()
            for config in filter(self._has_changed, tuple(self._shared.git_configs)):
                self._refresh_config(config)
            return DONE
        bind, name = self._locate(question.path)
        other = self._locate(question.other)[1] if kind in (Ask.RENAME, Ask.LINK) else name
        if (hidden := self._hidden.get(bind) if bind else None) and (
            hidden.holds(name) or hidden.holds(other)
        ):
            return self._answer_hidden(hidden, question, name)
        if not bind or not name or not bind.writable:
            return PROCEED
        shadows = self._shadows[bind.source]
        if kind == Ask.READ:
            return self._file_to_read(shadows, name)
        self.needs_sync = True
        self._indexes.uncover(question.path)
        folder, leaf = posixpath.split(other)
        if leaf == "HEAD" and roles.is_git_folder(shadows.tree, folder):
            self._shared.commits.before_head_moves(f"{bind.source}/{folder}".rstrip("/"))
        prefix = f"{bind.target}/"
        mount_points = {p.removeprefix(prefix) for p in self._mount_points if p.startswith(prefix)}
        return _perform(GuardedCalls(shadows, mount_points), question, name, other)

    def _answer_hidden(self, hidden: HiddenFiles, question: Question, name: str) -> Answer:
        if question.kind == Ask.READ:
            return hidden.file_to_read(name)
        if question.kind == Ask.OPEN:
            return hidden.file_to_write(name, question.flags, question.mode)
        if question.kind != Ask.UNLINK:
            raise OSError(errno.EBUSY if question.kind == Ask.RENAME else errno.EROFS, name)
        hidden.unlink(name)
        return DONE

    def _refresh_config(self, config: str) -> None:
        shadows = self._shadows[self._shared.gate_of(config).root]
        if (name := config[len(shadows.gate.root) + 1 :]) in shadows.files:
            with contextlib.suppress(BlockingIOError):
                shadows.sync_one(name)
        self._hide_tokens()

    def _file_to_read(self, shadows: Shadows, name: str) -> Answer:
        """Choose what a command reads. For a git config, that is a fresh copy without tokens."""
        role = roles.git_role(shadows.tree, name)
        if role is Role.CONFIG and self._has_changed(config := f"{shadows.gate.root}/{name}"):
            self._shared.git_configs.add(config)
            self._refresh_config(config)
        if file := shadows.file_of(name):
            return file
        if role is Role.LOCK:
            raise OSError(errno.EACCES, name)
        state = shadows.state(name) if role is Role.CONFIG else None
        if not state or not state.is_file:
            return PROCEED
        entry = states.real_entry(shadows.tree, name)
        self._snapshot = self._mounts.create(state, entry and entry.modified_ns)
        return self._snapshot


def _perform(calls: GuardedCalls, question: Question, name: str, other: str) -> Answer:
    match question.kind:
        case Ask.OPEN:
            return calls.open(name, question.flags)
        case Ask.ALTER:
            return calls.alter(name)
        case Ask.MKDIR:
            return calls.make_folder(name)
        case Ask.SYMLINK:
            return calls.make_link(name, question.other)
        case Ask.UNLINK:
            return calls.unlink(name)
        case Ask.RMDIR:
            return calls.remove_folder(name)
        case Ask.RENAME:
            return calls.rename(name, other, question.flags)
        case Ask.LINK:
            return calls.link(name, other)
        case _:
            return calls.make_special(name)
