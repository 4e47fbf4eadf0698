import subprocess


def test_an_overlay_is_printed_as_a_patch_and_not_applied(cli, tmp_path):
    (tmp_path / "aside.toml").write_text('[filesystem]\nworkspace = "overlay"')
    file = cli.workspace / "a.txt"
    file.write_text("old\n")
    script = r"printf 'new \377\n' > a.txt; printf unfinished"
    done = cli("run", "--policy", tmp_path / "aside.toml", "--diff", "-c", script)
    assert (done.returncode, file.read_text()) == (0, "old\n")
    subprocess.run(["git", "apply"], input=done.stdout, cwd=cli.workspace, check=True)
    assert file.read_bytes() == b"new \xff\n"


def test_direct_writes_are_shown_on_a_terminal_without_acting_on_it(cli, terminal):
    terminal.sendline(r"""fumehood run --diff -c 'printf "a\033[2Jb\n" > a.txt'""")
    terminal.expect_exact(r"+a\x1b[2Jb")
    assert (cli.workspace / "a.txt").read_text() == "a\x1b[2Jb\n"
