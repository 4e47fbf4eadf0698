"""Really starts each runtime, and says what stops those that fail."""

import secrets
from dataclasses import dataclass, replace

from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.prepare import prepare
from fumehood.policies.errors import StartError, StateError
from fumehood.policies.report import CONTROLS, EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes import select
from fumehood.runtimes.adapter import FIX_MARK, Site


@dataclass(frozen=True)
class RuntimeCheck:
    runtime: str
    ok: bool  # it started, and enforces all that the policy requires
    detail: str
    fix: str  # empty if there is nothing to mend; optional controls get one too
    report: EnforcementReport | None  # None if it did not start


def diagnose(config: SandboxConfig) -> list[RuntimeCheck]:
    """A cluster is tried only when it is chosen: it may be shared, or cost money."""
    engines = [
        name for name in select.ENGINE_RUNTIMES if name in ("docker", "podman", config.runtime)
    ]
    checks = []
    for names in (select.LOCAL_RUNTIMES, engines):
        spec = prepare(config.model_copy(update={"runtime": names[0]})).spec
        for name in names:
            checks.append(_check(name, spec, Site(config.state_dir, secrets.token_hex(8))))
    return checks


def _check(name: str, spec: ContainerSpec, site: Site) -> RuntimeCheck:
    try:
        container, _ = select.start(name, replace(spec, optional=frozenset(CONTROLS)), site)
        container.destroy()
    except (StartError, StateError) as error:
        detail, _, fix = str(error).removeprefix(f"{name} cannot start: ").partition(FIX_MARK)
        return RuntimeCheck(name, False, detail, fix, None)
    missing = container.report.not_enforced
    gaps = {control.name: control.detail.partition(FIX_MARK) for control in missing}
    causes = "; ".join(f"{control} is not enforced: {gap[0]}" for control, gap in gaps.items())
    return RuntimeCheck(
        runtime=name,
        ok=gaps.keys() <= spec.optional,
        detail=f"starts, but {causes}" if gaps else "starts, and enforces the whole policy",
        fix="; ".join(dict.fromkeys(gap[2] for gap in gaps.values() if gap[2])),
        report=container.report,
    )
