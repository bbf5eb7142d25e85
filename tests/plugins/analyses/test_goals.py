"""Goals and form submissions, on logs whose conversions are known."""

import html
import random
import re
import tomllib

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from benchmarks import goals as benchmark
from support import analyse_text, get_session_paths, make_line, make_visit, run_wum, to_stream
from wum.simulator import Checkout, Site

CONTACT = {"contact": "POST:/contact"}


def make_post(visitor, second=50, status=302, url="/contact"):
    return make_line(second, url, visitor, "/contact", status, method="POST")


def make_contact_visit(visitor, status=302, second=50):
    return make_visit(visitor, "/", "/contact") + make_post(visitor, second, status)


def analyse_goals(lines, goals, **settings):
    return analyse_text(lines, **{"analyses": ["goals"], "goals": goals} | settings)


def get_conversion_counts(run):
    return dict(run["goals"]["goal", "sessions"].rows())


def test_sessions_list_the_goals_that_they_reach():
    lines = [
        make_visit(1, "/", "/pricing", "/about", "/signup", "/", "/signup"),
        make_visit(2, "/", "/signup", "/pricing", start=1),
        make_visit(3, "/pricing", start=2),
        make_visit(4, "/", start=3),
    ]
    goals = {"signup": "/signup", "priced": "/pricing ... /signup", "never": "/missing"}
    run = analyse_goals(lines, goals)
    assert run["sessions"]["goals"].to_list() == [["signup", "priced"], ["signup"], [], []]
    assert run["goals"]["goal", "sessions", "rate"].rows() == [
        ("signup", 2, 0.5),
        ("priced", 1, 0.25),
        ("never", 0, 0),
    ]
    assert run["goal_funnels"].filter(goal="priced").drop("goal").rows() == [
        (1, "/pricing", 3, None),
        (2, "... /signup", 1, 2),
    ]


def test_a_funnel_of_one_step_gains_the_pages_that_the_goal_requires():
    paths = (
        [["/cart", "/pay", "/thanks"]] * 6 + [["/cart", "/pay"]] * 4 + [["/cart"]] * 5 + [[]] * 3
    )
    lines = [make_visit(index, f"/item{index % 3}", *path) for index, path in enumerate(paths)]
    run = analyse_goals(lines, {"order": "/thanks"})
    assert run["goal_funnels"]["page", "sessions", "lost"].rows() == [
        ("/cart", 15, None),
        ("/pay", 10, 5),
        ("/thanks", 6, 4),
    ]
    assert run["goal_paths"]["pages", "sessions"].rows() == [([f"/item{n}"], 2) for n in range(3)]


@pytest.mark.parametrize(
    ("status", "expected"),
    [(200, 1), (204, 1), (302, 1), (301, 0), (303, 1), (307, 0), (422, 0), (500, 0)],
)
def test_a_submission_converts_only_if_it_was_accepted(status, expected):
    run = analyse_goals(make_contact_visit(1, status), CONTACT)
    assert get_conversion_counts(run) == {"contact": expected}


def test_status_200_is_an_error_on_a_form_that_redirects():
    lines = [make_contact_visit(visitor, 302 if visitor < 4 else 200) for visitor in range(6)]
    assert get_conversion_counts(analyse_goals(lines, CONTACT)) == {"contact": 4}
    run = analyse_goals(lines, CONTACT, plugins={"forms": {"redirecting": []}})
    assert get_conversion_counts(run) == {"contact": 6}


def test_spam_bots_do_not_convert():
    lines = [
        make_contact_visit(1),
        make_post(2),
        make_contact_visit(3, second=21),
        make_contact_visit(4, second=9000),
        make_visit(6, "/", assets=False)
        + make_post(6, url="/contact").replace('/contact" "', '/x" "'),
        make_contact_visit(5).replace("Firefox", "Googlebot"),
    ]
    run = analyse_goals(lines, CONTACT, skip_filter=["assetless"])
    assert get_conversion_counts(run) == {"contact": 1}


