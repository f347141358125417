"""Makes the site from pages that are also read in the repository.

It adds the README, CONTRIBUTING.md, CHANGELOG.md, the notebooks, and a page for each source file that a page
links to. It then changes the links to match.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel
from nbconvert import MarkdownExporter

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
RENAMED = {
    ROOT / "README.md": "index.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
    ROOT / "CHANGELOG.md": "changelog.md",
}
#: Code comes first, so that what looks like a link inside it is passed over.
LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)\s#]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL)
#: The kinds of block that the tests tell apart, and how each is shown.
FENCES = {"```text output": '```text title="Output"', "```console": "```sh"}


def on_files(files, config):
    pending = [*RENAMED, *sorted(ROOT.glob("notebooks/*.ipynb")), *sorted(DOCS.glob("*.md"))]
    seen = set(pending)
    while pending:
        path = pending.pop()
        text, pictures = as_markdown(path)
        for name, content in pictures.items():
            files.append(File.generated(config, f"notebooks/{name}", content=content))
        linked = {(path.parent / link["path"]).resolve() for link in LINK.finditer(text) if link["path"]}
        new = {each for each in linked - seen if each.is_file() and not each.is_relative_to(DOCS)}
        pending += new
        seen |= new

        uri = site_path(path)
        if path.is_relative_to(DOCS):
            files.remove(files.get_file_from_path(uri))
        inclusion = InclusionLevel.NOT_IN_NAV if uri.startswith("repository/") else InclusionLevel.INCLUDED
        files.append(File.generated(config, uri, content=for_site(text, path), inclusion=inclusion))
    return files


def as_markdown(path):
    """The text, and a notebook's pictures by their names."""
    if path.suffix == ".ipynb":
        text, resources = MarkdownExporter().from_filename(str(path), {"unique_key": path.stem})
        return text, resources["outputs"]
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text, {}
    return f"# `{path.relative_to(ROOT)}`\n\n````{path.suffix[1:]}\n{text}````\n", {}


def site_path(path):
    if path in RENAMED:
        return RENAMED[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    if path.parent == ROOT / "notebooks":
        return name.replace(".ipynb", ".md")
    return f"repository/{name.removesuffix('.md')}.md"


def for_site(text, path):
    def moved(link):
        if not link["path"]:
            return link[0]
        target = site_path((path.parent / link["path"]).resolve())
        return f"]({os.path.relpath(target, Path(site_path(path)).parent)}{link['anchor'] or ''})"

    text = LINK.sub(moved, text)
    for written, shown in FENCES.items():
        text = text.replace(written, shown)
    return text
