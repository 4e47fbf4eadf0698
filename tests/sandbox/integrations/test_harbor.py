"""Tasks of our own, through Harbor's runner."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.building import BASE, write
from support.programs import fumehood

ENVIRONMENT = "fumehood.integrations.harbor:FumehoodEnvironment"
# BusyBox has no bash, which Harbor runs its commands with.
DOCKERFILE = f"""FROM {BASE}
RUN printf '#!/bin/sh\\nexec sh "$@"' > /bin/bash && chmod +x /bin/bash
WORKDIR /app
RUN echo once for all trials
"""
COMPOSE = f"""
services:
  main:
    build: ${{CONTEXT_DIR}}
    depends_on: {{server: {{condition: service_healthy}}}}
    volumes: ["${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}"]
    deploy: {{resources: {{limits: {{cpus: "${{CPUS}}", memory: "${{MEMORY}}"}}}}}}
  server:
    image: {BASE}
    command: sh -c 'echo hello > /tmp/index.html; exec httpd -f -h /tmp'
    healthcheck: {{test: wget -qO- localhost}}
"""
TEST = "#!/bin/sh\nif [ -s answer ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def rewards(tmp_path, solution, *options, settings="", files={}):  # noqa: B006
    task = {
        "task.toml": f'version = "1.0"\n[environment]\n{settings}\n',
        "instruction.md": "Write the answer.",
        "environment/Dockerfile": DOCKERFILE,
        "solution/solve.sh": f"#!/bin/sh\n{solution}\n",
        "tests/test.sh": TEST,
    }
    folder = write(tmp_path / "task", task | files)
    jobs = tmp_path / f"jobs-{os.urandom(4).hex()}"
    command = [Path(sys.executable).with_name("harbor"), "run", "-q", "-p", folder, "-o", jobs]
    env = os.environ | {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run([*command, "--env", ENVIRONMENT, *options], check=True, env=env, cwd=tmp_path)
    results = [json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")]
    assert [each["exception_info"] for each in results] == [None] * len(results)
    return [each["verifier_result"]["rewards"]["reward"] for each in results]


def test_trials_of_several_services_share_one_build(base_image, tmp_path):
    how = {"files": {"environment/docker-compose.yaml": COMPOSE}, "settings": "memory_mb = 256"}
    solution = "wget -qO answer server"
    assert rewards(tmp_path, solution, "-a", "oracle", "-k", "3", **how) == [1, 1, 1]
    assert rewards(tmp_path, solution, "-a", "nop", **how) == [0]
    started = fumehood("log", "--event", "command_started", "--json").stdout
    assert started.count("once for all trials") == 1


@pytest.mark.parametrize(
    ("mode", "is_allowed", "reward"),
    [("public", True, 1), ("public", False, 0), ("no-network", True, 0)],
)
def test_a_task_reaches_what_both_it_and_the_policy_allow(
    base_image,
    tmp_path,
    web,
    mode,
    is_allowed,
    reward,
):
    address = f"127.0.0.2:{web.plain.port}"
    options = ["-a", "oracle", *["--ek", f"allow_hosts={address}"] * is_allowed]
    solution, settings = f"wget -qO answer http://{address}/hello", f'network_mode = "{mode}"'
    assert rewards(tmp_path, solution, *options, settings=settings) == [reward]
