"""The HTML report."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import wum
from wum_plugins.reporters.base import Filters, TemplateReporter, TitleGetter
from wum_plugins.reporters.explorer import build_explorer_data
from wum_plugins.reporters.report import Report

_MAX_REPORT_BYTES = 1_900_000
_MAX_EXPLORER_PAGES = 5000


class HtmlReporter(TemplateReporter):
    """One self-contained HTML file."""

    name = "html"
    suffix = ".html"

    def render(self, run: wum.Run) -> str:
        return self._render_report(run, None)

    def render_period(
        self, run: wum.Run, previous_period: str | None, next_period: str | None
    ) -> str:
        return self._render_report(run, {"previous": previous_period, "next": next_period})

    def _render_report(self, run: wum.Run, periods: dict[str, str | None] | None) -> str:
        public_run, get_title = wum.generalise_urls(run), self.build_title_getter(run)
        # Long URLs can exceed the size limit at any row count, so reduce the rows until it fits.
        for row_scale in (1, 0.5, 0.2, 0.05):
            report = Report(run, row_scale, public_run)
            max_pages = int(_MAX_EXPLORER_PAGES * row_scale)
            pages, explorer_data = build_explorer_data(report, max_pages, get_title)
            filters = self.build_filters(get_title, pages)
            html = self.render_template(
                "report",
                filters,
                report=report,
                explorer=explorer_data,
                periods=periods,
                has_titles_file=bool(self.titles),
            )
            if len(html.encode()) <= _MAX_REPORT_BYTES:
                break
        return html

    def build_filters(self, get_title: TitleGetter, explorer_pages: Sequence[str] = ()) -> Filters:
        from wum_reports.formatting import format_titled_page_name
        from wum_reports.markup import format_html_note, format_html_page

        page_ids = {page: index for index, page in enumerate(explorer_pages)}
        title_counts = Counter(map(get_title, explorer_pages))

        @cache
        def format_page(page: str) -> str:
            title = get_title(page)
            return format_html_page(page, page_ids.get(page), title, title_counts[title] == 1)

        return {
            "page": format_page,
            "page_name": lambda page: format_titled_page_name(page, get_title(page)),
            "note": format_html_note,
        }
