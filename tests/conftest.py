import contextlib
import os
import signal

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from support import cluster, hub_watch, needs, targets
from support.engines import docker_engine, podman_engine  # noqa: F401 (fixtures)


def pytest_configure(config):
    hub_watch.install()
    # A run in the background inherits these as ignored, and so would the programs that it tests.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    config.addinivalue_line(
        "markers",
        "differs(*targets, reason): these targets force another result, so it must fail there",
    )
    config.addinivalue_line("markers", "xdist_group(name): for runs that lack pytest-xdist")
    config.addinivalue_line(
        "markers", "not_on(*targets, reason): what the test needs does not exist on these targets"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A declared difference is checked like a result: the run fails if it stops being true."""
    kept = []
    for item in items:
        target = getattr(item, "callspec", None) and item.callspec.params.get("target")
        parts = set(str(target).split("-")) | {target}
        # One worker has all of a target, or else of a file, so costly fixtures are made once.
        item.add_marker(pytest.mark.xdist_group(target or item.path.stem))
        if target == "landlock":  # every start says so
            item.add_marker(pytest.mark.filterwarnings("ignore:running on landlock"))
        if "kubernetes" in parts:
            cluster.declare(item)
        for mark in item.iter_markers("differs"):
            if parts & set(mark.args):
                item.add_marker(pytest.mark.xfail(reason=mark.kwargs["reason"], strict=True))
        if not any(parts & set(mark.args) for mark in item.iter_markers("not_on")):
            kept.append(item)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs.skip_unless_met(item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    target = getattr(item, "callspec", None) and item.callspec.params.get("target")
    if call.excinfo and (lacked := targets.declared_refusal(target, call.excinfo.value)):
        report.outcome, report.wasxfail = "skipped", lacked
    if (
        report.skipped
        and os.environ.get("FUMEHOOD_TEST_NO_SKIPS")
        and not hasattr(report, "wasxfail")
    ):
        report.outcome = "failed"
        report.longrepr = f"skipped, where nothing may be: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """No test reads the developer's own settings or writes to their state folder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("FUMEHOOD_") and not name.startswith("FUMEHOOD_TEST_"):
                patch.delenv(name)
        patch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        # No test may reach an engine that it did not start.
        nowhere = tmp_path_factory.mktemp("no-engine")
        for name in ("DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
            patch.delenv(name, raising=False)
        for name in ("DOCKER_HOST", "CONTAINER_HOST"):
            patch.setenv(name, f"unix://{nowhere}/none.sock")
        patch.setenv("KUBECONFIG", f"{nowhere}/none")
        patch.setenv("DOCKER_CONFIG", str(nowhere))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def _nothing_blocks_the_hub():
    yield
    caught, hub_watch.caught[:] = hub_watch.caught[:], []
    assert not caught, f"blocking work on the hub: {caught[0]}"


@pytest.fixture(scope="session", params=targets.chosen())
def target(request):
    return request.param


@pytest.fixture(scope="session")
def target_settings(target, request, _private_settings):
    return targets.settings_for(target, request)


@contextlib.contextmanager
def _opener(defaults):
    with contextlib.ExitStack() as stack:

        def open_one(policy="baseline", **settings):
            policy = Policy(**policy) if isinstance(policy, dict) else policy
            if defaults["runtime"] == "landlock":
                policy = targets.accepting_landlock(policy)
            config = SandboxConfig(policy=policy, **{**defaults, **settings})
            return stack.enter_context(SandboxContext(config))

        yield open_one


@pytest.fixture
def open_box(target_settings):
    """Opens sandboxes on each target. A dict for a policy is laid over baseline."""
    with _opener(target_settings) as open_one:
        yield open_one


@pytest.fixture
def box(open_box):
    return open_box()


@pytest.fixture(scope="module")
def shared_box(target_settings):
    """For tests that leave nothing behind in it."""
    with _opener(target_settings) as open_one:
        yield open_one()


@pytest.fixture
def open_builtin():
    """As `open_box`, for what does not depend on the runtime."""
    with _opener({"runtime": "builtin"}) as open_one:
        yield open_one
