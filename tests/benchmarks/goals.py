"""Measure goals on the simulator: conversions, planted drivers found, and false alarms.

Run as `python -m benchmarks.goals`, with tests/ on the Python path.
"""

import io
from datetime import timedelta

import polars as pl

import wum
from wum.simulator import Checkout, Site, format_log, simulate

GOALS = {"form": "POST:/checkout/", "page": "/checkout/thanks/"}
SEEDS = range(100, 110)
SESSION_TIMEOUT = timedelta(minutes=30)


def plant_drivers(site, seed):
    """Return factors for a page, a link and another page, which have many visits."""
    views = pl.concat(simulate(site, 2000, seed)).filter(actor="person").drop_nulls("page")
    views = views.filter(~pl.col("page").str.ends_with(".pdf"), pl.col("page") != "/")

    def rank_by_visits(rows, *columns):
        counts = rows.group_by(columns).agg(pl.n_unique("visit"))
        return counts.sort("visit", *columns, descending=True).select(columns).rows()

    first_page, second_page = rank_by_visits(views, "page")[:2]
    clicks = views.filter(
        ~pl.any_horizontal(pl.col("clicked_from", "page").is_in(first_page + second_page))
    )
    return {first_page: 0.3, second_page: 2.5, rank_by_visits(clicks, "clicked_from", "page")[0]: 4}


def simulate_log(site, visits, seed):
    """Return a log, and its true conversions.

    A conversion is `repeated` if its visitor converted before without a pause that ends a session.
    """
    requests = pl.concat(simulate(site, visits, seed))
    client = ["address", "agent"]
    is_start = (pl.col("time").diff() > SESSION_TIMEOUT).fill_null(True)
    conversions = (
        requests.filter(pl.col("kind").is_in(["page", "conversion"]))
        .with_columns(session=is_start.cum_sum().over(client))
        .filter(kind="conversion")
        .with_columns(repeated=~pl.struct(*client, "session").is_first_distinct())
    )
    return format_log(requests), conversions


def analyse_log(log, goals=GOALS, **settings):
    settings = {"analyses": ["goals"], "max_length": 1, "min_support": "50%"} | settings
    return wum.analyse(io.BytesIO(log), goals=goals, **settings)


def get_drivers(run, goal="form"):
    rows = run["goal_drivers"].filter(goal=goal)["pages", "direction"].rows()
    return {(tuple(pages), direction) for pages, direction in rows}


def list_expected_drivers(checkout):
    return {
        (pages, "higher" if factor > 1 else "lower") for pages, factor in checkout.drivers.items()
    }


def list_scenarios(site, seed):
    return {
        "planted": Checkout(drivers=plant_drivers(site, seed)),
        "planted, long sessions convert more": Checkout(
            0.03, plant_drivers(site, seed), length_exponent=1
        ),
        "none": Checkout(0.04, interrupts=True),
        "none, long sessions convert more": Checkout(0.03, length_exponent=1),
    }


def main():
    rows = []
    for seed in SEEDS:
        site = Site.generate(seed)
        for scenario, checkout in list_scenarios(site, seed).items():
            log, conversions = simulate_log(site.add_checkout(checkout), 20_000, seed)
            run, expected = analyse_log(log), list_expected_drivers(checkout)
            form_count, page_count = run["goals"]["sessions"]
            session_count = (~conversions["repeated"]).sum()
            row = {
                "scenario": scenario,
                "conversions": len(conversions),
                "repeated": conversions["repeated"].sum(),
                "form_error": abs(form_count - session_count),
                "page_error": abs(page_count - session_count),
                "planted": len(expected),
                "found": len(get_drivers(run) & expected),
                "false_alarms": len(get_drivers(run) - expected),
            }
            print(seed, row, flush=True)
            rows.append(row)
    results = pl.DataFrame(rows).group_by("scenario", maintain_order=True)
    for row in results.agg(pl.all().sum(), max_false_alarms=pl.max("false_alarms")).to_dicts():
        print(row)


if __name__ == "__main__":
    main()
