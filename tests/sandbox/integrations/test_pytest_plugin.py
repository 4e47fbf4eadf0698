import os
import subprocess
import sys

USER_TESTS = """
import sys

loaded = {name for name in sys.modules if name.startswith(("fumehood", "pydantic", "rich"))}
boxes = []

def test_loading_is_light():
    assert loaded == {"fumehood", "fumehood.integrations", "fumehood.integrations.pytest_plugin"}

def test_the_workspace_is_tmp_path(fumehood_sandbox, tmp_path):
    boxes.append(fumehood_sandbox)
    fumehood_sandbox.run_command("echo hi > made", check=True)
    assert (tmp_path / "made").read_text() == "hi\\n"

def test_it_was_closed():
    import fumehood, pytest
    with pytest.raises(fumehood.SandboxClosedError):
        boxes[0].run_command("true")
"""


def test_a_user_gets_a_sandbox_from_the_fixture(tmp_path, state_dir):
    (tmp_path / "test_user.py").write_text(USER_TESTS)
    plugin = ("-p", "fumehood.integrations.pytest_plugin")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *plugin, f"--basetemp={tmp_path}/base"],
        cwd=tmp_path,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "3 passed" in done.stdout, done.stdout + done.stderr
