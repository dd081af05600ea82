"""The manual's examples run, its links resolve, and its API page matches the code."""

import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import convexdml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: needs a (?:GPU|peer) -->\n+)?```python\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
# Their __all__ serves the rest of the package, not users.
INTERNAL = ("convexdml.cli.readers",)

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


def parameters(function):
    """Return the parts of a signature as the API page writes them."""
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        parts.append(parameter.name + default.replace("'", '"').replace("<factory>", "{}"))
    return parts


def api_sections():
    parts = re.split(r"^## (.+)$", read(ROOT / "docs" / "api.md"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = read(page), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "A block is indented or not closed."
    try:
        for block in blocks:
            # The padding makes a traceback give the line of the page.
            padding = "\n" * text.count("\n", 0, block.start("code"))
            code = compile(padding + block["code"], str(page), "exec")
            if not block["skip"]:
                exec(code, namespace)
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


@each_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_the_api_page_has_every_public_name():
    sections = api_sections()
    found = (module.name for module in pkgutil.walk_packages(convexdml.__path__, "convexdml."))
    for path in ["convexdml", *found]:
        if "._" in path or path in INTERNAL:
            continue
        module = importlib.import_module(path)
        text = sections.get(path, "")
        if module is convexdml:
            text += sections["convexdml.estimators"]
        for name in getattr(module, "__all__", ()):
            if isinstance(getattr(module, name), ModuleType):
                assert f"{path}.{name}" in sections
            else:
                assert re.search(rf"`{name}[`(]", text), f"{path}.{name}"


def test_the_api_page_has_the_true_signatures():
    for path, text in api_sections().items():
        module = importlib.import_module(path)
        names, _, rest = text.partition("| Shared parameters")
        shared = set(re.findall(r"\w+=[^,`]+", rest))
        for name, listed in re.findall(r"^\| `(\w+)\((.*?)\)` \|", names, flags=re.MULTILINE):
            actual = parameters(getattr(module, name))
            if listed.endswith("..."):
                actual = [*(part for part in actual if part not in shared), "..."]
            assert listed == ", ".join(actual), f"{path}.{name}"
