"""Names, lookups, and what a config may say beside a snapshot."""

import asyncio
import shutil

import pytest

from fumehood import (
    AsyncSandboxContext,
    AsyncSnapshot,
    SandboxConfig,
    SandboxContext,
    Snapshot,
    UsageError,
)
from support import images
from support.programs import reported
from support.projects import RESTRICTED
from support.state import files_holding
from support.trees import on_host


def sh(box, command):
    return box.run_command(command, check=True).stdout.strip()


def test_a_taken_name_is_refused_unless_it_is_to_be_replaced(open_builtin):
    box = open_builtin()
    sh(box, "echo 1 >n")
    first = box.snapshot("ready")
    sh(box, "echo 2 >n")
    with pytest.raises(UsageError, match=r"exists already.*replace=True"):
        box.snapshot("ready")
    second = box.snapshot("ready", replace=True)
    assert [(each.id, each.name) for each in Snapshot.list()] == [
        *((first.id, None), (second.id, "ready"))
    ]
    assert (Snapshot.get("ready"), first.size, first.created < second.created) == (second, 2, True)
    assert sh(open_builtin(snapshot=first.id), "cat n") == "1"
    first.remove()  # by its id, though it once had the name
    first.remove()
    assert sh(open_builtin(snapshot="ready"), "cat n") == "2"


def test_bad_input_is_refused(open_builtin):
    box = open_builtin()
    for name in ("", "a/b", "..", "-a", "a\n", "a" * 64, "0123456789abcdef", 5):
        with pytest.raises(UsageError, match="cannot name a snapshot"):
            box.snapshot(name)
    box.snapshot("there")
    for call in (box.restore, Snapshot.get, lambda key: open_builtin(snapshot=key).start()):
        for key in ("other", "../x", "\udcff"):
            with pytest.raises(UsageError, match=r"there is no snapshot .* It has 'there'"):
                call(key)
        with pytest.raises(UsageError, match="name or id"):
            call(5)
    with pytest.raises(UsageError, match="cannot name a sandbox"):
        box.fork("a b")
    with pytest.raises(UsageError, match="fresh_per_command"):
        open_builtin(fresh_per_command=True).snapshot()
    assert len(Snapshot.list()) == 1


def test_a_read_write_workspace_must_be_left_out(open_builtin, work):
    box = open_builtin(workspace=work)
    sh(box, "echo tool >~/tool")
    for call in (box.snapshot, box.fork):
        with pytest.raises(UsageError, match=r"read-write.*workspace=False"):
            call()
    with box.fork(workspace=False) as other:
        assert sh(other, f"cat ~/tool; pwd; test ! -e {work}") == "tool\n/workspace"
    tools = box.snapshot(workspace=False)
    sh(open_builtin(snapshot=tools, workspace=work), "cp ~/tool b")
    assert (work / "b").read_text() == "tool\n"


def test_the_workspace_comes_back_as_an_overlay_wherever_it_is_asked_for(
    open_builtin, overlay, work, tmp_path
):
    sh(overlay, "echo new >b")
    ready = overlay.snapshot()
    assert sh(open_builtin(snapshot=ready), "pwd; cat a b; touch c") == f"{work}\nhost\nnew"
    assert not (work / "c").exists()

    elsewhere = shutil.copytree(work, tmp_path / "elsewhere")
    moved = open_builtin(snapshot=ready, workspace=elsewhere)
    with pytest.warns(UserWarning, match="as an overlay"):
        assert sh(moved, f"pwd; test ! -e {work}") == str(elsewhere)
    moved.changes().apply()
    assert ((elsewhere / "b").exists(), (work / "b").exists()) == (True, False)

    with pytest.raises(UsageError, match="read-only"):
        open_builtin({"filesystem": {"workspace": "read-only"}}, snapshot=ready).start()
    shutil.rmtree(work)
    assert sh(open_builtin(snapshot=ready), "cat a b") == "host\nnew"


