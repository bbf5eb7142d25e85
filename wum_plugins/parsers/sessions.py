"""Input that is already sessionized."""

import polars as pl

import wum


class SessionParser(wum.Parser):
    """Sessionized input: one session per line, pages separated by whitespace. `…` marks a gap."""

    name = "sessions"
    ready_made = True

    def parse(self, lines: wum.Lines) -> pl.DataFrame:
        pages = lines.texts().str.replace_all(r"[^\S ]", " ").str.split(" ")
        clicks = pl.DataFrame({"path": pages}).with_row_index("line").explode("path")
        return clicks.filter(pl.col("path") != "")
