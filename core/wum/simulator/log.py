"""The schema of simulated requests, and their formatting as a log."""

import io

import polars as pl

COLUMNS = pl.Schema(
    {
        "time": pl.Datetime("ms", "UTC"),
        "address": pl.String(),
        "method": pl.String(),
        "url": pl.String(),
        "status": pl.Int64(),
        "bytes": pl.Int64(),
        "referrer": pl.String(),
        "agent": pl.String(),
        "actor": pl.String(),
        "kind": pl.String(),
        "visit": pl.Int64(),
        "page": pl.String(),
        "clicked_from": pl.String(),
        "channel": pl.String(),
        "device": pl.String(),
    }
)


def make_requests(rows: pl.DataFrame, **fields: pl.Expr | str | int | None) -> pl.DataFrame:
    """Return a request for each of `rows`, with `fields` overriding its columns.

    Rows give their time as `seconds` since the epoch. A string in `fields` is a literal.
    """
    values = {"time": (pl.col("seconds") * 1000).cast(pl.Int64)} | {
        name: value if isinstance(value, pl.Expr) else pl.lit(value)
        for name, value in fields.items()
    }
    values |= {name: pl.lit(None) for name in ("channel", "device") if name not in rows}
    return rows.with_columns(**values).select(COLUMNS.names()).cast(COLUMNS)


def format_log(requests: pl.DataFrame) -> bytes:
    """Format requests as an Apache combined log."""
    line = pl.format(
        '{} - - [{} +0000] "{} {} HTTP/1.1" {} {} "{}" "{}"',
        "address",
        pl.col("time").dt.strftime("%d/%b/%Y:%H:%M:%S"),
        "method",
        "url",
        "status",
        pl.col("bytes").cast(pl.String).replace("0", "-"),
        pl.col("referrer").fill_null("-"),
        "agent",
    )
    buffer = io.BytesIO()
    requests.lazy().select(line).sink_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()
