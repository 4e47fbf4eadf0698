import click

from fumehood.cli.patches import print_patch

PATCH = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n same\n--- old\n+\x1b[8mnew\r\n"


def test_a_pipe_gets_the_patch_as_it_is(capfdbinary):
    print_patch(PATCH, paged=True)
    assert capfdbinary.readouterr().out == PATCH.encode()


def test_colours_are_ours_alone_and_follow_a_lines_place(capfd):
    print_patch(PATCH, "always")
    assert capfd.readouterr().out.splitlines()[2:] == [
        click.style("+++ b/f", bold=True),
        click.style("@@ -1,2 +1,2 @@", fg="cyan"),
        " same",
        click.style("--- old", fg="red"),
        click.style(r"+\x1b[8mnew\r", fg="green"),
    ]


def test_a_terminal_gets_it_through_the_pager(cli, here, terminal):
    assert here("create", "--name", "box", "--overlay")[0] == 0
    try:
        assert cli("exec", "box", "-c", "echo new >file").returncode == 0
        terminal.sendline("TERM=xterm NO_COLOR= PAGER='sed s/^/paged:/' fumehood diff box")
        terminal.expect_exact("paged:" + click.style("+new", fg="green"))
    finally:
        here("rm", "--discard", "box")
