"""The evidence, in each view, that the visitor was on the way to another page."""

import math

import polars as pl

from wum_plugins.analyses.links.page_views import NO_CLICK
from wum_plugins.common.hit_queries import MIN_READING_TIME
from wum_plugins.common.statistics import compute_wilson_interval

_MIN_MEDIAN_SECONDS = 10
"""A view this short is passing through, even on a site where most views are as short."""

_STOP_FACTOR = 2
_MIN_GATEWAY_SHARE = 0.9
_PRIOR_VIEWS = 10
_QUANTILE_DEVIATION = math.sqrt(1 / 12)

_PAGE, _DWELL, _LOOKBACK = pl.col("page"), pl.col("dwell"), pl.col("lookback")
_STEP_KEY = ["page", "next_page", "goes_back"]


def classify_views(views: pl.DataFrame) -> pl.DataFrame:
    """Add these columns to `views`, which are `PageViews.rows` with those of `classify_pages`:

    - `is_stop`: the page held the visitor, was a download or was the last one.
    - `log_dwell`: the logarithm of the dwell time over the site's median.
    - `is_gateway`: the visitor went on as the page's other visitors do.
    - `dwell_deficit`: how much sooner the visitor left than those who clicked the page's other
      links, in standard deviations. `baseline_variance` is that of their mean.

    A view that no person's click led to gets the `lookback` NO_CLICK.
    """
    views = views.with_columns(
        next_page=pl.when(_LOOKBACK != NO_CLICK).then(_PAGE).shift(-1),
        goes_back=(_LOOKBACK > 1).shift(-1),
    )
    has_times = views["dwell"].min() != views["dwell"].max()
    views = _classify_by_time(views) if has_times else _classify_by_route(views)
    return views.with_columns(
        lookback=pl.when("is_response").then(NO_CLICK).otherwise(_LOOKBACK),
        is_stop=pl.col("is_stop") | pl.col("is_document"),
    )


def _classify_by_time(views: pl.DataFrame) -> pl.DataFrame:
    ratio = _DWELL.clip(1) / _DWELL.median().clip(_MIN_MEDIAN_SECONDS)
    views = views.with_columns(
        is_onward=((_LOOKBACK == 1) & ~pl.col("is_in_menu")).shift(-1),
        is_stop=(ratio >= _STOP_FACTOR).fill_null(True),
        log_dwell=ratio.log(),
        quantile=(_DWELL.rank() - 0.5) / _DWELL.count(),
    )
    views = views.join(_summarise_steps(views), _STEP_KEY, "left", maintain_order="left")
    return views.with_columns(
        is_response=pl.col("is_response") | pl.col("is_redirect").shift().fill_null(False),
        is_gateway=pl.col("is_gateway").fill_null(False),
        dwell_deficit=(pl.col("baseline") - pl.col("quantile")) / _QUANTILE_DEVIATION,
    ).drop("baseline", "quantile")


def _summarise_steps(views: pl.DataFrame) -> pl.DataFrame:
    """Return `is_gateway`, `is_redirect`, and the `baseline` quantile of dwell, for each step.

    Everyone leaves some pages quickly, so the baseline is the mean of the page's other steps,
    shrunk towards the site's mean. A gateway's step is usually quick, and has nearly all of the
    page's clicks outside the menu. A step that is usually too fast for a person is a redirect.
    """
    steps = (
        views.drop_nulls("next_page")
        .group_by(_STEP_KEY)
        .agg(
            pl.len(),
            pl.sum("quantile"),
            onward=pl.col("visitor").filter("is_onward").n_unique(),
            quick=(pl.col("log_dwell") < 0).sum(),
            instant=_DWELL.lt(MIN_READING_TIME.seconds).sum(),
        )
    )
    other_quantiles, other_count = (
        pl.sum(name).over("page", "goes_back") - pl.col(name) for name in ("quantile", "len")
    )
    site_mean = (pl.sum("quantile") / pl.sum("len")).over("goes_back")
    onward, all_onward = pl.col("onward"), pl.sum("onward").over("page")
    is_main_step = (onward >= _MIN_GATEWAY_SHARE * all_onward) & is_majority(onward, all_onward)
    return steps.select(
        *_STEP_KEY,
        baseline=(other_quantiles + _PRIOR_VIEWS * site_mean) / (other_count + _PRIOR_VIEWS),
        # Wrong turns differ from visitor to visitor, so the errors of their baselines cancel.
        baseline_variance=~pl.col("goes_back") / (other_count + _PRIOR_VIEWS),
        is_gateway=is_main_step & is_majority(pl.col("quick"), pl.col("len")),
        is_redirect=2 * pl.col("instant") > pl.col("len"),
    )


def _classify_by_route(views: pl.DataFrame) -> pl.DataFrame:
    """Without dwell times, a visitor passes through only the pages where the routes agree.

    They agree if most visitors who came from the same page go on to the same page. Only a
    view without a next click is a stop.
    """
    views = views.with_columns(previous_page=pl.when(_LOOKBACK != NO_CLICK).then(_PAGE.shift()))
    route_key, visitor_count = ["previous_page", "page", "next_page"], pl.col("visitor")
    routes = views.group_by(route_key).agg(visitor_count.n_unique())
    routes = routes.filter(is_majority(visitor_count, visitor_count.sum().over(route_key[:2])))
    routes = routes.select(*route_key, is_gateway=True)
    is_gateway = pl.col("is_gateway").fill_null(False)
    return views.join(routes, route_key, "left", maintain_order="left").with_columns(
        is_gateway,
        is_stop=pl.col("next_page").is_null(),
        log_dwell=pl.when(is_gateway).then(0.0).otherwise(math.inf),
        dwell_deficit=0.0,
        baseline_variance=0.0,
    )


def is_majority(successes: pl.Expr, trials: pl.Expr) -> pl.Expr:
    """Return whether the proportion is above one half with 95% confidence."""
    min_share, _ = compute_wilson_interval(successes, trials)
    return min_share.fill_nan(0) > 0.5
