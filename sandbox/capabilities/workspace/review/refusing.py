"""Finds the steps of a plan that would let the host run something unasked."""

import posixpath

from fumehood.capabilities.workspace.host_files import states
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.protection import git_files, roles
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.capabilities.workspace.review.planning import Plan, Step
from fumehood.capabilities.workspace.review.versions import is_folder
from fumehood.policies import protected


def protected_steps(plan: Plan, protection: Protection, new_repositories: set[str]) -> list[str]:
    """The names to refuse. `new_repositories` holds the `.git` of each that lands with the plan."""
    return sorted(
        name
        for name, step in plan.steps.items()
        if (
            roles.came_with_clone(name) not in new_repositories and _can_run(plan, step, protection)
        )
        or _completes_repository(plan, step, protection)
    )


def _can_run(plan: Plan, step: Step, protection: Protection) -> bool:
    name, now, new = step
    if (not now or step.was_folder) and (not new or is_folder(new)):
        return False
    try:
        role = protection.role(plan, name) or protection.role(plan.tree, name)
        if role in (None, Role.PROTECTED, Role.HOOK):
            return role is not None
        states.check_size(new.entry.size if new else 0)
        sides = new and FileState.of(new.entry.mode, new.read()), states.state_of(plan.tree, now)
    except OSError:
        return True
    return not all(git_files.is_harmless(plan, name, role, side) for side in sides if side)


def _completes_repository(plan: Plan, step: Step, protection: Protection) -> bool:
    """Whether a new name makes a git folder of one that already has risky config or hooks."""
    tree, (folder, leaf) = plan.tree, posixpath.split(step.name)
    if leaf.casefold() not in protected.GIT_SHAPE or step.now:
        return False
    there = tree.entry(folder) if folder else None
    if folder and not (there and there.kind == "directory"):
        return False
    return any(
        each not in plan.steps
        and not protection.role(tree, each)
        and (state := states.read_state(tree, each))
        and not git_files.is_harmless(plan, each, protection.role(plan, each), state)
        for each in git_files.control_files(tree, folder)
    )
