import wum
from wum_plugins.reporters import html, json_report, markdown, prometheus

COMPONENTS: list[type[wum.Component]] = [
    html.HtmlReporter,
    markdown.MarkdownReporter,
    json_report.JsonReporter,
    prometheus.PrometheusReporter,
]
