import pytest

from fumehood.policies.compile import compile_policy
from fumehood.policies.errors import PolicyError
from fumehood.policies.facts import HostFacts
from fumehood.policies.model import Policy
from fumehood.policies.mounts import in_memory_bytes
from fumehood.policies.spec import Bind, Sharing, StandIn


def compiled(policy=None, image=None, **facts):
    host = {"machine": "x86_64", "uid": 0, "gid": 0, "home": "/home/u"} | facts
    return compile_policy(policy or Policy(), HostFacts(**host), image)


SECRET = {"T": {"from_env": "TOKEN", "hosts": ["example.com"]}}


@pytest.mark.parametrize("mode", ["none", "open"])
def test_secrets_need_the_proxy(mode):
    with pytest.raises(PolicyError, match=r"\[secrets\].*allowlist"):
        compiled(Policy(secrets=SECRET, network={"mode": mode}))


def test_a_secrets_variable_is_never_passed():
    assert compiled(environ={"TOKEN": "value"}).env["TOKEN"] == "value"
    assert "TOKEN" not in compiled(Policy(secrets=SECRET), environ={"TOKEN": "value"}).env


def test_root_in_a_writable_image_keeps_the_images_home():
    privileged = Policy.load("privileged")
    spec = compiled(privileged, "debian")
    assert (spec.env["HOME"], "/root" in spec.scratch) == ("/root", False)
    for other in (
        compiled(privileged),
        compiled(Policy(user="root"), "debian"),
        compiled(privileged, "debian", workspace="/root"),
    ):
        assert other.env["HOME"] in other.scratch


def test_commands_are_root_only_when_asked():
    assert (compiled().user.uid, compiled().capabilities) == (1000, ())
    assert compiled(uid=1234).user.uid == 1234
    root = compiled(Policy(user="root"))
    assert root.user.uid == 0
    assert "CAP_KILL" in root.capabilities
    assert not {"CAP_SYS_PTRACE", "CAP_SYS_ADMIN", "CAP_SETFCAP"} & set(root.capabilities)


@pytest.mark.parametrize(
    ("memory", "scratch", "expected"),
    [("64M", "2G", 2**25), ("64M", None, 2**25), ("4G", "1M", 2**20), (None, None, None)],
)
def test_files_in_memory_leave_half_of_it(memory, scratch, expected):
    spec = compiled(Policy(limits={"memory": memory, "scratch": scratch}))
    assert in_memory_bytes(spec.limits) == expected
    assert (spec.scratch_is_in_memory, spec.sharing.warnings) == (False, ())


def test_scratch_is_cut_only_in_memory_and_never_in_silence():
    limits = {"memory": "1GiB", "scratch": "10GiB"}
    assert compiled(Policy(limits=limits)).limits.scratch == 10 << 30
    (warning,) = compiled(Policy(extends="restricted", limits=limits)).sharing.warnings
    assert "limits.scratch is cut to 512MiB" in warning
    assert compiled(Policy(extends="restricted")).sharing.warnings == ()


def test_the_filter_does_not_depend_on_what_is_writable():
    assert compiled(workspace="/w").seccomp == compiled().seccomp


@pytest.mark.parametrize("mode", ["read-write", "read-only", "overlay"])
def test_each_writable_path_is_listed_with_its_places(mode):
    cache = "/home/u/.cache"
    spec = compiled(
        Policy(filesystem={"workspace": mode}),
        workspace="/w",
        binds=(Bind("/r", "/r"), Bind(cache, cache, writable=True)),
        in_home=(Bind(cache, ".cache", writable=True),),
    )
    workspace = {"/w": ["/w"]} if mode == "read-write" else {}
    assert spec.writable == {cache: ["/home/sandbox/.cache", cache], **workspace}


def test_set_beats_pass_and_both_beat_the_defaults():
    policy = Policy(environment={"set": {"A": "set"}})
    env = compiled(policy, environ={"A": "passed", "LANG": "fr_FR.UTF-8"}).env
    assert (env["A"], env["LANG"], env["HOME"]) == ("set", "fr_FR.UTF-8", "/home/sandbox")


def test_with_no_workspace_commands_start_in_scratch():
    spec = compiled(image="busybox")
    assert (spec.root, spec.workspace, spec.cwd) == ("busybox", None, "/workspace")
    assert "/workspace" in spec.scratch


def test_scratch_never_covers_the_workspace():
    assert "/tmp" not in compiled(workspace="/tmp").scratch
    assert compiled(workspace="/home/sandbox").user.home != "/home/sandbox"


def test_only_what_would_be_shown_is_covered():
    staged = StandIn(0o100644, b"staged")
    spec = compiled(
        workspace="/w",
        hidden=("/w/b/.env", "/w/keys", "/w/keys/k", "/elsewhere"),
        stand_ins=dict.fromkeys(("/w/keys/k", "/w/plain", "/elsewhere"), staged),
    )
    assert (spec.hidden, spec.stand_ins) == (("/w/b/.env", "/w/keys"), {"/w/keys/k": staged})


def test_reads_are_guarded_only_where_a_save_could_show_a_secret():
    assert not compiled(workspace="/w", hidden=("/elsewhere",)).guards_reads
    assert compiled(workspace="/w", hidden=("/w/.env",)).guards_reads
    assert compiled(binds=(Bind("/r", "/r"),), hidden=("/r/.env",)).guards_reads
    assert compiled(workspace="/w", sharing=Sharing(has_tokens=True)).guards_reads


def test_a_home_inside_a_bind_is_hidden_but_the_workspace_in_it_is_not():
    spec = compiled(
        workspace="/home/u/w",
        binds=(Bind("/home", "/home"),),
        homes=("/home/u", "/home/v"),
        hidden=("/home/u/w/.env",),
    )
    assert spec.hidden == ("/home/u/w/.env", "/home/v")
    assert "/home/u" in spec.scratch
    assert list(spec.writable) == ["/home/u/w"]


def test_a_path_is_hidden_wherever_it_appears():
    source = "/home/u/.cache/m"
    spec = compiled(
        binds=(Bind(source, source),), in_home=(Bind(source, ".cache/m"),), hidden=(f"{source}/t",)
    )
    assert spec.hidden == ("/home/sandbox/.cache/m/t", f"{source}/t")
    assert "/home/sandbox/.cache" in spec.scratch
