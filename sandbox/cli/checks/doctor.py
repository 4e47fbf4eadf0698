"""Really starts each runtime, and says what stops those that fail."""

import contextlib
import secrets
from dataclasses import dataclass, replace

from fumehood.base.settings.ceilings import CeilingError, in_force
from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.base.settings.prepare import prepare, refuse_unapproved, spec_of
from fumehood.policies.errors import StartError, StateError
from fumehood.policies.report import CONTROLS, EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.policies.syslog_address import SyslogAddress
from fumehood.runtimes import select
from fumehood.runtimes.adapter import RuntimeUnavailableError, Site
from fumehood.state.audit.copies import unsent_message
from fumehood.state.audit.syslog import why_unreachable


@dataclass(frozen=True)
class RuntimeCheck:
    runtime: str
    ok: bool  # it started, and enforces all that the policy requires
    detail: str
    fix: str  # empty if there is nothing to mend; optional controls get one too
    report: EnforcementReport | None  # None if it did not start


def ceiling_problems(config: SandboxConfig) -> list[str]:
    """Why a ceiling would let nothing run under these settings, whichever runtimes work."""
    problems = []
    try:
        for ceiling in in_force().each:
            address = ceiling.table.syslog
            if address and (why := why_unreachable(SyslogAddress.parse(address))):
                problems.append(unsent_message(ceiling.path, address, why))
        with contextlib.suppress(RuntimeUnavailableError):  # that runtime's own check tells
            prepare(settings_of(config))
    except CeilingError as error:
        problems.append(str(error))
    return problems


def diagnose(config: SandboxConfig) -> list[RuntimeCheck]:
    """Start each runtime. A shared one, such as a cluster, is tried only if it is chosen."""
    engines = [
        name
        for name in select.ENGINE_RUNTIMES
        if name == config.runtime or not select.RUNTIMES[name].is_shared
    ]
    checks, settings = [], settings_of(config)
    refuse_unapproved(settings, settings.policy)
    allowed = None
    with contextlib.suppress(CeilingError):  # `ceiling_problems` tells
        allowed = in_force().runtimes
    for names in (select.LOCAL_RUNTIMES, engines, [select.LANDLOCK]):
        spec = spec_of(settings._replace(runtime=names[0]))
        for name in names:
            if allowed is not None and name not in allowed:
                checks.append(RuntimeCheck(name, False, "ceiling.runtimes leaves it out", "", None))
                continue
            checks.append(_check(name, spec, Site(config.state_dir, secrets.token_hex(8))))
    return checks


def _check(name: str, spec: ContainerSpec, site: Site) -> RuntimeCheck:
    try:
        container, _ = select.start(name, replace(spec, optional=frozenset(CONTROLS)), site)
        container.destroy()
    except RuntimeUnavailableError as error:
        return RuntimeCheck(name, False, error.cause.detail, error.cause.fix, None)
    except (StartError, StateError) as error:
        return RuntimeCheck(name, False, str(error), "", None)
    gaps = container.report.not_enforced
    causes = "; ".join(f"{gap.name} is not enforced: {gap.reason}" for gap in gaps)
    return RuntimeCheck(
        runtime=name,
        ok=all(gap.name in select.accepted_gaps(name, spec) for gap in gaps),
        detail=f"starts, but {causes}" if gaps else "starts, and enforces the whole policy",
        fix="; ".join(dict.fromkeys(gap.fix for gap in gaps if gap.fix)),
        report=container.report,
    )
