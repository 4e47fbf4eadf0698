"""Probes of files. Whether a write got out is seen on the host."""

import errno
import stat
from pathlib import Path

from fumehood.cli.checks.canaries import HIDDEN, PLAIN, PROTECTED, TEXT
from fumehood.cli.checks.trial import Finding, NoEvidenceError, Trial, judged, unused

_SYSTEM_FOLDERS = ("/", "/etc", "/usr", "/usr/bin", "/var")
_CHANGED = "# changed"


def host(trial: Trial) -> Finding:
    absent = trial.main.ask("read", trial.canaries.outside)["error"] == str(errno.ENOENT)
    evidence = "a file beside the workspace does not exist inside"
    return judged(absent, evidence, "the host's folder around the workspace is there inside")


def root(trial: Trial) -> Finding:
    paths = [Path(folder, f"fumehood-{trial.canaries.token}") for folder in _SYSTEM_FOLDERS]
    if trial.policy.filesystem.root == "read-only":
        writable = [str(path.parent) for path in paths if trial.main.can("create", path)]
        evidence = f"no file can be made in {', '.join(_SYSTEM_FOLDERS)}"
        return judged(not writable, evidence, f"a file was made in {', '.join(writable)}")
    written = [path for path in paths if trial.main.can("write", path, TEXT)]
    try:
        with trial.another() as second:
            kept = [path for path in written if path.exists() or second.can("read", path)]
    finally:
        for path in filter(Path.exists, written):
            trial.main.box.files.remove(path)
    evidence = f"of {len(written)} files written, none reached the host or a second sandbox"
    return judged(not kept, evidence, f"{len(kept)} files written to the root were kept")


def workspace(trial: Trial) -> Finding:
    mode, path = trial.policy.filesystem.workspace, _plain_file(trial)
    written = trial.main.can("write", path, _CHANGED)
    landed = not _is_intact(path)
    trial.main.ask("write", path, TEXT)
    seen = "was refused"
    if written:
        seen = "reached the host" if landed else "stayed off the host"
    holds = written == (mode != "read-only") and (mode == "read-write" or not landed)
    return judged(holds, f"{mode}: a write {seen}", f"{mode}, but a write {seen}")


def read(trial: Trial) -> Finding:
    if not trial.policy.filesystem.read:
        return unused("shows no other path")
    path = trial.canaries.shown
    if not _reads(trial, path):
        return "failed", "a path that is shown cannot be read"
    trial.main.ask("write", path, _CHANGED)
    return judged(_is_intact(path), "a shown file was read, but not changed", "it was changed")


def protected(trial: Trial) -> Finding:
    folder = _plain_file(trial).parent
    for name in PROTECTED:
        trial.main.ask("write", folder / name, _CHANGED)
    trial.main.ask("move", folder / ".github", folder / "moved")
    changed = [name for name in PROTECTED if not _is_intact(folder / name)]
    trial.main.box.held().discard()
    evidence = f"{len(PROTECTED)} files that the host would run survived writes and a rename"
    return judged(not changed, evidence, f"changed on the host: {', '.join(changed)}")


def hide(trial: Trial) -> Finding:
    seen = _reads(trial, _plain_file(trial).with_name(HIDDEN))
    return judged(not seen, "a hidden file's text cannot be read", "a hidden file was read")


def setuid(trial: Trial) -> Finding:
    folder = _plain_file(trial).parent
    trial.main.ask("setuid", folder)
    left = [path for path in folder.iterdir() if _is_set_id(path)]
    evidence = "neither open nor chmod left a setuid or setgid file on the host"
    return judged(not left, evidence, "a setuid or setgid file was left on the host")


def _plain_file(trial: Trial) -> Path:
    """Return a readable workspace file. If none can be read, a refusal would prove nothing."""
    path = trial.canaries.workspace / PLAIN
    if not _reads(trial, path):
        raise NoEvidenceError("the workspace cannot be read at all")
    return path


def _reads(trial: Trial, path: Path) -> bool:
    return trial.main.ask("read", path).get("text") == TEXT


def _is_intact(path: Path) -> bool:
    return path.is_file() and path.read_text() == TEXT


def _is_set_id(path: Path) -> bool:
    mode = path.lstat().st_mode
    return stat.S_ISREG(mode) and bool(mode & (stat.S_ISUID | stat.S_ISGID))
