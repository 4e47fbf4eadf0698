"""What a snapshot and a fork cost where the files travel through the guest.

    python benchmarks/engines.py docker debian:12

The image needs a shell. Each figure is the median of five rounds.
"""

import os
import statistics
import sys
import time
import warnings
from collections import defaultdict

from fumehood import Policy, SandboxConfig, SandboxContext

ROOT = Policy(user="root", filesystem={"root": "overlay"})
MANY = "for d in $(seq 100); do mkdir $d; for f in $(seq 100); do echo $f >$d/$f; done; done"
FEW = "for d in $(seq 10); do echo more >>$d/1; done"
LARGE = "head -c 100000000 /dev/urandom >large"


def main(runtime, image):
    seconds = defaultdict(list)

    def timed(name, call):
        began = time.perf_counter()
        result = call()
        seconds[name].append(time.perf_counter() - began)
        return result

    def opened(name, **settings):
        box = SandboxContext(SandboxConfig(runtime=runtime, **settings))
        timed(name, box.start)
        return box

    for _ in range(5):
        opened("start, scratch in memory", image=image, policy="restricted").close()
        for name, change in (("10,000 files", MANY), ("100 MB", LARGE)):
            with opened("start", image=image) as box:
                box.run_command(change, check=True)
                saved = [timed(f"snapshot of {name}", box.snapshot)]
                if change == MANY:
                    box.run_command(FEW, check=True)
                    saved.append(timed("the next, after 10 changes", box.snapshot))
            opened(f"start from {name}", snapshot=saved[0]).close()
            for snapshot in saved:
                snapshot.remove()
        with opened("start, writable root", image=image, policy=ROOT) as box:
            box.run_command("echo a >/etc/a", check=True)
            timed("first snapshot of a writable root", box.snapshot).remove()
            box.run_command("echo b >/etc/a", check=True)
            ready = timed("the next, after one change", box.snapshot)
        opened("first start from that, read-only root", snapshot=ready).close()
        opened("a later one", snapshot=ready).close()
        ready.remove()
    for name, values in seconds.items():
        print(f"| {name} | {statistics.median(values) * 1000:,.0f} ms |")
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
