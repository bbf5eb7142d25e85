"""Three hosts in one rotating directory, with weekly reports, pruning and alerts.

It checks after each job that a host's reports equal those of a store with its lines alone, and that
each planted fault alerts once. Run as `python -m benchmarks.year`, with tests/ on the Python path.
`--quick` runs the job every fourth week, with fewer filters and analyses than the default.
"""

import gzip
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import polars as pl
from polars import col

import wum
from wum.simulator import Checkout, Site, format_log, simulate
from wum.simulator.checkout import CONFIRMATION_PATH

START = datetime(2024, 10, 7, tzinfo=UTC)  # A Monday, so that the ISO year changes on the way.
WEEK = timedelta(weeks=1)
DAILY_VISITS = {"shop.example": 60, "blog.example": 40, "docs.example": 30}
ROTATED_FILE_COUNT = 4
QUICK_SETTINGS = {
    "filters": ["known-bots", "method", "static", "status", "referrers", "assetless", "hosts"],
    "analyses": ["goals", "traffic", "changes"],
    "min_support": "20%",
    "job_interval": 4,
}


@dataclass(frozen=True)
class Fault:
    host: str
    kind: str
    first_day: int
    day_count: int


YEAR_FAULTS = [
    Fault("shop.example", "server error", 17, 2),
    Fault("blog.example", "broken link", 33, 40),
    Fault("docs.example", "stopped log", 47, 5),
    Fault("blog.example", "stopped log", 56, 9),  # While its link is broken.
    Fault("shop.example", "goal drop", 80, 12),
    Fault("docs.example", "traffic drop", 110, 20),
    Fault("shop.example", "server error", 137, 10),
    Fault("blog.example", "broken link", 170, 9),
    Fault("blog.example", "goal drop", 205, 30),
    Fault("docs.example", "server error", 230, 4),
    Fault("shop.example", "traffic drop", 262, 6),
    Fault("shop.example", "goal drop", 300, 8),
    Fault("docs.example", "broken link", 320, 44),
    Fault("blog.example", "stopped log", 352, 12),
]


def simulate_host(host: str, week_count: int, faults: list[Fault]) -> pl.DataFrame:
    seed, day_count = list(DAILY_VISITS).index(host), 7 * week_count
    site = Site.generate(seed, pages=30, habits=0).add_checkout(Checkout(probability=0.5))
    site = replace(site, host=host)
    batches = simulate(site, DAILY_VISITS[host] * day_count, seed, START, day_count)
    requests = pl.concat(batches).filter(col("kind") != "broken")
    for fault in sorted(faults, key=lambda fault: fault.kind == "stopped log"):
        if fault.host == host:
            requests = plant_fault(requests, fault)
    return requests.sort("time", maintain_order=True)


def plant_fault(requests: pl.DataFrame, fault: Fault) -> pl.DataFrame:
    since = START + timedelta(fault.first_day)
    is_affected = col("time").is_between(since, since + timedelta(fault.day_count), "left")
    is_person = col("actor") == "person"
    match fault.kind:
        case "server error":
            is_failed = is_affected & (col("url") == "/products/")
            return requests.with_columns(status=pl.when(is_failed).then(500).otherwise("status"))
        case "broken link":
            clicks = requests.filter(is_affected, is_person, page="/").with_columns(
                time=col("time") + timedelta(seconds=5),
                url=pl.lit("/old-offer/"),
                status=pl.lit(404, pl.Int64),
                referrer=pl.lit(f"https://{fault.host}/"),
            )
            return pl.concat([requests, clicks.gather_every(2)])
        case "goal drop":
            return requests.remove(is_affected, col("url") == CONFIRMATION_PATH)
        case "traffic drop":
            return requests.remove(is_affected, is_person, col("visit") % 4 > 0)
    return requests.remove(is_affected)


