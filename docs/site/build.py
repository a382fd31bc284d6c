"""Build the manual into build/manual. Any warning, such as a broken link, fails the build.

Sphinx reads a copy of the pages, to which the reference and the figures are added.
"""

import re
import shutil
import sys
from pathlib import Path

from gallery import write_gallery
from reference_pages import write_reference
from sphinx.cmd.build import main

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SOURCE, SITE = ROOT / "build" / "manual-source", ROOT / "build" / "manual"


def navigation(readme, generated):
    """The README's table of pages, as a side bar. Each `generated` list follows its page."""
    groups = []
    for caption, page in re.findall(r"\*\*(.+?)\*\*|\]\((\S+)\.md\)", readme.split("## Manual")[1]):
        if caption:
            groups.append([f":caption: {caption}", ":hidden:", ""])
        elif not any(page in group for group in groups):
            groups[-1] += [page, *generated.get(page, ())]
    return "".join("\n```{toctree}\n" + "\n".join(group) + "\n```\n" for group in groups)


def stage():
    for folder in (SOURCE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE / "docs", ignore=shutil.ignore_patterns(HERE.name))
    shutil.copy(ROOT / "CHANGELOG.md", SOURCE)
    write_gallery(SOURCE / "docs" / "plots.md")
    modules = [f"docs/{page}" for page in write_reference(SOURCE / "docs" / "api")]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    side_bar = navigation(readme, {"docs/plots": ["docs/gallery"], "docs/reference": modules})
    (SOURCE / "index.md").write_text(readme + side_bar, encoding="utf-8")


if __name__ == "__main__":
    stage()
    folders = ["--conf-dir", HERE, "--doctree-dir", SOURCE / ".doctrees", SOURCE, SITE]
    status = main(["--fail-on-warning", "--quiet", *map(str, folders)])
    sys.exit(status or print(f"Open {SITE / 'index.html'}"))
