"""A checkout form, and the injected sequences that change how often visits reach it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from polars import col

from wum.simulator.log import make_requests
from wum.simulator.visitors import BROWSERS, assign_clients

FORM_PATH, CONFIRMATION_PATH = "/checkout/", "/checkout/thanks/"

_COMPLETION_PROBABILITY = 0.6
_ERROR_PROBABILITY = 0.25
_SPAM_PER_CHECKOUT = 0.1
_FIRST_SPAM_ID = 3_500_000  # Above the visitor ids of people and of other robots.


@dataclass(frozen=True)
class Checkout:
    """A form that visits may open from any page. A request of kind `conversion` completes it."""

    probability: float = 0.12
    """The probability of opening the form at each opportunity, before any factor applies."""
    drivers: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """A factor of `probability` for the visits that have viewed a page or clicked a link."""
    interrupts: bool = False
    """Whether every view is an opportunity, which ends the walk. Otherwise only the last one is."""
    length_exponent: float = 0
    """`probability` is multiplied by this power of the number of views so far."""
    mobile_completion_factor: float = 1
    """A factor of the probability that a phone which opens the form completes it."""

    def select_departures(self, views: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        """Return the `views` that still occur, with `departs` True where the form is opened."""
        view_count = col("visit").cum_count().over("visit")
        probability = self.probability * view_count.cast(pl.Float64) ** self.length_exponent
        for pages, factor in self.drivers.items():
            is_match = col("page") == pages[-1]
            if len(pages) > 1:
                is_match &= col("clicked_from").eq_missing(pages[0])
            probability *= pl.when(is_match.cum_max().over("visit")).then(factor).otherwise(1)
        is_opportunity = (col("section") != "files") & (
            col("visit").is_last_distinct() | self.interrupts
        )
        departs = is_opportunity & (probability > pl.Series(rng.random(len(views))))
        earlier_departures = col("departs").cum_sum().over("visit") - col("departs")
        return views.with_columns(departs=departs).filter(earlier_departures == 0)


def make_checkout_requests(
    checkout: Checkout, origin: str, departures: pl.DataFrame, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    """Yield the requests that follow the views in `departures`, and those of spam bots.

    An invalid submission gets status 200 and the form again. A valid one is redirected.
    """

    def sample_rows(rows: pl.DataFrame, share: float | pl.Expr) -> pl.DataFrame:
        return rows.filter(pl.lit(pl.Series(rng.random(len(rows)))) < share)

    def make_posts(rows: pl.DataFrame, delay: int, status: int, kind: str) -> pl.DataFrame:
        rows = rows.with_columns(col("seconds") + delay)
        return make_requests(
            rows, method="POST", status=status, kind=kind, page=None, clicked_from=None
        )

    forms = departures.with_columns(
        seconds=col("seconds") + col("dwell"),
        url=pl.lit(FORM_PATH),
        page=pl.lit(FORM_PATH),
        clicked_from="page",
        referrer="location",
    )
    yield make_requests(forms, kind="page")
    forms = forms.with_columns(referrer=pl.lit(origin + FORM_PATH))
    yield make_posts(sample_rows(forms, _ERROR_PROBABILITY), 20, 200, "form-error")
    factor = pl.when(device="mobile").then(checkout.mobile_completion_factor).otherwise(1)
    orders = sample_rows(forms, _COMPLETION_PROBABILITY * factor)
    yield make_posts(orders, 45, 303, "conversion")
    yield make_requests(
        orders.with_columns(col("seconds") + 45.2),
        url=CONFIRMATION_PATH,
        page=CONFIRMATION_PATH,
        clicked_from=FORM_PATH,
        kind="page",
    )
    spam = sample_rows(forms, _SPAM_PER_CHECKOUT)
    clients = assign_clients(_FIRST_SPAM_ID + spam["visit"].to_numpy(), BROWSERS)
    spam = spam.with_columns(*clients, actor=pl.lit("spam-bot"), visit=None)
    yield make_posts(spam, 0, 303, "spam")
