import hashlib
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.policies.errors import PolicyError
from fumehood.policies.load import MAX_CHAIN
from fumehood.policies.model import Policy
from fumehood.policies.presets import PRESETS

SAMPLE = Path(__file__).with_name("sample.toml")


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "p.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Policy.load(path)

    return load


@pytest.mark.parametrize(
    ("name", "workspace", "network", "limits"),
    [
        ("restricted", "overlay", "none", (2**30, 2, 512, 2**29)),
        ("baseline", "read-write", "allowlist", (2**32, None, 4096, 20 << 30)),
        ("privileged", "read-write", "open", (None, None, None, None)),
    ],
)
def test_presets(name, workspace, network, limits):
    policy, ceiling = Policy.load(name), 600 if name == "restricted" else None
    assert (policy.filesystem.workspace, policy.network.mode) == (workspace, network)
    assert policy.limits == (*limits, 2**26, 600, ceiling)
    assert ("user" in policy.enforcement.optional) == (name != "restricted")


def test_restricted_has_nothing_optional():
    assert Policy.load("restricted").enforcement.optional == ()


def test_a_file_in_the_current_folder_cannot_stand_in_for_a_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("restricted").write_text('extends = "privileged"')
    assert Policy.load("restricted").user == "default"
    assert Policy.load("./restricted").user == "root"


def test_no_extends_means_baseline(load):
    assert Policy() == load("version = 1") == Policy.load("baseline") != Policy(user="root")


@pytest.mark.parametrize("source", [*PRESETS, SAMPLE])
def test_written_forms_load_back(source, load):
    policy = Policy.load(source).extended({"limits": {"timeout": 0.25, "output": None}})
    assert Policy(**policy.to_dict()).to_dict() == policy.to_dict()
    assert load(policy.to_toml()).to_dict() == policy.to_dict()
    assert load(policy.to_toml()).limits == policy.limits
    assert pickle.loads(pickle.dumps(policy)) == policy


def test_the_digest_holds_only_what_differs_from_the_strictest_policy():
    policy = Policy(extends="restricted", user="root")
    assert policy.digest == "sha256:" + hashlib.sha256(b'{"user": "root"}').hexdigest()


def test_the_digest_ignores_spelling_and_order():
    one = Policy(limits={"memory": "2G"}, filesystem={"read": ["/a", "/b"]})
    other = Policy(filesystem={"read": [Path("/b"), "/a", "/a"]}, limits={"memory": 2**31})
    assert one.digest == other.digest


def test_single_values_replace_and_lists_add(tmp_path, load):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/base.toml").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "sub/mid.toml").write_text('extends = "base.toml"\nlimits.cpus = 3')
    policy = load('extends = "sub/mid.toml"\nfilesystem.hide = ["*.pem"]\nenvironment.set.N = 2')
    assert (policy.limits.cpus, policy.limits.memory) == (3, 2**31)
    assert policy.filesystem.hide == (".env", "*.pem")
    assert policy.environment.set == {"CI": "1", "N": "2"}
    assert [Path(file).name for file in policy.extended({}).files] == [
        "base.toml",
        "mid.toml",
        "p.toml",
    ]


def test_a_limit_that_was_set_is_optional_only_if_listed():
    limit = {"limits": {"memory": "1G"}}
    optional = Policy().extended(limit).enforcement.optional
    assert set(Policy().enforcement.optional) - set(optional) == {"limits.memory"}
    listed = Policy(**limit, enforcement={"optional": ["limits.memory"]})
    assert "limits.memory" in listed.enforcement.optional


@pytest.mark.parametrize(
    ("extends", "layers", "expected"),
    [
        ("baseline", [{"memory": "1G"}], (600, None)),
        ("baseline", [{"timeout": 30}], (30, 30)),
        ("privileged", [{"timeout": 30}, {"memory": "1G"}], (30, 30)),
        ("baseline", [{"timeout": "unlimited"}], (None, None)),
        ("baseline", [{"timeout": 30, "max_timeout": "unlimited"}], (30, None)),
        ("baseline", [{"max_timeout": 3600}, {"timeout": 30}], (30, 30)),
        ("baseline", [{"max_timeout": 30}], (30, 30)),
        ("baseline", [{"timeout": None}, {"max_timeout": 30}], (30, 30)),
        ("restricted", [{"max_timeout": 3600}], (600, 3600)),
        ("none", [{"memory": "1G"}], (600, 600)),
        ("none", [{"timeout": 3600}], (3600, 3600)),
        ("none", [{"max_timeout": 30}], (30, 30)),
    ],
)
def test_the_timeout_and_its_ceiling(extends, layers, expected, load):
    policy = Policy(extends=extends, limits=layers[0])
    for limits in layers[1:]:
        policy = policy.extended({"limits": limits})
    for each in (policy, load(policy.to_toml())):
        assert (each.limits.timeout, each.limits.max_timeout) == expected