@pytest.mark.parametrize(("second", "visitor"), [(50, 1), (2400, 1), (9000, 1), (50, 2)])
def test_a_submission_joins_its_response_after_a_pause_or_an_address_change(second, visitor):
    lines = [make_visit(1, "/", "/contact"), make_post(visitor, second)]
    lines += [make_line(second, "/thanks", visitor, "/contact")]
    lines += [make_line(second, "/tick.png", visitor, "/thanks")]
    run = analyse_goals(lines, {"contact": "POST:/contact /thanks"})
    assert get_conversion_counts(run) == {"contact": 1}


def test_a_submission_is_a_step_only_of_patterns_that_name_it():
    lines = [
        make_contact_visit(1) + make_line(50, "/thanks", 1, "/contact"),
        make_visit(2, "/", "/contact") + make_post(2, url="/track"),
    ]
    with wum.Workspace(db=":memory:", analyses=[]) as workspace:
        workspace.ingest(to_stream(lines))
        paths = sorted(get_session_paths(workspace.mine()))
        assert paths == [["/", "/contact"], ["/", "/contact", "/thanks"]]
        for pattern, expected in {
            "/contact /thanks": [2, 1],
            "/contact $": [2, 1],
            "/contact POST:/contact /thanks": [2, 1, 1],
            "/ ... POST:*": [2, 2],
            "/ POST:*": [2, 0],
            "/contact ...!POST:/contact $": [2, 1],
        }.items():
            assert workspace.paths(pattern).funnel["sessions"].to_list() == expected, pattern
        matches = workspace.paths("* POST:/contact *").matches
        assert matches["pages"].to_list() == [["/contact", "POST:/contact", "/thanks"]]


def test_a_goal_counts_on_pages_that_are_noise():
    class SignupNoise(wum.ViewFilter):
        name = "signup-noise"
        role = "noise"

        def keep(self, views):
            return views["page"] != "/signup"

    settings = {"extra_plugins": [SignupNoise], "add_filter": ["signup-noise"]}
    run = analyse_goals(make_visit(1, "/", "/signup"), {"signup": "/ /signup"}, **settings)
    assert run["sessions"]["pages", "goals"].rows() == [(["/", None], ["signup"])]


def test_paths_and_goals_agree_on_noise_pages_and_inferred_views():
    log = [make_visit(1, "/", "/docs/rare", "/docs/odd", "/contact") + make_post(1, 90)]
    log += [
        make_visit(visitor, "/", f"/docs/{visitor % 2}", start=7200) for visitor in range(2, 14)
    ]
    # After a timeout, this session starts with an inferred view of /docs/0.
    log += [make_line(14_400, "/contact", 2, "/docs/0")]
    expected = {
        "/ /docs/*": 13,
        "/docs/0": 6,
        "/docs/0 /contact": 1,
        "/ * * /contact POST:/contact $": 1,
        "/ /contact": 0,
        "*{3}": 1,
    }
    goals = {str(index): pattern for index, pattern in enumerate(expected)}
    with wum.Workspace(db=":memory:", goals=goals) as workspace:
        workspace.ingest(to_stream(log))
        run = workspace.mine()
        assert run["sessions"]["pages"][0].to_list() == ["/", None, "/contact"]
        assert run["goals"]["sessions"].to_list() == list(expected.values())
        for pattern, count in expected.items():
            assert workspace.paths(pattern).funnel["sessions"][-1] == count, pattern


def test_a_misspelt_goal_is_reported_with_the_closest_name(caplog):
    goals = {"typo": "POST:/contcat", "unreached": "/contact /"} | CONTACT
    analyse_goals(make_contact_visit(1), goals)
    assert [text for text in caplog.messages if text.startswith("Goal")] == [
        "Goal typo: No page matches POST:/contcat. The closest match is POST:/contact"
    ]


