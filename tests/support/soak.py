"""A seeded mix of commands from threads and tasks, each checked against what it must give."""

import asyncio
import contextlib
import gc
import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from fumehood import PIPE
from fumehood.base.hub.blocking import run_blocking

THREADS = TASKS = 3
MIX = {
    "echo": 60,
    "exit": 10,
    "stdin": 10,
    "stream": 5,
    "shell": 6,
    "timeout": 3,
    "kill": 3,
    "cancel": 3,
}


async def _one(box, shell, kind, word, delay):
    if kind == "echo":
        assert (await box.run_command(["echo", word])).stdout == f"{word}\n"
    elif kind == "exit":
        result = await box.run_command(["sh", "-c", f"echo {word} >&2; exit 137"])
        assert (result.reason, result.exit_code, result.stderr) == ("exited", 137, f"{word}\n")
    elif kind == "stdin":
        assert (await box.run_command(["cat"], stdin=word * 3000)).stdout == word * 3000
    elif kind == "stream":
        chunks = []
        await box.run_command(["echo", word], on_output=chunks.append)
        assert "".join(chunk.text for chunk in chunks) == f"{word}\n"
    elif kind == "shell":
        assert (await shell.run(f"echo {word}")).stdout == f"{word}\n"
    elif kind == "timeout":
        assert (await box.run_command(["sleep", "600"], timeout=0.005)).reason == "timeout"
    elif kind == "kill":
        process = await box.spawn(["cat"], stdin=PIPE)
        await process.kill("SIGKILL")
        assert (await process.wait()).signal == 9
    else:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(box.run_command(["sleep", "600"]), delay)


async def _worker(box, seed, count, can_cancel):
    chance, done = random.Random(seed), Counter()
    async with await box.open_shell() as shell:
        for number, kind in enumerate(chance.choices(list(MIX), list(MIX.values()), k=count)):
            kind = kind if can_cancel or kind != "cancel" else "kill"
            await _one(box, shell, kind, f"w{seed}-{number}", chance.random() / 200)
            done[kind] += 1
    return done


def soak(box, commands, seed):
    """Runs at least this many, and gives the count of each kind."""
    inner, share = box.aio, -(-commands // (THREADS + TASKS))

    async def tasks():
        seeds = range(seed * 10 + THREADS, seed * 10 + THREADS + TASKS)
        return await asyncio.gather(*(_worker(inner, n, share, True) for n in seeds))

    with ThreadPoolExecutor(THREADS) as pool:
        seeds = range(seed * 10, seed * 10 + THREADS)
        threads = pool.map(lambda n: run_blocking(_worker(inner, n, share, False)), seeds)
        counts = [*asyncio.run(tasks()), *threads]
    assert box.processes() == []
    return sum(counts, Counter())


def held_resources():
    gc.collect()
    names = ("guest", "launcher")  # on landlock the launcher stays, as the guest's parent
    guests = [child for child in psutil.Process().children() if child.name().startswith(names)]
    descendants = [*guests, *(p for guest in guests for p in guest.children(recursive=True))]
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "processes": len(descendants),
        "guest descriptors": sum(p.num_fds() for p in descendants) if os.geteuid() == 0 else 0,
    }