def test_the_image_is_the_snapshots(open_builtin):
    image = images.root_folder("busybox")
    on_image, on_host_folders = open_builtin(image=image).snapshot(), open_builtin().snapshot()
    assert (on_image.image, on_host_folders.image) == (str(image), None)
    for settings in ({}, {"image": image}):
        assert "BusyBox" in sh(open_builtin(snapshot=on_image, **settings), "ls --help 2>&1")
    for snapshot, settings, why in (
        (on_image, {"image": "other"}, "cannot run on the image 'other'"),
        (on_host_folders, {"image": image}, "made on the host's system folders"),
        (on_host_folders, {"runtime": "docker"}, "which docker cannot show"),
    ):
        with pytest.raises(UsageError, match=why):
            open_builtin(snapshot=snapshot, **settings).start()


def test_a_snapshot_grants_nothing_and_holds_no_value(open_builtin, state_dir, monkeypatch):
    monkeypatch.setenv("TOKEN", "real-value")
    secret = {"from_env": "TOKEN", "hosts": ["localhost"]}
    loose = {
        "user": "root",
        "filesystem": {"root": "overlay"},
        "environment": {"set": {"SETTING": "set-value"}},
        "network": {"mode": "allowlist", "allow": ["localhost"]},
        "secrets": {"TOKEN": secret},
    }
    box = open_builtin(loose)
    sh(box, 'echo tool >/usr/tool; test "$SETTING$TOKEN"')
    later = open_builtin(RESTRICTED, snapshot=box.snapshot())
    probe = 'cat /usr/tool; echo "$SETTING$TOKEN."; whoami'
    assert sh(later, probe) == "tool\n.\nsandbox"
    assert not later.run_command("touch /usr/other").ok
    box.close()
    assert files_holding(state_dir, "real-value", "set-value") == []


@pytest.mark.parametrize(
    ("policy", "hidden"),
    [
        ({}, []),
        ({"filesystem": {"hide": ["*.key", "/private/"]}}, ["d/a.key", "made.key", "private/p"]),
        ({"filesystem": {"hide": ["link"]}}, ["d/target"]),
        (RESTRICTED, [".env"]),
    ],
)
def test_the_new_policy_hides_what_the_host_no_longer_has(open_builtin, work, policy, hidden):
    names = [".env", "d/a.key", "d/target", "made.key", "private/p"]
    on_host(
        work, "mkdir d private; ln -s d/target link; echo 1 | tee .env d/{a.key,target} private/p"
    )
    source = open_builtin({"filesystem": {"workspace": "overlay"}}, workspace=work)
    sh(source, "echo 1 >made.key; echo 2 >>d/a.key; echo new >b")
    ready = source.snapshot()
    on_host(work, "rm -r .env d private link")
    for _ in range(2):  # the second start uses what the first found
        box = open_builtin(policy, snapshot=ready)
        assert [name for name in names if not box.run_command(f"grep -q 1 {name}").ok] == hidden
    assert box.changes().deleted == []


def test_later_sandboxes_get_the_same_files_though_the_snapshot_is_removed(open_builtin):
    source = open_builtin()
    sh(source, "echo prepared >n")
    source.snapshot("fresh")
    source.snapshot("mapped")
    source.close()

    def remove(name):
        reported("snapshot", "rm", name)

    fresh = open_builtin(snapshot="fresh", fresh_per_command=True)
    assert sh(fresh, "cat n; rm n") == "prepared"
    results = SandboxContext.map(
        ["cat n; rm n"] + ["sleep .3; cat n"] * 3,
        SandboxConfig(snapshot="mapped"),
        sandboxes=1,
        on_result=lambda index, _: index or (Snapshot.get("mapped").remove(), remove("fresh")),
    )
    assert [result.stdout for result in results] == ["prepared\n"] * 4
    assert (Snapshot.list(), sh(fresh, "cat n")) == ([], "prepared")


def test_the_async_form():
    async def main():
        async with AsyncSandboxContext() as box:
            await box.run_command("echo 1 >n")
            taken = await asyncio.gather(*(box.snapshot() for _ in range(3)))
            await box.run_command("echo 2 >n")
            await asyncio.gather(*map(box.restore, taken))
            async with await box.fork() as other:
                assert await other.files.read_text("n") == "1\n"
        await taken[0].remove()
        assert (await AsyncSnapshot.list())[:2] == taken[1:]

    asyncio.run(main())
