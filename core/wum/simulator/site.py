"""The simulated site: the pages, link graph and injected habits of a small online shop."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product
from typing import Self

import numpy as np
import polars as pl

from wum.jit.types import FloatArray, Int64Array
from wum.simulator.checkout import Checkout
from wum.simulator.graph import LinkGraph
from wum.simulator.habits import Habit, find_habits
from wum.simulator.seekers import Seekers
from wum.simulator.segments import SegmentDifference

MIN_PAGES = 20
LINKS_PER_LISTING = 12
MENU_PATHS = [
    "/",
    "/products/",
    "/docs/",
    "/blog/",
    "/pricing/",
    "/about/",
    "/contact/",
    "/signup/",
]
PRODUCT_NAMES = (
    "grinder",
    "kettle",
    "dripper",
    "scale",
    "press",
    "roaster",
    "filter",
    "tamper",
    "flask",
)
# Section: its share of the pages, its path template, and the prefixes of its page names.
SECTIONS = {
    "products": (0.35, "/products/{}/", ("steel", "glass", "travel", "compact", "copper", "pro")),
    "docs": (0.25, "/docs/{}/", ("set-up", "clean", "repair", "adjust", "store")),
    "blog": (0.35, "/blog/{}/", ("choosing-a", "our-new", "story-of-the", "why-use-a", "best")),
    "files": (0.05, "/files/{}.pdf", ("manual", "warranty", "datasheet")),
}


@dataclass(frozen=True, eq=False)
class Site:
    host: str
    pages: list[str] = field(repr=False)
    habits: tuple[Habit, ...]
    graph: LinkGraph = field(repr=False)
    catalogue: pl.DataFrame = field(repr=False)
    """A row per page: `number`, `path`, `section`, `size`, and a blog post's `next_post`."""
    seekers: Seekers | None = field(default=None, repr=False)
    """Without seekers, every visitor browses."""
    checkout: Checkout | None = field(default=None, repr=False)
    """Without a checkout, no visit converts."""
    differences: tuple[SegmentDifference, ...] = ()
    """The ways in which segments of the visits depart from the others."""
    dwell_factors: FloatArray | None = field(default=None, repr=False)
    """A multiplier of the dwell time on each page."""
    pace_deviation: float = 0
    """The standard deviation of the logarithm of each visit's multiplier of dwell times."""

    @classmethod
    def generate(cls, seed: int = 0, pages: int = 120, habits: int = 5) -> Self:
        if pages < MIN_PAGES or habits < 0:
            raise ValueError(f"a site needs {MIN_PAGES} or more pages, and 0 or more habits")
        rng = np.random.default_rng(seed)
        catalogue = _generate_catalogue(pages, rng)
        paths, graph = catalogue["path"].to_list(), _generate_graph(catalogue, rng)
        menu_page_ids = range(len(MENU_PATHS))
        generated_habits = tuple(islice(find_habits(paths, graph, menu_page_ids, rng), habits))
        if len(generated_habits) < habits:
            raise ValueError(
                f"this site supports at most {len(generated_habits)} habits; got {habits}"
            )
        return cls("www.example.com", paths, generated_habits, graph, catalogue)

    def add_seekers(self, goal_count: int = 12, share: float = 0.3, seed: int = 0) -> Self:
        """Return this site with `share` of its visits seeking one of `goal_count` pages."""
        return replace(self, seekers=Seekers.generate(self.graph, goal_count, share, seed))

    def add_checkout(self, checkout: Checkout) -> Self:
        return replace(self, checkout=checkout)

    def add_links(self, links: Iterable[tuple[str, str]]) -> Self:
        """Return this site with `links`, which are (source, target) paths."""
        graph = self.graph
        for source, target in links:
            graph = graph.add_link(self.pages.index(source), self.pages.index(target))
        return replace(self, graph=graph)

    @property
    def origin(self) -> str:
        return f"https://{self.host}"

    @cached_property
    def links(self) -> frozenset[tuple[str, str]]:
        """Every link in `graph`, as (source, target) paths."""
        path = self.catalogue["path"]
        return frozenset(zip(path[self.graph.source], path[self.graph.target], strict=True))


