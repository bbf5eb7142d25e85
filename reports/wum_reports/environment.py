"""The Jinja environment: loaders, filters and globals."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from wum_reports import charts, flow, formatting

_ENTRY_POINT_GROUP = "wum.templates"

# Users' templates depend on these keys.
_GLOBALS = {
    "charts": {
        "linear": charts.build_linear_axis,
        "logarithmic": charts.build_log_axis,
        "dots": charts.build_scatter_path,
        "DOTS_BOX": charts.SCATTER_VIEW_BOX,
    },
    "flow": {
        "layout": flow.compute_layout,
        "WIDTH": flow.WIDTH,
        "NODE_WIDTH": flow.NODE_WIDTH,
        "LABEL_HEIGHT": flow.LABEL_HEIGHT,
    },
}


def render_template(
    name: str, directory: Path | None, filters: Mapping[str, Callable[..., Any]], **values: object
) -> str:
    """Render the template `name`. A file in `directory` overrides the built-in one.

    `filters["page"]` must return escaped markup.
    """
    loaders = [
        jinja2.FileSystemLoader(directory or []),
        jinja2.PackageLoader(__package__),
        jinja2.FunctionLoader(_load_plugin_template),
    ]
    loader, extension = jinja2.ChoiceLoader(loaders), name.rpartition(".")[2]
    environment = jinja2.Environment(
        loader=loader,
        autoescape=extension == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        bytecode_cache=_create_bytecode_cache(extension),
    )

    def read_sources(*names: str) -> Markup:
        """Concatenate style or script files, without rendering or escaping them."""
        return Markup("".join(loader.get_source(environment, name)[0] for name in names))

    def format_path(pages: Iterable[str]) -> Markup:
        return Markup(" → ".join(map(filters["page"], pages)))

    def format_side(paths: Iterable[Iterable[str]]) -> Markup:
        return Markup(" and ".join(map(format_path, paths)))

    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {**formatting.FILTERS, "csp_hash": _compute_csp_hash}
    environment.filters |= {"path": format_path, "side": format_side, **filters}
    environment.globals |= {**_GLOBALS, "source": read_sources, **values}
    return environment.get_template(name).render()


def _load_plugin_template(name: str) -> str | None:
    """Load `name` from the `templates` directory of a package with an entry point."""
    for entry_point in metadata.entry_points(group=_ENTRY_POINT_GROUP):
        with suppress(jinja2.TemplateNotFound):
            loader = jinja2.PackageLoader(entry_point.module)
            return loader.get_source(jinja2.Environment(), name)[0]
    return None


def _create_bytecode_cache(extension: str) -> jinja2.BytecodeCache | None:
    """Return a cache if one can be created, because compiling takes longer than rendering."""
    try:
        return jinja2.FileSystemBytecodeCache(pattern=f"wum-{extension}-%s.cache")
    except (OSError, RuntimeError):
        return None


def _compute_csp_hash(text: str) -> Markup:
    return Markup(f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'")
