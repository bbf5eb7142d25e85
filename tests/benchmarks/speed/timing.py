"""Timing shell commands as whole processes."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PYTHON = shlex.quote(sys.executable)
WUM = f"{PYTHON} -m wum"
DELETE_STORE = "rm -rf wum.db* reports"


@dataclass(order=True)
class Timing:
    seconds: float
    megabytes: int

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes} MB"


def time_command(command, setup_command="true", repeats=3):
    """Return the median Timing of `command`. `setup_command` precedes each run."""
    timings = []
    for _ in range(repeats):
        subprocess.run(setup_command, shell=True, check=True, capture_output=True)
        os.sync()  # Otherwise SQLite's fsync would also wait for the generated log's dirty pages.
        start_time = time.perf_counter()
        timed_command = ["/usr/bin/time", "--format=%M", "--output=peak", "sh", "-c", command]
        process = subprocess.run(timed_command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert not process.returncode, f"{command}: {process.stderr.decode()}"
        timings.append(
            Timing(time.perf_counter() - start_time, int(Path("peak").read_text()) // 1024)
        )
    return sorted(timings)[len(timings) // 2]


def time_alternately(wum_command, peer_command, repeats, wum_runs_per_round=1):
    """Return the median Timings of two commands, alternated so that load affects both."""
    timing_pairs = [
        (
            time_command(wum_command, DELETE_STORE, wum_runs_per_round),
            time_command(peer_command, repeats=1),
        )
        for _ in range(repeats)
    ]
    return (sorted(timings)[repeats // 2] for timings in zip(*timing_pairs, strict=True))


def print_comparison(title, wum_timing, peer, peer_timing):
    ratio = peer_timing.seconds / wum_timing.seconds
    print(f"{title}: {wum_timing}; {peer}: {peer_timing}; {ratio:.2f} times its speed")


def print_scaling(title, small_timing, large_timing):
    print(
        f"{title}: {small_timing}; ten times that: {large_timing};"
        f" {large_timing.seconds / small_timing.seconds:.1f} times"
    )
