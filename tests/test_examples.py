import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path
from xml.etree import ElementTree

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*command, cwd=EXAMPLES):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "FUMEHOOD_RUNTIME": "builtin"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def test_the_agent_loop_mends_its_script():
    done = run(sys.executable, "agent_loop.py")
    lines = done.stdout.splitlines()
    assert done.returncode == 0, done.stderr
    assert (lines[0], lines[3]) == ("run_command: failed", "run_command: ok")
    assert lines[-2].endswith("before apply: echo $(($1 - $2))")
    assert lines[-1].endswith("after apply: echo $(($1 + $2))")


def test_of_three_approaches_the_one_that_passes_is_applied():
    done = run(sys.executable, "three_approaches.py")
    lines = done.stdout.splitlines()
    assert done.returncode == 0, done.stderr
    assert [line.rpartition(": ")[2] for line in lines[:3]] == ["failed", "failed", "passed"]
    assert [line for line in lines if line.startswith("+++")] == ["+++ b/toml_parser/_parser.py"]
    assert lines[-1] == "On the host: True"


def test_the_ci_job_passes_and_keeps_what_it_built(tmp_path):
    project = shutil.copytree(EXAMPLES / "ci", tmp_path / "ci")
    done = run("sh", "job.sh", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ElementTree.parse(project / "results/junit.xml").find("testsuite").get("tests") == "3"
    with tarfile.open(project / "results/line-3-package/dist/greet.tar") as built:
        assert built.getnames() == ["greet.sh"]
    assert not (project / "dist").exists()


def test_the_policy_review_stops_only_a_looser_policy():
    done = run("sh", "policy_review/review.sh")
    assert done.returncode == 1
    assert "loosened-access" in done.stdout
    assert run("sh", "policy_review/review.sh", "policy_review/current.toml").returncode == 0