def _generate_catalogue(page_count: int, rng: np.random.Generator) -> pl.DataFrame:
    rows = [(path, "menu") for path in MENU_PATHS]
    cumulative_shares = np.cumsum([share for share, _, _ in SECTIONS.values()])
    ends = np.round(cumulative_shares * (page_count - len(MENU_PATHS))).astype(int)
    page_counts = dict(zip(SECTIONS, np.diff(ends, prepend=0), strict=True))
    for section, (_, path_template, name_prefixes) in SECTIONS.items():
        name_pairs = rng.permutation(list(product(name_prefixes, PRODUCT_NAMES))).tolist()
        page_names = ["-".join(pair) for pair in name_pairs]
        for index in range(page_counts[section]):
            cycle_index, name_index = divmod(index, len(page_names))
            suffix = f"-{cycle_index + 1}" if cycle_index else ""
            rows.append((path_template.format(page_names[name_index] + suffix), section))
    is_post = pl.col("section") == "blog"
    return (
        pl.DataFrame(rows, schema=["path", "section"], orient="row")
        .with_columns(number=np.arange(page_count), size=rng.integers(8_000, 60_000, page_count))
        .with_columns(
            size=pl.col("size") * pl.when(section="files").then(20).otherwise(1),
            next_post=pl.when(is_post & is_post.shift(-1)).then(pl.col("number") + 1),
        )
    )


def _generate_graph(catalogue: pl.DataFrame, rng: np.random.Generator) -> LinkGraph:
    page_count = len(catalogue)
    section = catalogue["section"]
    popularity: FloatArray = np.full(page_count, 0.3)
    html_page_ids = np.flatnonzero(section != "files")
    menu_page_ids = np.arange(len(MENU_PATHS))
    content_page_ids = np.arange(len(MENU_PATHS), page_count)
    link_tables = []

    def add_links(source: Int64Array, target: Int64Array, weight: float | FloatArray) -> None:
        noisy_weight = weight * rng.lognormal(0, 0.6, len(source))
        link_tables.append(
            pl.DataFrame({"source": source, "target": target, "weight": noisy_weight})
        )

    def add_links_to_popular_pages(
        sources: Int64Array, targets: Int64Array, links_per_source: int, weight: float
    ) -> None:
        probabilities = popularity[targets] / popularity[targets].sum()
        sampled_targets = rng.choice(targets, links_per_source * len(sources), p=probabilities)
        add_links(sources.repeat(links_per_source), sampled_targets, weight)

    for section_name in SECTIONS:
        section_page_ids = np.flatnonzero(section == section_name)
        popularity[section_page_ids] = 1 / (np.arange(len(section_page_ids)) + 2)
        if section_name == "files":
            sources = rng.choice(html_page_ids[len(MENU_PATHS) :], 2 * len(section_page_ids))
            add_links(sources, section_page_ids.repeat(2), 1)
            continue
        # A tree of listings under the section's index makes every page reachable.
        listings = np.concatenate([[MENU_PATHS.index(f"/{section_name}/")], section_page_ids])
        parents = listings[np.arange(len(section_page_ids)) // LINKS_PER_LISTING]
        add_links(parents, section_page_ids, 0.3 + popularity[section_page_ids])
        add_links_to_popular_pages(section_page_ids, section_page_ids, links_per_source=4, weight=1)
    add_links_to_popular_pages(html_page_ids, content_page_ids, links_per_source=2, weight=0.5)
    menu_targets = np.tile(menu_page_ids, len(html_page_ids))
    add_links(html_page_ids.repeat(len(menu_page_ids)), menu_targets, 0.25)
    posts = catalogue.drop_nulls("next_post")
    add_links(posts["number"].to_numpy(), posts["next_post"].to_numpy(), 1.5)

    links = (
        pl.concat(link_tables)
        .filter(pl.col("source") != pl.col("target"))
        .unique(["source", "target"], keep="last", maintain_order=True)
        .sort("source", "target")
    )
    source, target, weight = (column.to_numpy() for column in links)
    entry_weights = popularity * rng.lognormal(0, 0.5, page_count)
    entry_weights[menu_page_ids] *= 0.4
    entry_weights[0] = entry_weights.sum() / 3
    return LinkGraph(
        source,
        target,
        click_probability=weight / np.bincount(source, weight)[source],
        entry_probability=entry_weights / entry_weights.sum(),
        exit_probability=rng.uniform(0.15, 0.4, page_count) + np.where(section == "files", 0.3, 0),
    )