def test_what_is_hidden_stays_hidden():
    policy = Policy(filesystem={"hide": [".env*", "!.env.example"]})
    with pytest.raises(PolicyError, match="could show"):
        policy.extended({"filesystem": {"hide": ["!.env"]}})


def test_hosts_need_the_allowlist_mode():
    allow = {"network": {"allow": ["example.com"]}}
    assert Policy(**allow).extended({"network": {"mode": "none"}}).network.allow == ()
    with pytest.raises(PolicyError, match='set that to "allowlist"'):
        Policy.load("privileged").extended(allow)


def test_a_preset_cannot_be_changed_through_a_policy():
    Policy().environment.set["A"] = "1"
    assert Policy().environment.set == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('# memroy\n[limits]\n\nmemroy = "1G"', r'p.toml, line 4: limits.memroy: .*mean "memory"'),
        ('filesystem.read = [\n"a]",\n]\n[netwrok]', r'line 4: netwrok: .*mean "network"'),
        ('memory = "1G"', r"line 1: .*under \[limits\]"),
        ('[limits]\nuser = "root"', "line 2: .*at the top"),
        ('[secrets.A]\nfrom_env = "A"\nhost = []', 'line 3: secrets.A.host: .*mean "hosts"'),
        ('[filesystem]\nworkspace = "readonly"', 'line 2: .*mean "read-only"'),
        ('[filesystem]\nhide = ".env"', "line 2: .*must be a list"),
        ('filesystem.hide = ["#secret"]', "not a gitignore pattern"),
        ("[limits]\nmemory = 512", "line 2: .*the least is 4MiB"),
        ("[limits]\ntimeout = 9\nmax_timeout = 8", "line 3: .*is below limits.timeout"),
        ('limits = { timeout = "unlimited", max_timeout = 8 }', "is below limits.timeout"),
        ("limits.processes = 10.5", "not a whole number"),
        ('enforcement.optional = ["limit.memory"]', 'mean "limits.memory"'),
        ('environment.set = { "A=B" = "1" }', "cannot name a variable"),
        ('environment.set.A = "\\u0000"', "NUL"),
        ('"\\u001b[2J" = 1', r"\\x1b\[2J: unknown key"),
        ("version = 2", "upgrade fumehood"),
        ('extends = "basline"', 'line 1: .*mean "baseline"'),
        ('extends = "gone.toml"', "no policy file .*gone.toml"),
        ('extends = "p.toml"', "leads back"),
        ("\nuser = \N{LEFT DOUBLE QUOTATION MARK}root", "line 2.*LEFT DOUBLE QUOTATION MARK"),
        ("user =\N{NO-BREAK SPACE}'root'", "NO-BREAK SPACE"),
        (b"\n# caf\xe9", "line 2: this is not UTF-8"),
        ("# nothing\n", "sets nothing"),
        pytest.param("a = " + "[" * 50_000, "nested too deeply", id="deep value"),
        pytest.param("a." * 50_000 + "a = 1", "nested too deeply", id="deep key"),
        pytest.param("x = {" + "'a' ." * 40_000 + "a = 1}", "too deeply", id="deep inline key"),
        pytest.param("#" * 300_000, "over 256 KiB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_place_and_fix(load, content, message):
    with pytest.raises(PolicyError, match=message):
        load(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_saved_on_other_systems(load, encoding, newline):
    policy = load(SAMPLE.read_text("utf-8").replace("\n", newline).encode(encoding))
    assert policy == Policy.load(SAMPLE)
    assert policy.filesystem.read == ("~/.cache/modèles",)


def test_the_extends_chain_is_bounded(tmp_path):
    for n in range(MAX_CHAIN + 1):
        parent = f"{n - 1}.toml" if n else "restricted"
        (tmp_path / f"{n}.toml").write_text(f'extends = "{parent}"')
    assert Policy.load(tmp_path / f"{MAX_CHAIN - 1}.toml") == Policy.load("restricted")
    with pytest.raises(PolicyError, match="extend each other"):
        Policy.load(tmp_path / f"{MAX_CHAIN}.toml")


def test_what_is_not_a_policy_file_is_an_error_and_never_hangs(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source in (tmp_path, tmp_path / "pipe", "/dev/zero", "", "a\0b", None):
        with pytest.raises(PolicyError):
            Policy.load(source)


KEYS = st.sampled_from(
    sorted({k for t in Policy().to_dict().values() if isinstance(t, dict) for k in t})
    + list(Policy().to_dict())
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_input_gives_a_policy_or_a_policy_error(keys):
    try:
        policy = Policy(**keys)
    except PolicyError:
        return
    assert Policy(**policy.to_dict()) == policy
