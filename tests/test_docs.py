"""The manual's examples run and print what it shows, and its links resolve."""

import contextlib
import importlib
import io
import pkgutil
import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import convexdml
from convexdml.cli import main
from docs import solver_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: needs a (?:GPU|peer|downloaded model) -->\n+)?"
    r"```(?P<language>python|sh)\n(?P<code>.*?)^```$(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"\d+\.\d+")
# The first only repeats names of the top level, and the others have no interface in Python.
NOT_IN_THE_API = ("convexdml.estimators", "convexdml.cli", "convexdml.cli.readers")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```$", "", read(page), flags=re.MULTILINE | re.DOTALL)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if ":" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def assert_same_output(printed, shown):
    """Other versions of the libraries may move a score by a few held-out rows."""
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", shown)
    for ours, theirs in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        assert float(ours) == pytest.approx(float(theirs), abs=0.025), printed


def run_commands(script):
    for line in script.splitlines():
        if line.startswith("convexdml "):
            outcome = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
            assert outcome.exit_code == 0, outcome.output


def run_examples(text, page):
    """Run a page's blocks in order, and return what each printed beside what the page shows."""
    namespace, outputs = {"__name__": "__main__"}, []
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python") + text.count("```sh"), "A block is malformed."
    try:
        for block in blocks:
            if block["language"] == "sh":
                # The README's commands install the package, so .ci/check-install runs them.
                run_commands("" if page.name == "README.md" else block["code"])
                continue
            # The padding makes a traceback give the line of the page.
            padding = "\n" * text.count("\n", 0, block.start("code"))
            code = compile(padding + block["code"], str(page), "exec")
            if not block["skip"]:
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(code, namespace)
                if block["output"] is not None:
                    outputs.append((printed.getvalue(), block["output"]))
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
    return outputs


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for printed, shown in run_examples(read(page), page):
        assert_same_output(printed, shown)


@each_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    pages = {page.relative_to(ROOT).as_posix() for page in PAGES[1:]}
    assert pages - {"docs/index.md", "docs/changelog.md"} <= set(links(PAGES[0]))


def test_the_api_page_lists_every_public_module():
    found = [module.name for module in pkgutil.walk_packages(convexdml.__path__, "convexdml.")]
    public = {
        name
        for name in ["convexdml", *found]
        if "._" not in name and hasattr(importlib.import_module(name), "__all__")
    }
    listed = re.findall(r"^ +(convexdml\S*)$", read(ROOT / "docs" / "api.md"), flags=re.MULTILINE)
    assert set(listed) == public - set(NOT_IN_THE_API)


def test_the_table_of_solvers_is_that_of_the_code():
    assert solver_table.table() in read(solver_table.PAGE), "Run python docs/solver_table.py."


def test_the_layers_are_those_of_the_import_contract():
    contract = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"][0]
    section = read(ROOT / "docs" / "development.md").split("\n## ")[1]
    shown = re.findall(r"^\| (`.*?`) \|", section, flags=re.MULTILINE)
    assert [re.findall(r"\w+", layer) for layer in shown] == [
        re.findall(r"\w+", layer) for layer in contract["layers"]
    ]


def test_the_citation_has_the_version():
    version = re.search(r'^version = "(.+)"$', read(ROOT / "pyproject.toml"), flags=re.MULTILINE)
    assert f"\nversion: {version[1]}\n" in read(ROOT / "CITATION.cff")
