"""Settings that were kept are the ones that a new check would give."""

import os
from pathlib import Path

import pytest

from fumehood.base.settings.cache import cached_settings
from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.policies.errors import PolicyError

SAMPLE = Path(__file__).parents[2] / "policies/sample.toml"


class Cache:
    def __init__(self, folder):
        self.state, self.checker, self.checks = folder / "state", folder / "checker.py", 0
        self.checker.touch()

    def get(self, **arguments):
        def check():
            self.checks += 1
            return settings_of(SandboxConfig(**arguments))

        return cached_settings(self.state, arguments, check, str(self.checker))

    def entries(self):
        return list(self.state.rglob("*.json"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Cache(tmp_path)


def test_a_second_call_gives_the_same_settings_with_no_check(cache):
    Path("p.toml").write_text(SAMPLE.read_text("utf-8").replace('set = { CI = "1" }', ""), "utf-8")
    first, second = (cache.get(policy="p.toml", workspace=".", keep_for=None) for _ in range(2))
    assert cache.checks == 1
    assert (second, vars(second.policy)) == (first, vars(first.policy))


def test_a_change_anywhere_in_the_extends_chain_is_seen(cache):
    def cpus():
        return cache.get(policy="p.toml").policy.limits.cpus

    Path("p.toml").write_text('extends = "link/p.toml"')
    for folder, count in (("a", 1), ("b", 2)):
        Path(folder).mkdir()
        Path(folder, "p.toml").write_text('extends = "base.toml"')
        Path(folder, "base.toml").write_text(f"limits.cpus = {count}")
    Path("link").symlink_to("a")
    assert (cpus(), cpus(), cache.checks) == (1, 1, 1)

    before = os.stat("a/base.toml")
    Path("a/base.toml").write_text("limits.cpus = 3")
    os.utime("a/base.toml", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cpus() == 3
    Path("link").unlink()
    Path("link").symlink_to("b")  # the same text, which now extends another file
    assert cpus() == 2
    Path("b/base.toml").unlink()
    with pytest.raises(PolicyError, match="no policy file"):
        cpus()


def test_a_change_of_a_variable_the_config_file_or_the_code_is_seen(cache, monkeypatch):
    assert cache.get().runtime == "auto"
    Path("fumehood").mkdir()
    Path("fumehood/config.toml").write_text('runtime = "runc"')
    assert cache.get().runtime == "runc"
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "crun")
    assert (cache.get().runtime, cache.get().runtime, cache.checks) == ("crun", "crun", 3)
    cache.checker.write_text("# upgraded")
    cache.get()
    assert cache.checks == 4


def test_a_piped_policy_is_read_each_time(cache):
    reader = os.open(os.devnull, os.O_RDONLY)
    for count in (1, 2):
        source, writer = os.pipe()
        os.write(writer, b"limits.cpus = %d" % count)
        os.dup2(source, reader)
        os.close(source)
        os.close(writer)
        assert cache.get(policy=f"/dev/fd/{reader}").policy.limits.cpus == count
    os.close(reader)


def test_the_value_of_a_variable_is_not_kept(cache):
    Path("p.toml").write_text('environment.set.TOKEN = "hunter2"')
    assert cache.get(policy="p.toml").policy.environment.set == {"TOKEN": "hunter2"}
    assert cache.entries() == []


def test_an_entry_that_others_could_have_written_is_ignored(cache):
    cache.get()
    (entry,) = cache.entries()
    changed = entry.read_text().replace('"user": "default"', '"user": "root"')
    entry.write_text(changed)
    assert cache.get().policy.user == "root"
    entry.chmod(0o666)
    assert cache.get().policy.user == "default"
    if os.geteuid() == 0:
        entry.write_text(changed)
        os.chown(entry, 1234, -1)
        assert cache.get().policy.user == "default"


@pytest.mark.parametrize("content", [b"", b'{"key": "', b"[]", b"{}", b"\xff"])
def test_a_damaged_entry_is_replaced(cache, content):
    first = cache.get()
    cache.entries()[0].write_bytes(content)
    assert (cache.get(), cache.get(), cache.checks) == (first, first, 2)


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.state.touch()
    assert cache.get(runtime="runc").runtime == "runc"
