"""A short version of benchmarks/year.py."""

from datetime import timedelta

from benchmarks.year import QUICK_SETTINGS, Fault, find_violations

FAULTS = [
    Fault("shop.example", "server error", 5, 4),
    Fault("blog.example", "broken link", 3, 18),
    Fault("docs.example", "stopped log", 11, 5),
    Fault("shop.example", "goal drop", 15, 6),
    Fault("blog.example", "traffic drop", 16, 5),
]


def test_hosts_in_a_rotating_directory_get_their_own_reports_and_alerts(tmp_path):
    assert list(find_violations(tmp_path, 3, FAULTS, timedelta(days=12), **QUICK_SETTINGS)) == []
