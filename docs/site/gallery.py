"""Run the examples of the page on plots, and show what each one draws."""

import re
import tempfile
from contextlib import chdir

import matplotlib
from matplotlib import pyplot

HEADING_OR_EXAMPLE = re.compile(r"^(#+) ([^\n]+)$|^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def write_gallery(page):
    """Put each figure under its example in `page`, and all of them in a gallery beside it."""
    matplotlib.use("Agg")
    (page.parent / "figures").mkdir(exist_ok=True)
    names, headings, topics = {"__name__": "__main__"}, {}, {}

    def illustrate(match):
        level, heading, example = match.groups()
        if heading:
            headings.pop("###", None)
            headings[level] = heading
            return match[0]
        exec(compile(example, page.name, "exec"), names)
        title = headings.get("###") or headings.get("##")
        shown = [match[0]]
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            image = f"figures/{sum(map(len, topics.values()))}.png"
            figure.savefig(page.parent / image, dpi=130)
            topics.setdefault(headings.get("##"), []).append((title, image))
            shown.append(f"![{title or 'The figure of this example'}]({image})")
        pyplot.close("all")
        # The page may hold the figure already, for those who read it as Markdown.
        return match[0] if match.string[match.end() :].lstrip()[:2] == "![" else "\n\n".join(shown)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        text = HEADING_OR_EXAMPLE.sub(illustrate, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")

    lines = ["# Gallery", "Choose a figure to see the code that drew it."]
    for topic, figures in topics.items():
        if topic:
            lines += [f"## {topic}", "{.gallery}\n" + "\n".join(_card(page, *f) for f in figures)]
    (page.parent / "gallery.md").write_text("\n\n".join(lines), encoding="utf-8")


def _card(page, title, image):
    anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
    return f"- [![]({image}){title}]({page.name}#{anchor})"