def rotate_log(directory: Path, host: str, content: bytes) -> None:
    """Rotate as logrotate does with `delaycompress`, and write `content` as the current log."""
    directory.mkdir(parents=True, exist_ok=True)
    suffixes = ["", ".1", *(f".{index}.gz" for index in range(2, ROTATED_FILE_COUNT + 1))]
    paths = [directory / f"{host}.access.log{suffix}" for suffix in suffixes]
    for source, target in reversed(list(pairwise(paths))):
        if source.exists():
            source.replace(target)
            if source.suffix == ".1":
                target.write_bytes(gzip.compress(target.read_bytes()))
    paths[0].write_bytes(content)


def run_job(directory: Path, cutoff: datetime, **settings: object) -> pl.DataFrame:
    """Report on the logs in `directory`, prune the hits before `cutoff`, and return the alerts."""
    age = datetime.now(UTC) - cutoff - timedelta(hours=12)  # `run` rounds down to midnight.
    with wum.Workspace(
        db=directory / "wum.db",
        output=directory / "reports",
        every="week",
        goals={"order": CONFIRMATION_PATH},
        older_than=f"{age.total_seconds() / 86_400:.3f}d",
        **settings,
    ) as workspace:
        workspace.run(directory / "logs")
        return workspace.alerts()


def read_files(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def find_violations(
    root: Path,
    week_count: int,
    faults: list[Fault],
    retention: timedelta,
    job_interval: int = 1,
    **settings: object,
) -> Iterator[str]:
    """Simulate `week_count` weeks under `root`, and describe each result that is wrong.

    The logs rotate every week, and the job runs every `job_interval` weeks.
    """
    requests = {host: simulate_host(host, week_count, faults) for host in DAILY_VISITS}
    alert_counts, different_files = Counter(), set()
    for week in range(week_count):
        since, until = START + week * WEEK, START + (week + 1) * WEEK
        for host, rows in requests.items():
            content = format_log(rows.filter(col("time").is_between(since, until, "left")))
            for directory in (root / "all", root / host):
                rotate_log(directory / "logs", host, content)
        if week % job_interval and week + 1 < week_count:
            continue
        alerts = run_job(root / "all", until - retention, per_host=True, **settings)
        for host, kind, first, message in alerts["host", "kind", "first", "message"].rows():
            print(f"Week {week + 1}: {message}", flush=True)
            if fault := find_fault(faults, host, kind, first):
                alert_counts[fault] += 1
            else:
                yield f"False alert in week {week + 1}: {message}"
        for host in DAILY_VISITS:
            run_job(root / host, until - retention, host=host, **settings)
            actual = read_files(root / "all/reports" / host)
            expected = read_files(root / host / "reports")
            for name in sorted(actual.keys() | expected.keys()):
                if actual.get(name) != expected.get(name) and (host, name) not in different_files:
                    different_files.add((host, name))
                    yield f"{host}/{name} differs in week {week + 1}"
    for fault in faults:
        if alert_counts[fault] != 1:
            yield f"{fault} alerted {alert_counts[fault]} times"


def find_fault(faults: list[Fault], host: str, kind: str, first: datetime) -> Fault | None:
    """Return the fault of an alert that begins at `first`. A drop's window may begin earlier."""
    day = (first - START).days
    for fault in faults:
        is_near = fault.first_day - 7 <= day < fault.first_day + fault.day_count
        if (fault.host, fault.kind) == (host, kind) and is_near:
            return fault
    return None


def main() -> None:
    settings = {"reporter": "json"} | (QUICK_SETTINGS if "--quick" in sys.argv else {})
    violation_count = 0
    with TemporaryDirectory() as directory:
        for violation in find_violations(Path(directory), 52, YEAR_FAULTS, 8 * WEEK, **settings):
            print(violation, flush=True)
            violation_count += 1
        size = Path(directory, "all/wum.db").stat().st_size
    print(
        f"{violation_count} violations, {size / 1e6:.0f} MB stored, {process_time():.0f} s of CPU"
    )
    sys.exit(bool(violation_count))


if __name__ == "__main__":
    main()
