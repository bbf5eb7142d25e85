"""Pipeline invariants, checked on a simulated log and on the shared real logs."""

import pytest
from polars.testing import assert_frame_equal

import wum
from support import LOGS, get_ledger, require_shared_data
from wum.ingest import blocks
from wum.partitions import hit_loader
from wum.simulator import Site, format_log, simulate

REAL_LINE_COUNTS = dict(zip(LOGS, [35_272, 150_965, 206_860, 10_018, 4_775, 10_000], strict=True))
SIMULATED_VISIT_COUNT = 3000


@pytest.fixture(scope="module")
def simulated_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "simulated.log"
    path.write_bytes(b"".join(map(format_log, simulate(Site.generate(), SIMULATED_VISIT_COUNT))))
    return path


@pytest.fixture
def log_path(request, log_name):
    if log_name == "simulated":
        return request.getfixturevalue("simulated_log")
    return require_shared_data(f"logs/{log_name}.log.gz")


@pytest.mark.parametrize("log_name", ["simulated", *LOGS])
@pytest.mark.parametrize("preset", [None, "paper"])
def test_the_ledger_sums_to_the_line_count(log_name, log_path, preset):
    line_count = REAL_LINE_COUNTS.get(log_name) or log_path.read_bytes().count(b"\n")
    run = wum.analyse(log_path, preset=preset, analyses=[])
    ledger = get_ledger(run)
    assert run["ledger"]["lines"].sum() == line_count
    assert "outside the period" not in ledger
    assert run["pages"]["views"].sum() == ledger["mined"] + ledger.get("noise", 0)


@pytest.mark.parametrize("log_name", ["simulated", "nasa-1995", "blogs-2016"])
def test_the_noise_filter_changes_no_count_of_the_kept_pages(log_path):
    options = {"min_support": 3, "analyses": [], "plugins": {"noise": {"spare_visitors": 0}}}
    filtered_run = wum.analyse(log_path, **options)
    unfiltered_run = wum.analyse(log_path, skip_filter="noise", **options)
    noise_pages = set(filtered_run["pages"].filter("noise")["page"])

    def get_noise_free_rules(run):
        rows = run["rules"].select("left", "right", "support", "confidence", "emi").rows()
        return {
            str(row)
            for row in rows
            if not noise_pages & {page for sequence in row[0] + row[1] for page in sequence}
        }

    assert len(filtered_run["sequences"]) < len(unfiltered_run["sequences"])
    assert get_noise_free_rules(filtered_run) == get_noise_free_rules(unfiltered_run)
    assert len(get_noise_free_rules(filtered_run)) == len(filtered_run["rules"])
    assert_frame_equal(filtered_run["pages"][:, :5], unfiltered_run["pages"][:, :5])


@pytest.mark.parametrize("log_name", ["simulated", "journal-2011", "blogs-2016"])
@pytest.mark.parametrize("partition_hits", [10_000, 1_000_000], ids=["disk", "memory"])
def test_results_do_not_depend_on_batches_or_partitions(log_path, partition_hits, monkeypatch):
    # Hashes in URLs and visitor ids depend on the store's key.
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    expected = wum.analyse(log_path)
    assert expected["ledger"]["lines"].sum() > 10_000  # Otherwise nothing would spill.
    monkeypatch.setattr(blocks, "MAX_BLOCK_LINES", 3000)
    monkeypatch.setattr(hit_loader, "_MAX_PARTITION_HITS", 9000)
    actual = wum.analyse(log_path, partition_hits=partition_hits)
    # In a log of several sites without a host field, a block may have no evidence of a host. That
    # host's referrers then lose their query, which changes `public_urls` and `hours.unresolved`.
    inexact_tables = {"public_urls", "hours"} if log_path.name.startswith("blogs") else set()
    for table in set(expected) - inexact_tables:
        assert_frame_equal(expected[table], actual[table])
    assert_frame_equal(*(run["hours"].drop("unresolved") for run in (expected, actual)))


@pytest.mark.parametrize("log_name", ["simulated", "journal-2011"])
def test_a_stored_run_round_trips(tmp_cwd, log_path):
    with wum.Workspace() as workspace:
        workspace.ingest(log_path)
        expected = workspace.mine()
    with wum.Workspace() as workspace:
        actual = workspace.latest()
        assert actual.about == expected.about
        assert list(actual) == list(expected)
        for table in expected:
            assert_frame_equal(actual[table], expected[table])
