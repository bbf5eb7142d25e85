"""The base class of the built-in reporters."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import DirectoryPath, Field, FilePath, PrivateAttr

import wum
from wum_plugins.reporters.report import Report
from wum_plugins.reporters.titles import ListedTitles, SiteTitles
from wum_plugins.reporters.titles_file import read_titles_file

Filters = Mapping[str, Callable[..., Any]]
TitleGetter = Callable[[str], str]
"""Returns the title of a page, or an empty string."""


class TemplateReporter(wum.Reporter):
    """Renders the templates `report`, `index` and `hosts` that have its `suffix`."""

    templates: Annotated[DirectoryPath | None, wum.Setting("templates")] = Field(
        None, description="Directory of templates that override the built-in ones."
    )
    titles: Annotated[FilePath | None, wum.Setting("titles")] = Field(
        None, description="CSV file of URLs and their page titles."
    )
    site: Annotated[Path | None, wum.Setting("site")] = Field(
        None, description="Directory of HTML files with page titles. Default: the run's `site`."
    )
    _title_rows: list[tuple[str, str]] = PrivateAttr([])

    def model_post_init(self, context: object) -> None:
        """Read `titles` now, so that an invalid file is reported before any log is read."""
        if self.titles:
            self._title_rows = read_titles_file(self.titles)

    @abstractmethod
    def build_filters(self, get_title: TitleGetter) -> Filters:
        """Return the Jinja filters `page` and `note`, which escape log text for this format."""

    @cached_property
    def _load_site_titles(self) -> Callable[[Path], SiteTitles]:
        return cache(SiteTitles)

    def build_title_getter(self, run: wum.Run) -> TitleGetter:
        """Return a lookup in `titles` and then in `site`. Labels of private URLs have no title."""
        sources: list[ListedTitles | SiteTitles] = []
        if self._title_rows:
            pages = run.tables["pages"]["page"]
            sources.append(ListedTitles(self._title_rows, pages, Report(run).site or ""))
        if site := self.site or run.about.settings["site"]:
            sources.append(self._load_site_titles(Path(site)))

        @cache
        def get_title(page: str) -> str:
            if page.endswith(wum.PRIVATE_SUFFIX):
                return ""
            return next(filter(None, (source.get_title(page) for source in sources)), "")

        return get_title

    def render_index(self, runs: Sequence[wum.Run]) -> str:
        filters = self.build_filters(self.build_title_getter(runs[-1]) if runs else lambda _: "")
        return self.render_template("index", filters, reports=list(map(Report, runs)))

    def render_host_index(self, runs: Sequence[wum.Run]) -> str:
        filters = self.build_filters(lambda _: "")
        return self.render_template("hosts", filters, reports=list(map(Report, runs)))

    def render_template(self, stem: str, filters: Filters, **values: object) -> str:
        from jinja2 import TemplateSyntaxError

        from wum_reports.environment import render_template

        filters = {"counted": wum.format_count, **filters}
        try:
            return render_template(stem + self.suffix, self.templates, filters, **values)
        except TemplateSyntaxError as error:
            raise wum.WumError(f"{error.filename}, line {error.lineno}: {error.message}") from None