def test_a_visitor_with_cached_assets_converts_and_a_spam_bot_does_not():
    def make_bare_visit(visitor, *requests):
        return "".join(
            make_line(second, url, visitor, referrer, status, method=method)
            for second, method, url, status, referrer in requests
        )

    entry, form = (0, "GET", "/", 200, "-"), (20, "GET", "/contact", 200, "/")
    post, response = (50, "POST", "/contact", 302, "/contact"), (50, "GET", "/ok", 200, "/contact")
    lines = [make_visit(visitor, "/", "/about") for visitor in range(20)]
    lines += [make_bare_visit(20, entry, form, post, response)]
    lines += [make_bare_visit(21, form, post, response), make_bare_visit(22, entry, form, post)]
    run = analyse_goals(lines, CONTACT)
    assert get_conversion_counts(run) == {"contact": 1}
    assert run.about.visitors == 21


def test_goals_work_on_ready_made_sessions_and_on_none():
    run = wum.analyse([["/a", "/b"], ["/a", None, "/b"], ["/b"]], goals="ab=/a /b")
    assert get_conversion_counts(run) == {"ab": 1}
    assert get_conversion_counts(analyse_goals(make_post(1), CONTACT)) == {"contact": 0}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goals": ["/thanks"]}, "NAME=PATTERN"),
        ({"goals": ["/index.php?page=thanks"]}, "NAME=PATTERN"),
        ({"goals": ["a=/a", "a=/b"]}, "two patterns"),
        ({"goals": {"a": "(/a"}}, "bad pattern"),
        ({"goals": {"a": "/a"}, "analyses": ["traffic"]}, "no analysis that counts them"),
    ],
)
def test_invalid_goals_are_rejected_before_any_log_is_read(settings, message):
    with pytest.raises(wum.SettingsError, match=message):
        wum.Workspace(db=":memory:", **settings)


def test_the_flag_can_be_repeated(tmp_path):
    (tmp_path / "access.log").write_text(make_contact_visit(1) + make_visit(2, "/a,b"))
    flags = ["--goal", "contact=POST:/contact", "--goal", "list=/a,b"]
    assert run_wum("run", "access.log", *flags, cwd=tmp_path).returncode == 0
    rows = run_wum("export", "goals", "--as", "csv", cwd=tmp_path).stdout.splitlines()
    assert rows == ["goal,sessions,rate,visitors", "contact,1,0.5,1", "list,1,0.5,1"]


def test_exporting_a_table_that_the_run_lacks_says_how_to_get_it(tmp_cwd):
    with wum.Workspace(analyses=["traffic"]) as workspace:
        workspace.ingest(to_stream(make_contact_visit(1)))
        workspace.mine()
    with wum.Workspace() as workspace:
        for name, message in {"goals": "wum mine --goal", "bots": "requests. To add"}.items():
            with pytest.raises(wum.SettingsError, match=message):
                workspace.table(name)


def render_report(tmp_path, lines, **settings):
    output = tmp_path / "report.html"
    with wum.Workspace(db=":memory:", output=output, **settings) as workspace:
        workspace.run(to_stream(lines))
    return output.read_text().partition('<section id="goals">')[2].partition("</section>")[0]


def test_likely_goals_are_offered_with_a_config_line_that_works(tmp_path):
    lines = [make_visit(visitor, "/", "/about") for visitor in range(40)]
    lines += [make_contact_visit(visitor) for visitor in range(40, 45)]
    lines += [make_visit(visitor, "/", "/a(1).pdf") for visitor in range(45, 49)]
    lines += [make_visit(visitor, "/", "/thank-you") for visitor in range(49, 52)]
    lines += [make_post(visitor, url="/login") for visitor in range(5)]
    lines += [make_visit(52, "/", "/private/thanks")]
    config_lines = re.findall(r"<td><code>(.*?)</code>", render_report(tmp_path, lines))
    goals = tomllib.loads(html.unescape("\n".join(config_lines)))
    expected = {"confirmation": 3, "form": 5, "download": 4}
    assert get_conversion_counts(analyse_goals(lines, goals)) == expected


