"""Times wum beside its peers, as whole processes, and checks that their answers agree.

Run as `make benchmark`, or `make benchmark ARGS="logs mining"` for some of the cases. It needs
Debian's goaccess, analog and webalizer, and the shared data.
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import answers
from benchmarks.speed.answers import query_store
from benchmarks.speed.inputs import (
    ENVELOPES,
    SHARED,
    make_line,
    write_catalogue_log,
    write_grown_log,
    write_simulated_log,
    write_w3c,
    write_wrapped,
)
from benchmarks.speed.timing import (
    DELETE_STORE,
    PYTHON,
    WUM,
    print_comparison,
    print_scaling,
    time_alternately,
    time_command,
)

PEER_MINER_COMMAND = f"{PYTHON} {Path(__file__).resolve().with_name('peer_miners.py')}"
RESTORE_UNMINED_STORE = "cp unmined.db wum.db"
SUPPORT_PERCENTAGES = {"nasa-july": [0.1, 0.2, 0.3], "fifa": [2, 5, 8], "kosarak": [0.1, 0.2, 0.3]}

FILTER_PLUGIN_SOURCE = """
import wum

class ByExpression(wum.HitFilter):
    name = "by-expression"
    def keep(self, hits):
        return wum.per_value(lambda path: ~path.str.contains("^/private"), hits["path"])

class ByFunction(wum.ValueFilter):
    name = "by-function"
    def keep_value(self, path):
        return not path.startswith("/private")

@wum.hookimpl
def wum_filters():
    return ByExpression, ByFunction
