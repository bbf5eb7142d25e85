"""The Markdown report."""

import wum
from wum_plugins.reporters.base import Filters, TemplateReporter, TitleGetter
from wum_plugins.reporters.report import Report


class MarkdownReporter(TemplateReporter):
    """A short summary for mail or chat."""

    name = "markdown"
    suffix = ".md"

    def render(self, run: wum.Run) -> str:
        filters = self.build_filters(self.build_title_getter(run))
        return self.render_template("report", filters, report=Report(run))

    def build_filters(self, get_title: TitleGetter) -> Filters:
        from wum_reports.markup import format_markdown_note, format_markdown_page

        return {
            "page": lambda page: format_markdown_page(page, get_title(page)),
            "note": format_markdown_note,
        }
