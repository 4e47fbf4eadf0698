"""Looks users up in a sandbox's /etc/passwd and /etc/group, by Docker's rules. No I/O."""

from collections.abc import Iterator
from dataclasses import replace

from fumehood.policies.errors import StartError, UnknownUserError, UsageError
from fumehood.policies.spec import ContainerSpec, User

ROOT_HOME = "/root"
MAX_ID = 65534  # a sandbox has 65,536 ids, and the last is -1 in sixteen bits
MAX_GROUPS = 1024  # of one user; the guest and the broker have the same limit
ONE_ID_FIX = (
    "install newuidmap and give your account 65,536 ids in /etc/subuid and /etc/subgid, "
    "or use the docker runtime. For the ids: "
    "`sudo apt install uidmap && sudo usermod --add-subuids 3000000-3065535 "
    '--add-subgids 3000000-3065535 "$USER"`'
)


def find_user(wanted: str, passwd: str, group: str) -> User:
    """Return the user that `USER` or `USER:GROUP` names, or raise UsageError.

    Each part is a name or an id. An id needs no account, and then has the group 0 and the home `/`.
    With a `GROUP`, the user has no supplementary groups.
    """
    name, has_group, group_name = wanted.partition(":")
    if not name or (has_group and not group_name):
        raise UsageError(f"{wanted!r:.80} is not a user. Give a name, an id, or USER:GROUP.")
    accounts = (
        User(int(row[2]), int(row[3]), row[0], row[5] or "/")
        for row in _rows(passwd, 6)
        if _is_id(row[3]) and _matches(name, row)
    )
    user = next(accounts, None) or User(_bare_id(name, "user", "passwd"), 0, name, "/")
    groups = list(_rows(group, 4))
    if has_group:
        gids = [int(row[2]) for row in groups if _matches(group_name, row)]
        user = replace(user, gid=gids[0] if gids else _bare_id(group_name, "group", "group"))
    elif user.name != str(user.uid):
        gids = [user.gid, *(int(row[2]) for row in groups if user.name in row[3].split(","))]
        user = replace(user, groups=tuple(gid for gid in dict.fromkeys(gids) if gid <= MAX_ID))
    if max(user.uid, user.gid) > MAX_ID:
        raise UsageError(
            f"the user {wanted!r:.80} has the ids {user.uid}:{user.gid}, and a sandbox has none "
            f"above {MAX_ID}. Use a lower id."
        )
    if len(user.groups) > MAX_GROUPS:
        raise UsageError(
            f"the user {wanted!r:.80} is in over {MAX_GROUPS} groups. Give it as USER:GROUP."
        )
    return user


def variables_of(user: User) -> dict[str, str]:
    return {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}


def usual_user(spec: ContainerSpec) -> User | None:
    """Whom the guest must become for a job that names no user. None if it is that user already."""
    user = spec.user
    return user if spec.can_switch_users and (user.uid or user.gid or user.groups) else None


def with_image_user(spec: ContainerSpec, wanted: str, passwd: str, group: str) -> ContainerSpec:
    """Return the spec with an image's `User` as its user, if the policy says `user = "image"`."""
    if not spec.takes_image_user or not wanted:
        return spec
    try:
        user = find_user(wanted, passwd, group)
    except UsageError as error:
        raise StartError(
            f'the image\'s own user cannot be used: {error} Or set user = "root" in the policy.'
        ) from None
    if spec.user.home != ROOT_HOME:  # the sandbox has a home of its own, with mounts in it
        user = replace(user, home=spec.user.home)
    before, after = variables_of(spec.user), variables_of(user)
    env = {name: after[name] for name in after if spec.env.get(name) == before[name]}
    return replace(spec, user=user, env={**spec.env, **env})


def with_users_of(spec: ContainerSpec, started: ContainerSpec) -> ContainerSpec:
    """Return the spec with what its start found out about users."""
    return replace(
        spec,
        user=started.user,
        can_switch_users=started.can_switch_users,
        lacks_ids=started.lacks_ids,
    )


def _rows(text: str, width: int) -> Iterator[list[str]]:
    """The well-formed lines of an account file. Each has a name first, and an id third."""
    for line in text.replace("\0", "").split("\n"):
        row = line.strip().split(":")
        if len(row) >= width and row[0] and not row[0].startswith("#") and _is_id(row[2]):
            yield row


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10


def _matches(wanted: str, row: list[str]) -> bool:
    return int(wanted) == int(row[2]) if _is_id(wanted) else wanted == row[0]


def _bare_id(wanted: str, kind: str, file: str) -> int:
    if wanted == "root":  # an image may have no account files at all
        return 0
    if not _is_id(wanted):
        raise UnknownUserError(
            f"there is no {kind} {wanted!r:.80} in the sandbox's /etc/{file}. "
            "Add it first, or give its id."
        )
    return int(wanted)
