import socket

from fumehood import Policy
from support.extensions import run, write_extension


def test_it_reaches_nothing_of_the_host_unless_the_policy_allows(manager, tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_POLICY", "privileged")
    monkeypatch.setenv("DEMO_TOKEN", "canary")
    private = tmp_path / "private"
    private.write_text("canary")
    folder = write_extension(
        tmp_path / "demo", config=[{"key": "token", "secret_env": "DEMO_TOKEN"}]
    )
    (folder / "link").symlink_to(private)
    with socket.create_server(("127.0.0.1", 0)) as server:
        probes = [
            f"open({str(private)!r}).read()",
            "open('link').read()",
            "os.environ.get('DEMO_TOKEN')",
            "config.get('token')",
            f"__import__('socket').create_connection({server.getsockname()}) and 'canary'",
        ]

        def reached(**options):
            demo = manager.register(folder, runtime="builtin", **options)
            assert run(demo, "os.path.exists(greeting['plugin_root'] + '/main.py')") == "true"
            assert run(demo, "attempt(lambda: open('new', 'w'))") == "OSError"
            return [run(demo, f"attempt(lambda: {probe})") for probe in probes]

        missing = "FileNotFoundError"
        assert reached() == [missing, missing, "null", "null", "ConnectionRefusedError"]
        loose = Policy(
            filesystem={"read": [str(private)]},
            environment={"pass": ["DEMO_*"]},
            network={"mode": "open"},
        )
        assert reached(policy=loose) == ["canary"] * 5
