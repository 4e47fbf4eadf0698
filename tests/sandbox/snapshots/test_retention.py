"""What pruning removes, and what it must not."""

import time

from fumehood import Snapshot
from fumehood.state.folder import open_store
from support.programs import reported

MIB = 1 << 20


def add_a_mebibyte(box, name):
    box.run_command(f"head -c {MIB} /dev/urandom >{name}", check=True)


def age(state_dir, snapshot, hours):
    update = "UPDATE snapshots SET used_at = ? WHERE id = ?"
    moment = time.time() - hours * 3600
    open_store(state_dir).db.write(lambda db: db.execute(update, (moment, snapshot.id)))


def test_only_unnamed_snapshots_that_lie_unused_expire(open_builtin, state_dir):
    box = open_builtin()
    add_a_mebibyte(box, "a")
    named, used = box.snapshot("named"), box.snapshot()
    add_a_mebibyte(box, "b")
    unused = box.snapshot()
    box.close()
    running = open_builtin(snapshot=unused)
    running.start()
    for each in (named, used, unused):
        age(state_dir, each, 8 * 24)
    open_builtin(snapshot=used).start()

    report = reported("gc")
    assert (report["snapshots"], Snapshot.list()) == (1, [named, used])
    assert report["freed"] < MIB
    assert running.run_command("cat a b | wc -c").stdout == f"{2 * MIB}\n"
    running.close()
    assert reported("gc")["freed"] >= MIB
    assert open_builtin(snapshot=named).run_command("wc -c <a").stdout == f"{MIB}\n"


def test_size_prunes_the_least_recently_used(open_builtin, state_dir, monkeypatch):
    def take(hours_ago):
        add_a_mebibyte(box := open_builtin(), "a")
        age(state_dir, snapshot := box.snapshot(), hours_ago)
        return box, snapshot

    boxes, taken = zip(*map(take, (5, 4, 3, 2, 0)), strict=True)
    for box in boxes[1:]:
        box.close()
    assert reported("gc")["snapshots"] == 0
    monkeypatch.setenv("FUMEHOOD_KEEP_SIZE", "2.5MiB")
    reported("gc")
    assert Snapshot.list() == [taken[0], taken[3], taken[4]]  # the first one's sandbox still runs
    monkeypatch.setenv("FUMEHOOD_KEEP_SIZE", "1KiB")
    reported("gc")
    assert Snapshot.list() == [taken[0], taken[4]]


def test_a_snapshot_outlives_its_row(open_builtin, state_dir):
    """As after a crash of the machine, where the registry may lose its last writes."""
    ready = open_builtin().snapshot("ready")
    open_store(state_dir).db.write(lambda db: db.execute("DELETE FROM snapshots"))
    assert Snapshot.get("ready") == ready
