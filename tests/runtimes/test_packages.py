"""Debian's own sudo and OpenSSH, installed and used under `container` with a workspace."""

import subprocess

from support import count_processes
from support.images import BUILD, root_folder

SET_UP = """
dpkg -i {packages}/*.deb >/tmp/log 2>&1 || {{ tail /tmp/log; exit 1; }}
useradd -m ann && echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
mkdir -p /run/sshd && /usr/sbin/sshd -p 80
"""
LOG_IN = """
ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519 && cp ~/.ssh/*.pub ~/.ssh/authorized_keys
ssh -p 80 -o StrictHostKeyChecking=no localhost 'whoami; sudo whoami'
"""


def test_sshd_and_sudo_install_and_work(open_builtin, tmp_path):
    image, fetch = str(root_folder("debian")), BUILD.with_name("fetch-test-packages")
    packages = subprocess.check_output([fetch, "openssh-server", "sudo"], text=True).strip()
    policy = {"extends": "container", "filesystem": {"read": [packages]}}
    box = open_builtin(policy, image=image, workspace=tmp_path)
    box.run_command(SET_UP.format(packages=packages), check=True)
    assert box.run_command(LOG_IN, user="ann", check=True).stdout == "ann\nroot\n"
    assert box.run_command("sudo printenv https_proxy", user="ann").stdout.startswith("http://")

    # sudo gives its command a terminal of its own, and reads ours all the while.
    with box.open_shell(user="ann") as shell:
        assert shell.run("sudo sleep 0.6").ok
        assert shell.run("sudo su ann -c 'head -n 1'").reason == "waiting_for_input"
        assert shell.send("line\n").ok
        assert shell.run("sudo sh -c 'setsid sleep 600 & sleep 600'", timeout=0.5).timed_out
        assert count_processes(box, "sleep") == 0
