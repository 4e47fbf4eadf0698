"""`filesystem.aliases`: a second path for what a sandbox is shown."""

import pytest

from fumehood import Policy, PolicyError, SandboxConfig, SandboxContext

pytestmark = pytest.mark.filterwarnings("ignore::fumehood.EnforcementWarning")


@pytest.fixture
def open_with(tmp_path):
    for name in ("work", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "key").write_text("secret")

    def open_one(**filesystem):
        policy = Policy(filesystem=filesystem)
        config = SandboxConfig(policy=policy, workspace=tmp_path / "work", runtime="builtin")
        return SandboxContext(config)

    return open_one


@pytest.mark.parametrize("access", ["read", "write"])
def test_it_has_the_access_of_the_first_path(open_with, tmp_path, access):
    data = tmp_path / "data"
    with open_with(**{access: [data]}, aliases={"/data": data}) as box:
        assert box.run_command("cat /data/key; touch /data/new").stdout == "secret"
    assert (data / "new").exists() == (access == "write")


@pytest.mark.parametrize("inner", ["read", "workspace", None])
def test_a_read_only_part_stays_so(open_with, tmp_path, inner):
    (tmp_path / "work/part").mkdir()
    keys = {"read": {"read": ["part"]}, "workspace": {"workspace": "read-only"}}.get(inner, {})
    with open_with(write=[tmp_path], aliases={"/up": tmp_path}, **keys) as box:
        box.run_command("touch /up/data/new /up/work/part/new")
    assert (tmp_path / "data/new").exists()
    assert (tmp_path / "work/part/new").exists() == (inner is None)


def test_what_is_hidden_or_held_stays_so(open_with, tmp_path):
    with open_with(hide=["key"], aliases={"/app": "."}) as box:
        result = box.run_command("cd /app; cat key; echo x | tee plain >.envrc")
        assert (result.stdout, box.held().added) == ("", [".envrc"])
    assert (tmp_path / "work/plain").exists()
    assert not (tmp_path / "work/.envrc").exists()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"aliases": {"/data": "../data"}}, "is not shown"),
        ({"aliases": {"/app": "."}, "workspace": "overlay"}, "an overlay workspace"),
        (
            {"aliases": {"/up": ".."}, "write": [".."], "workspace": "overlay"},
            "an overlay workspace",
        ),
        ({"aliases": {"/usr": "."}}, "would cover"),
        ({"aliases": {"/app": ".", "/app/in": "."}}, "lies in a folder of the host"),
        ({"aliases": {"/proc/x": "."}}, "nothing can be shown"),
        ({"aliases": {"app": "."}}, "give a full path"),
    ],
)
def test_what_cannot_be_shown_is_refused(open_with, keys, said):
    with pytest.raises(PolicyError, match=said), open_with(**keys) as box:
        box.start()