def test_the_report_has_drop_outs_only_if_journeys_are_reliable(tmp_path, monkeypatch):
    lines = [make_contact_visit(visitor, 302 if visitor < 6 else 422) for visitor in range(40)]
    goals = {"<b>": "POST:/contact", "never": "/missing"}
    section = render_report(tmp_path, lines, goals=goals)
    assert "34 of 40 sessions" in section
    assert "<h3>&lt;b&gt;</h3>" in section
    assert "No session reached this goal" in section
    monkeypatch.setattr(wum.About, "has_reliable_journeys", False)
    section = render_report(tmp_path, lines, goals=goals)
    assert "6 sessions by 6 visitors" in section
    assert "dropped out" not in section


def test_a_goal_is_not_a_dead_end():
    lines = [make_visit(visitor, "/", "/offer") for visitor in range(40)]
    lines += [make_visit(visitor, "/", "/a", "/b", "/c", "/d", "/") for visitor in range(40, 100)]
    settings = {"analyses": ["goals", "traffic"]}
    assert analyse_goals(lines, {}, **settings)["dead_ends"]["page"].to_list() == ["/offer"]
    assert analyse_goals(lines, {"offer": "/offer"}, **settings)["dead_ends"].is_empty()


def test_a_link_to_a_goal_ranks_first():
    log, _ = benchmark.simulate_log(Site.generate(0).add_seekers(), 8000, 0)
    settings = {"analyses": ["goals", "links"]}
    *other_targets, last_target = analyse_goals(log, {}, **settings)["links"]["target"]
    links = analyse_goals(log, {"page": last_target}, **settings)["links"]
    assert other_targets
    assert links["target", "goal"].row(0) == (last_target, "page")


def test_simulated_conversions_are_exact_and_planted_drivers_are_found():
    site = Site.generate(0, pages=30, habits=0)
    checkout = Checkout(0.2, benchmark.plant_drivers(site, 0))
    log, conversions = benchmark.simulate_log(site.add_checkout(checkout), 8000, 0)
    run = benchmark.analyse_log(log)
    assert get_conversion_counts(run) == dict.fromkeys(benchmark.GOALS, len(conversions))
    assert run["goal_timeline"].filter(goal="form")["sessions"].sum() == len(conversions)
    assert benchmark.get_drivers(run) == benchmark.list_expected_drivers(checkout)
    partitioned_run = benchmark.analyse_log(log, partition_hits=30_000)
    for name in ("goals", "goal_funnels", "goal_paths", "goal_drivers"):
        assert_frame_equal(partitioned_run[name], run[name])


@pytest.mark.parametrize("interrupts", [False, True])
def test_a_page_that_only_lengthens_sessions_is_not_a_driver(interrupts):
    rng, sessions = random.Random(0), []
    for _ in range(10_000):
        pages = [f"/{rng.randrange(8)}"]
        while rng.random() < (0.9 if "/0" in pages else 0.5):
            pages.append(f"/{rng.randrange(8)}")
        if interrupts:
            ends = [end for end in range(1, len(pages) + 1) if rng.random() < 0.05]
        else:
            ends = [len(pages)] * (rng.random() < 0.03 * len(pages))
        sessions.append([*pages[: ends[0]], "/form", "/thanks"] if ends else pages)
    run = wum.analyse(sessions, analyses=["goals"], goals={"form": "/thanks"})
    rates = (
        run["sessions"]
        .group_by(pl.col("pages").list.contains("/0"))
        .agg(pl.col("goals").list.len().mean())
    )
    assert rates["goals"].max() > 2 * rates["goals"].min()
    assert benchmark.get_drivers(run) == set()


def test_one_visitor_cannot_make_a_driver():
    lines = [make_visit(visitor, "/", "/a", "/b") for visitor in range(200)]
    lines += [make_visit(200, "/", "/c", "/b", "/thanks", start=day * 86_400) for day in range(40)]
    run = analyse_goals(lines, {"form": "/thanks"}, filters=["static", "referrers"])
    assert run["goals"]["sessions"].item() == 40
    assert run["goal_drivers"].is_empty()
