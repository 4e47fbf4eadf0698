"""Short versions of the soak and scale runs in benchmarks/."""

from support import eventually
from support.programs import run_program, traces
from support.soak import MIX, held_resources, soak


def test_a_mixed_load_loses_crosses_and_leaks_nothing(open_builtin):
    box = open_builtin()
    soak(box, 60, seed=0)
    before = held_resources()
    counts = soak(box, 1500, seed=1)
    assert set(counts) == set(MIX)
    eventually(lambda: all(count <= before[name] for name, count in held_resources().items()))


def test_running_out_of_descriptors_is_a_clear_error(state_dir):
    source = """
        import resource
        first = SandboxContext()
        first.run_command("echo warm")
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        for spare in range(0, 24):
            limit = len(os.listdir("/proc/self/fd")) - 1 + spare
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
            try:
                with SandboxContext() as box:
                    assert box.run_command("echo a").ok
                print("ran")
            except FumehoodError as error:
                print("ulimit -n" in str(error) or repr(error))
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        assert first.run_command("echo still").stdout == "still\\n"
    """
    assert sorted(set(run_program(source).splitlines())) == ["True", "ran"]


def test_any_call_may_be_the_one_that_finds_no_descriptor(state_dir, tmp_path):
    source = """
        import contextlib, resource
        config = SandboxConfig(policy="restricted", workspace=sys.argv[1])
        box = SandboxContext(config)
        shell, ended = box.open_shell(), box.run_command("echo a")
        calls = [
            lambda: box.process(ended.pid).read(),
            lambda: shell.screen(),
            lambda: box.forward(80).close(),
            lambda: box.held(),
            lambda: SandboxContext.map(["true"], config),
        ]
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        for call in calls:
            for spare in range(40):
                taken = []
                with contextlib.suppress(OSError):
                    while True:
                        taken.append(os.open(os.devnull, os.O_RDONLY))
                for _ in range(spare):
                    os.close(taken.pop())
                try:
                    call()
                    print(spare > 0)
                    break
                except FumehoodError:
                    pass
                finally:
                    list(map(os.close, taken))
        box.close()
    """
    assert run_program(source, tmp_path).split() == ["True"] * 5
    assert traces(state_dir, []) == []
