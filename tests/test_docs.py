"""The manual describes every public name, and agrees with the code."""

import inspect
import re

import polars as pl
import pytest

import wum
from manual import PAGE_PATHS, read_page, read_section
from reference import REFERENCE_PATH, render_reference
from wum.cli.app import COMMANDS
from wum.config.defaults import FILTERS, FORMATS
from wum.config.settings import Settings
from wum.plugin.notes import NoteCode
from wum.plugin.registry import HOOK_NAMES, Registry

PUBLIC_OBJECTS = {name: getattr(wum, name) for name in wum.__all__}

# These follow "wum." in the manual, but are modules, entry points or parts of file names.
NON_API_SUFFIXES = {
    *("columnar", "jit", "simulator", "testing", "templates"),
    *("db", "toml", "service", "timer", "sha256"),
}


def find_qualified_names(markdown):
    """Return each NAME that occurs as `wum.NAME`."""
    return set(re.findall(r"\bwum\.(\w+)", markdown)) - NON_API_SUFFIXES


def format_dtype(dtype):
    return str(dtype) if dtype.is_nested() else dtype.base_type().__name__


def list_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_reference_is_up_to_date():
    actual = REFERENCE_PATH.read_text(encoding="utf-8")
    assert actual == render_reference(), "run: python tests/reference.py"


def test_every_option_has_a_description():
    registrations = Registry(Settings()).registrations.values()
    undescribed_options = [
        (options_class, name)
        for options_class in [Settings, *(entry.component for entry in registrations)]
        for name, field in options_class.model_fields.items()
        if not field.description
    ]
    assert undescribed_options == []


@pytest.mark.parametrize(
    ("file_name", "names"),
    [
        ("commands.md", [f"wum {name}" for name in COMMANDS]),
        ("formats.md", FORMATS),
        ("cleaning.md", FILTERS),
        ("plugins.md", list(HOOK_NAMES)),
        ("plugins.md", [*wum.Reason, *NoteCode, *wum.HITS["role"].categories]),
        ("plugins.md", list(wum.About.model_fields)),
    ],
)
def test_page_mentions_every_name(file_name, names):
    markdown = read_page(file_name)
    assert [name for name in names if not re.search(rf"`{name}[` ]", markdown)] == []


def test_plugin_guide_describes_every_public_name():
    prose = re.sub(r"(?ms)^```.*?^```$", "", read_page("plugins.md"))
    assert set(wum.__all__) - find_qualified_names(prose) == set()


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_page_uses_only_public_names(path):
    assert find_qualified_names(path.read_text(encoding="utf-8")) - set(wum.__all__) == set()


def test_plugin_guide_gives_the_parameters_of_every_abstract_method():
    signatures = set()
    for public_object in PUBLIC_OBJECTS.values():
        for name in getattr(public_object, "__abstractmethods__", ()):
            _, *parameters = inspect.signature(getattr(public_object, name)).parameters
            signatures.add(f"`{name}({', '.join(parameters)})`")
    assert "`keep(hits)`" in signatures
    markdown = read_page("plugins.md")
    assert [signature for signature in signatures if signature not in markdown] == []


def test_documented_column_types_match_the_schemas():
    rows = re.findall(
        r"(?m)^\| (`.+?`) \| (\S+) \| ([A-Z, ]+) \|", read_section("plugins.md", "Columns")
    )
    documented_schemas = {}
    for columns, dtype_name, schema_names in rows:
        dtype_names = dict.fromkeys(re.findall(r"\w+", columns), dtype_name)
        for schema_name in schema_names.split(", "):
            documented_schemas.setdefault(schema_name, {}).update(dtype_names)
    documented_schemas["VIEWS"] = documented_schemas["HITS"] | documented_schemas["STEPS"]
    assert documented_schemas == {
        name: {column: format_dtype(dtype) for column, dtype in schema.items()}
        for name, schema in PUBLIC_OBJECTS.items()
        if isinstance(schema, pl.Schema)
    }


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8"))
    for target, anchor in links:
        target_path = path.parent / target if target else path
        assert target_path.exists(), target
        if anchor:
            assert anchor in list_anchors(target_path), f"{target}#{anchor}"