"""


def benchmark_logs():
    for log in (
        write_grown_log(5),
        write_grown_log(10),
        write_simulated_log(315_000),
        write_catalogue_log(5),
    ):
        goaccess_command = f"goaccess {log} --log-format=COMBINED -o peer.html -o peer.json"
        wum_timing, peer_timing = time_alternately(
            f"{WUM} run {log}", goaccess_command, 3, wum_runs_per_round=3
        )
        answers.check_goaccess(Path("peer.json"))
        print_comparison(f"run {log}", wum_timing, "GoAccess", peer_timing)


def benchmark_ingest():
    for log in (write_grown_log(5), write_simulated_log(315_000)):
        wum_timing, peer_timing = time_alternately(
            f"{WUM} ingest {log}", f"analog -G +Opeer.html {log}", 7
        )
        answers.check_analog(Path("peer.html"))
        print_comparison(f"ingest {log}", wum_timing, "Analog", peer_timing)
    # Webalizer skips lines that are out of order, so it gets only the ordered log.
    peer_timing = time_command(f"webalizer -c /dev/null -i -Q -o . {log}")
    answers.check_webalizer(Path("webalizer.hist"))
    print_comparison(f"ingest {log}", wum_timing, "Webalizer", peer_timing)


def benchmark_formats():
    log = write_simulated_log(125_000)
    baseline_seconds_per_byte = (
        time_command(f"{WUM} ingest {log}", DELETE_STORE).seconds / log.stat().st_size
    )
    hit_count = query_store("SELECT sum(hit) FROM batches")
    subprocess.run(
        f"{WUM} export hits --as jsonl > log.json && gzip -1 -c {log} > log.gz",
        shell=True,
        check=True,
    )
    write_w3c(Path("log.json"), Path("log.w3c"))
    write_wrapped(log)
    for name in ["log.gz", "log.w3c", "log.json", *ENVELOPES]:
        wum_timing = time_command(f"{WUM} ingest {name}", DELETE_STORE)
        assert query_store("SELECT sum(hit) FROM batches") == hit_count
        ratio = (
            wum_timing.seconds
            / (log if name == "log.gz" else Path(name)).stat().st_size
            / baseline_seconds_per_byte
        )
        print(
            f"ingest {name}: {wum_timing}; {ratio:.2f} times the time per byte of the combined log"
        )


def benchmark_mining():
    Path("rules-only.toml").write_text("analyses = []")
    for name, supports in SUPPORT_PERCENTAGES.items():
        text = gzip.decompress((SHARED / f"sessions/{name}.txt.gz").read_bytes())
        Path("sessions").write_bytes(text * round(5e6 / len(text.split())))
        time_command(f"{WUM} ingest --format sessions sessions", DELETE_STORE, repeats=1)
        shutil.copy("wum.db", "unmined.db")
        for max_items, support in enumerate(supports, 2):
            mine_command = (
                f"{WUM} mine --min-support {support}% --min-confidence 0 --max-items {max_items}"
            )
            wum_timing, rules_only_timing = (
                time_command(mine_command, RESTORE_UNMINED_STORE),
                time_command(f"{mine_command} --config rules-only.toml", RESTORE_UNMINED_STORE, 1),
            )
            min_support = query_store("SELECT min_support FROM latest_run")
            peer_timing = time_command(
                f"{PEER_MINER_COMMAND} pyfim sessions {min_support} {max_items} > rules", repeats=1
            )
            answers.check_pyfim(Path("rules"))
            rule_count = query_store("SELECT count(*) FROM rules")
            title = f"mine {name}, {max_items} items at {support}%, {rule_count} rules"
            print_comparison(title, wum_timing, "pyfim", peer_timing)
            print_comparison("  without the analyses", rules_only_timing, "pyfim", peer_timing)


def benchmark_scores():
    """Use one copy of the sessions, as mlxtend needs a dense session-by-sequence matrix."""
    for name, supports in SUPPORT_PERCENTAGES.items():
        Path("sessions").write_bytes(
            gzip.decompress((SHARED / f"sessions/{name}.txt.gz").read_bytes())
        )
        mine_command = f"{WUM} mine --min-support {supports[2]}% --min-confidence 0 --max-items 3"
        wum_timing = time_command(
            f"{WUM} ingest --format sessions sessions && {mine_command}", DELETE_STORE
        )
        min_support = query_store("SELECT min_support FROM latest_run")
        peer_timing = time_command(
            f"{PEER_MINER_COMMAND} mlxtend sessions {min_support} 3 > rules", repeats=1
        )
        answers.check_mlxtend(Path("rules"))
        rule_count = query_store("SELECT count(*) FROM rules")
        print_comparison(
            f"ingest and mine {name}, {rule_count} rules", wum_timing, "mlxtend", peer_timing
        )


def benchmark_repeat():
    log, run_command = write_simulated_log(315_000), f"{WUM} run growing --every day"
    line_count = log.read_bytes().count(b"\n")
    initial_timing = time_command(
        run_command, f"{DELETE_STORE}; head -n {line_count * 99 // 100} {log} > growing", repeats=1
    )
    incremental_timing = time_command(
        run_command, f"tail -n +{line_count * 99 // 100 + 1} {log} >> growing", repeats=1
    )
    startup_timing = time_command(f"{WUM} run /dev/null --db :memory:")
    share = (incremental_timing.seconds - startup_timing.seconds) / (
        initial_timing.seconds - startup_timing.seconds
    )
    print(
        f"--every day: {initial_timing}; with 1% new lines: {incremental_timing};"
        f" {share:.1%} apart from start-up"
    )


def benchmark_start():
    run_command = f"{WUM} run {SHARED}/logs/nasa-1995.log.gz"
    wum_timing, peer_timing = time_alternately(
        run_command, f"{PYTHON} -c 'import polars, numba'", 15
    )
    print_comparison("run nasa-1995", wum_timing, "importing Polars and Numba", peer_timing)
    print(
        "the same, compiling:",
        time_command(f"NUMBA_CACHE_DIR=cache {run_command}", f"{DELETE_STORE} cache", repeats=1),
    )


def benchmark_filters():
    Path("plugins").mkdir(exist_ok=True)
    Path("plugins/filters.py").write_text(FILTER_PLUGIN_SOURCE)
    run_command = f"{WUM} run {write_grown_log(5)} --plugins-dir plugins"
    baseline_timing = time_command(run_command, DELETE_STORE)
    for name in ("by-expression", "by-function"):
        print_comparison(
            f"run with {name}",
            time_command(f"{run_command} --add-filter {name}", DELETE_STORE),
            "without",
            baseline_timing,
        )


def benchmark_shapes():
    line_factories = {
        "all URLs distinct": lambda line_index: make_line(
            line_index, line_index // 5, f"page-{line_index}"
        ),
        "all visitors distinct": lambda line_index: make_line(
            line_index, line_index, line_index % 99
        ),
        "one visitor": lambda line_index: make_line(line_index, 0, line_index * line_index % 9973),
    }
    for name, line_factory in line_factories.items():
        timings = []
        for line_count in (100_000, 1_000_000):
            Path("log").write_text("".join(map(line_factory, range(line_count))))
            timings.append(time_command(f"{WUM} run log", DELETE_STORE))
        print_scaling(f"run, {name}, 100,000 lines", *timings)
    for file_count in (1000, 10_000):
        Path(str(file_count)).mkdir()
        for file_index in range(file_count):
            Path(f"{file_count}/{file_index}").write_text(
                "".join(
                    make_line(line_index, line_index // 5, line_index % 99)
                    for line_index in range(file_index * 100, file_index * 100 + 100)
                )
            )
    timings = (
        time_command(f"{WUM} run {file_count}", DELETE_STORE, 1) for file_count in (1000, 10_000)
    )
    print_scaling("run, 1,000 files of 100 lines", *timings)


def benchmark_commands():
    for log in (SHARED / "logs/journal-2011.log.gz", write_grown_log(5)):
        time_command(f"{WUM} run {log}", DELETE_STORE, repeats=1)
        for command in [
            "report",
            "paths '/ ... *'",
            *(f"export {table_name} --as csv" for table_name in ("rules", "sessions", "hits")),
        ]:
            print(f"{command}, {log.name}:", time_command(f"{WUM} {command}", repeats=1))
        print(
            f"wum.analyse, {log.name}:",
            time_command(f"{PYTHON} -c 'import wum; wum.analyse(\"{log}\")'", repeats=1),
        )


def benchmark_large():
    run_timings, mine_timings = [], []
    for visit_count in (630_000, 6_300_000):
        run_timings.append(
            time_command(
                f"{PYTHON} -m wum.simulator --visits {visit_count} | {WUM} run -", DELETE_STORE, 1
            )
        )
        megabytes = Path("wum.db").stat().st_size >> 20
        mine_timings.append(time_command(f"{WUM} mine --relearn", repeats=1))
    print_scaling(
        f"run, {query_store('SELECT sum(lines) FROM ledger') // 10:,} piped lines", *run_timings
    )
    print_scaling("  mining alone", *mine_timings)
    print(f"  {query_store('SELECT sessions FROM runs'):,} sessions, and a store of {megabytes} MB")


def benchmark_memory():
    for log in (write_grown_log(10), write_simulated_log(630_000)):
        print(f"run {log.name}:", time_command(f"{WUM} run {log}", DELETE_STORE, 1))
        expected_supports = query_store("SELECT group_concat(support) FROM rules")
        limit = "512M" if "grown" in log.name else "1G"
        timing = time_command(f"{WUM} run {log} --max-memory {limit}", DELETE_STORE, 1)
        assert query_store("SELECT group_concat(support) FROM rules") == expected_supports
        print(f"  within {limit}:", timing)


def benchmark_cluster():
    from distributed import LocalCluster

    time_command(f"{WUM} ingest {write_simulated_log(630_000)}", DELETE_STORE, 1)
    shutil.copy("wum.db", "unmined.db")
    Path("on-disk.toml").write_text("partition-hits = 3_000_000")
    print("mine 10 million hits in memory:", time_command(f"{WUM} mine", RESTORE_UNMINED_STORE, 1))
    print(
        "  from files:", time_command(f"{WUM} mine --config on-disk.toml", RESTORE_UNMINED_STORE, 1)
    )
    expected_supports = query_store("SELECT group_concat(support) FROM rules")
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback_options) as cluster:
        cluster_timing = time_command(
            f"{WUM} mine --cluster {cluster.scheduler_address}", RESTORE_UNMINED_STORE, 1
        )
    assert query_store("SELECT group_concat(support) FROM rules") == expected_supports
    print("  on two workers of this machine:", cluster_timing)


CASES = {
    "logs": benchmark_logs,
    "ingest": benchmark_ingest,
    "formats": benchmark_formats,
    "mining": benchmark_mining,
    "scores": benchmark_scores,
    "repeat": benchmark_repeat,
    "start": benchmark_start,
    "filters": benchmark_filters,
    "shapes": benchmark_shapes,
    "commands": benchmark_commands,
    "memory": benchmark_memory,
    "cluster": benchmark_cluster,
    "large": benchmark_large,
}

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages have cached bytecode.
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        time_command(
            f"{WUM} run {SHARED}/logs/journal-2011.log.gz", repeats=1
        )  # Fills Numba's cache.
        for case in sys.argv[1:] or CASES:
            CASES[case]()
