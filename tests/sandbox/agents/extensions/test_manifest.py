import json
import os

import pytest

from fumehood import UsageError
from fumehood.agents.extensions.errors import ExtensionError
from support.extensions import TOOL, write_extension


@pytest.fixture
def path(tmp_path):
    return write_extension(tmp_path / "demo") / ".synaps-plugin/plugin.json"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"permissions": ["tools.override"]}, "tools.override is not a permission"),
        ({"hooks": [{"hook": "before_message"}]}, 'needs "privacy.llm_content"'),
        ({"hooks": [{"hook": "before_tool_cal"}]}, 'Did you mean "before_tool_call"'),
        ({"hooks": [{"hook": "on_compaction", "tool": "x"}]}, "not about a tool"),
        ({"hooks": [{"hook": "after_tool_call", "match": {"has": "x"}}]}, "match.has"),
        ({"deferred": {"lifecycle": "hook"}}, "needs an entry in hooks"),
        ({"deferred": {"lifecycle": "user", "tools": [TOOL]}}, "cannot go with tools"),
        ({"deferred": {"tools": [TOOL | {"name": "a:b"}]}}, "colons"),
        ({"deferred": {"tools": [TOOL | {"name": "\x1b[2J"}]}}, "printable"),
        ({"deferred": {"tools": [TOOL | {"description": "é" * 513}]}}, "over 1024 bytes"),
        ({"deferred": {"tools": [TOOL] * 257}}, "at most 256"),
        ({"protocol_version": 2}, "protocol_version"),
        ({"args": ["a\0b"]}, "no argument can"),
        ({"config": [{"key": "token", "required": True}]}, "needs the setting token"),
    ],
)
def test_an_invalid_manifest_is_refused(manager, tmp_path, changes, cause):
    with pytest.raises(ExtensionError, match=cause):
        manager.register(write_extension(tmp_path / "demo", **changes))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "must be an object"),
        (b'{"name": "\xe9"}', "not UTF-8"),
        (b'{"name": "a", "name": "b"}', "given twice"),
        (b'{"name": NaN}', "out of range"),
        pytest.param(b"[" * 500_000, "nested too deeply", id="deep"),
        pytest.param(b" " * 5_000_000, "over 4 MiB", id="large"),
    ],
)
def test_an_unreadable_manifest_is_refused(manager, path, raw, cause):
    path.write_bytes(raw)
    with pytest.raises(ExtensionError, match=cause):
        manager.register(path.parent.parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(manager, path, encoding):
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert manager.register(path.parent.parent).manifest["extension"]["deferred"]["tools"] == [TOOL]


def test_a_manifest_is_a_file_of_its_own_folder(manager, path, tmp_path):
    folder = path.parent.parent
    path.symlink_to(path.rename(folder / "inside.json"))
    assert manager.register(folder).id == "demo"
    (folder / "inside.json").symlink_to((folder / "inside.json").rename(tmp_path / "outside.json"))
    with pytest.raises(ExtensionError, match="leads out of its folder"):
        manager.register(folder)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(ExtensionError, match="not a regular file"):
        manager.register(folder)


def test_the_host_can_cap_permissions(manager, path):
    with pytest.raises(ExtensionError, match=r"asks for providers\.register"):
        manager.register(path.parent.parent, permissions=["tools.register"])
    granted = ["tools.register", "providers.register"]
    assert manager.register(path.parent.parent, permissions=granted).id == "demo"


def test_one_extension_cannot_take_the_name_of_another(manager, tmp_path):
    first, second = (write_extension(tmp_path / root / "demo") for root in "ab")
    assert manager.discover(first.parent, second.parent) == [str(second)]
    manager.register(first)
    with pytest.raises(ExtensionError, match="another folder's extension is named demo"):
        manager.register(second)


def test_a_manifest_is_shown_without_escape_codes(manager, tmp_path):
    coloured = TOOL | {"description": f"\x1b[32m{TOOL['description']}\x1b[0m\0"}
    demo = manager.register(write_extension(tmp_path / "demo", deferred={"tools": [coloured]}))
    assert demo.manifest["extension"]["deferred"]["tools"] == [TOOL]


def test_a_subscription_that_would_be_ignored_is_warned_of(manager, path, caplog):
    manifest, hooks = json.loads(path.read_text()), [{"hook": "before_tool_call", "tool": "bash"}]
    extension = manifest["extension"]
    extension["permissions"].append("tools.intercept")

    def warnings(top=(), **changes):
        path.write_text(json.dumps({**manifest, **dict(top), "extension": extension | changes}))
        caplog.clear()
        manager.register(path.parent.parent)
        return [message.removeprefix(f"{path}: ") for message in caplog.messages]

    assert warnings(hooks=hooks) == []
    advice = "is ignored. Subscribe under extension.hooks."
    assert warnings({"hooks": hooks}) == [f"hooks {advice}"]
    assert warnings(hook=hooks[0]) == [f"extension.hook {advice}"]
    assert warnings(deferred={"hooks": hooks}) == [f"extension.deferred.hooks {advice}"]
    assert warnings(hooks=[{"hook": "before_tool_call", "tools": "bash"}]) == [
        'extension.hooks.0.tools is ignored. Did you mean "tool"?'
    ]


def test_a_hosts_wrong_argument_is_named(open_manager, manager, path):
    folder = path.parent.parent
    for call, said in [
        (lambda: open_manager(timeouts=5), "timeouts must be a dict"),
        (lambda: manager.register(folder, permissions="tools.register"), "permissions must be"),
        (lambda: manager.register(folder, memory=None), "memory must be a list"),
        (lambda: manager.register("\ud800"), "not valid Unicode"),
        (lambda: manager.discover("a\0"), "cannot be a path"),
        (lambda: manager.unload(manager.register(folder)), "id must be a string"),
        (lambda: manager.register(folder).invoke_command("greet", None), "args must be a list"),
    ]:
        with pytest.raises(UsageError, match=said):
            call()
