"""fumehood inside a default container of the test engine, where namespaces are refused."""

import io
import json
import os
import sys
import tarfile
from pathlib import Path

import pytest

from support.projects import IS_THOROUGH

CHECKOUT = Path(__file__).parents[3]
ROOT, USER = "0:0", "65534:65534"
each_user = pytest.mark.parametrize("user", [ROOT, USER], ids=["root", "ordinary"])
# A container changes how the broker gets at its callers, and these use each way of that.
QUICK = ["any_program", "commands", "isolation", "shell_input", "workspace_calls"]


@pytest.fixture(scope="module")
def in_container(docker_engine):
    """Runs a script with this machine's programs, and none of the engine's defaults changed."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in filter(os.path.islink, ("/bin", "/sbin", "/lib", "/lib64")):
            tar.add(name)
        for name in ("tmp", "var/tmp"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(folder)
    api, image = docker_engine.api, "localhost/bare:1"
    api.import_image_from_data(archive.getvalue(), image)
    folders = {os.path.realpath(each) for each in ("/usr", "/etc", sys.base_prefix, sys.prefix)}
    mounts = [f"{folder}:{folder}:ro" for folder in sorted({*folders, str(CHECKOUT)})]

    def run(user, script):
        home = f"export HOME=$(mktemp -d) PATH={sys.prefix}/bin:$PATH; cd; "
        settings = api.create_host_config(binds=mounts, network_mode="none")
        container = api.create_container(
            image, ["sh", "-ec", home + script], user=user, host_config=settings
        )
        try:
            api.start(container)
            code = api.wait(container, timeout=1500)["StatusCode"]
            output = api.logs(container, stderr=False).decode()
            return code, output, api.logs(container, stdout=False).decode()
        finally:
            api.remove_container(container, force=True)

    return run


@each_user
def test_a_command_runs_and_the_host_is_verified(in_container, user):
    script = (
        "! unshare -U true; mkdir w; cd w; fumehood run -- id -u; fumehood policy verify --json"
    )
    _, output, errors = in_container(user, script)
    uid, _, report = output.partition("\n")
    assert uid == user.partition(":")[0], errors
    assert "running on landlock, a weaker tier" in errors
    checks = {each["control"]: each["outcome"] for each in json.loads(report)["controls"]}
    kinds = ("filesystem", "network", "process", "capabilities", "seccomp")
    assert {name for name in checks if name.startswith(kinds) and checks[name] != "held"} == {
        "filesystem.read",  # baseline lists no path and no host
        "network.allow",
    }


@each_user
def test_auto_starts_from_a_snapshot_and_refuses_an_image_before_it_looks_for_it(
    in_container, user
):
    program = """if True:
        from fumehood import *
        with SandboxContext() as box:
            box.run_command("echo kept >~/file")
            with box.fork() as other:
                print(other.run_command("cat ~/file").stdout, end="")
        SandboxContext(SandboxConfig(image="./absent.tar")).start()
    """
    _, output, errors = in_container(user, f"python -c '{program}'")
    assert output == "kept\n", errors
    assert "landlock cannot start: it cannot run an image" in errors
    assert errors.count("forbids namespaces") == 1


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("user", [ROOT, USER] if IS_THOROUGH else [USER])
def test_the_conformance_suite_passes(in_container, user):
    names = ["*"] if IS_THOROUGH else QUICK
    files = " ".join(f"{CHECKOUT}/tests/conformance/test_{name}.py" for name in names)
    options = "-q --tb=line -p no:cacheprovider -k landlock -W ignore"
    variables = "FUMEHOOD_TEST_IN_CONTAINER=1 FUMEHOOD_TEST_TARGETS=landlock"
    script = f"{variables} python -B -m pytest {options} {files}"
    code, output, errors = in_container(user, script)
    assert code == 0, output + errors
    print(output.splitlines()[-1])
