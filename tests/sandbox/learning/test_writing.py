"""The text of a learnt policy, its limits, and the file that it goes to."""

import errno
import os
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy, UsageError
from fumehood.learning.grants import Grant, with_grants
from fumehood.learning.limits import MIB, Limit, Used, limits_for
from fumehood.learning.origin import origin_of
from fumehood.learning.output_file import OutputFile
from fumehood.learning.policy_text import loaded, render

GRANTS = [Grant("network.allow", "a.test:443", "why a"), Grant("filesystem.read", "~/b", "why b")]
OVERRIDES = {
    "user": "root",
    "filesystem": {"workspace": "overlay", "hide": ["b", "a"]},
    "network": {"mode": "allowlist", "allow": ["10.0.0.5"]},
    "limits": {"memory": "4GiB", "timeout": "30s", "max_timeout": "1h"},
    "environment": {"set": {"a.b": 'x\n"y"'}, "pass": ["CI"]},
    "secrets": {"T": {"from_env": "U", "hosts": ["a.test"]}},
}


@pytest.mark.parametrize("overrides", [{}, OVERRIDES, {"limits": {"timeout": "5m"}}])
@pytest.mark.parametrize("named", ["restricted", "baseline", "container", {}])
def test_the_file_gives_the_policy_that_was_tried(named, overrides, tmp_path):
    policy = Policy.load(named or "baseline").extended(overrides)
    origin = origin_of(named, policy, str(tmp_path / "p.toml"))
    (tmp_path / "p.toml").write_text(text := render(origin, GRANTS))
    assert Policy.load(tmp_path / "p.toml") == loaded(text, origin) == with_grants(policy, GRANTS)
    assert '    "a.test:443",  # why a\n' in text


@pytest.mark.parametrize(("preset", "is_optional"), [("baseline", True), ("restricted", False)])
def test_a_learnt_limit_stays_as_optional_as_it_was(preset, is_optional):
    origin = origin_of(preset, Policy.load(preset), "/p.toml")
    policy = loaded(render(origin, [], [Limit("memory", 256 * MIB, "why")]), origin)
    assert policy.limits.memory == 256 * MIB
    assert ("limits.memory" in policy.enforcement.optional) == is_optional


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(), st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1))
def test_text_from_a_sandbox_stays_text(text, path):
    hostile = f'{text}\n[network]\nmode = "open"\r\x1b[2J\udcff'
    origin = origin_of("baseline", Policy(), "/p.toml")
    written = render(origin, [Grant("filesystem.read", path, hostile)], [], [hostile], [hostile])
    assert all(line.isprintable() for line in written.split("\n"))
    assert tomllib.loads(written) == {
        "version": 1,
        "extends": "baseline",
        "filesystem": {"read": [path]},
    }


def test_a_file_to_start_from(home):
    base, app = home / "src/base.toml", home / "src/app"
    base.write_text('extends = "restricted"\n[filesystem]\nread = ["~/x"]\n')
    policy = Policy.load(base)
    assert origin_of(str(base), policy, f"{app}/p.toml").extends == "../base.toml"
    assert origin_of(str(base), policy, f"{home}/src/p.toml").extends == "./base.toml"
    assert origin_of(str(base), policy, "/p.toml").extends == "~/src/base.toml"
    itself = origin_of(str(base), policy, str(base))
    assert (itself.extends, loaded(render(itself, []), itself)) == ("restricted", policy)
    (app / "p.toml").write_text('extends = "../base.toml"')
    with pytest.raises(UsageError, match="write to another file"):
        origin_of(f"{app}/p.toml", Policy.load(app / "p.toml"), str(base))


def test_limits_have_headroom_and_never_pass_the_given_ones():
    def written(used, preset="baseline", **how):
        limits = limits_for(used, Policy.load(preset).limits, **how)
        return {limit.name: limit.written for limit in limits}

    assert written(Used(300 * MIB, 70, 0, 50.0)) == {
        "memory": "1GiB",
        "processes": 512,
        "scratch": "256MiB",
        "timeout": "8m",
    }
    assert written(Used(3000 * MIB, None, None, 200.0)) == {}
    assert written(Used(MIB, None, None, 1.0), fixed=["memory"]) == {"timeout": "2m"}
    # Less memory would cut the scratch that lies in it.
    assert written(Used(MIB), "restricted", scratch_in_memory=True) == {}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    file = OutputFile(str(tmp_path / "p.toml"))
    (tmp_path / "p.toml").write_text("mine")
    with pytest.raises(FileExistsError):
        file.write("learnt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    (real := tmp_path / "real").write_text("mine")
    real.chmod(0o640)
    (tmp_path / "link").symlink_to(real)
    file = OutputFile(str(tmp_path / "link"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="full"):
            file.write("learnt")
    assert (real.read_text(), sorted(os.listdir(tmp_path))) == ("mine", ["link", "real"])
    file.write("learnt")
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("learnt", 0o640)
