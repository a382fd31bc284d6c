"""Sphinx's settings. `make docs` runs build.py, which prepares the pages."""

import re

from docutils import nodes
from public_names import RESULTS, public_members, public_names
from pygments.lexers.special import TextLexer
from sphinx.addnodes import pending_xref

import apportion

project, release = "apportion", apportion.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["attrs_block"]
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only, since "auto" must stay as it is typed
default_role = "literal"

# The docstrings give the allowed values in words, which say more than the annotations.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"apportion {release}"
html_static_path, html_css_files = ["manual.css"], ["manual.css"]
html_show_copyright = html_copy_source = False


def link_names(app, doctree):
    """Make `ap.explain(...)` a link to its entry. In the reference, a bare name is enough."""
    targets = {name.removeprefix("apportion."): name for name in public_names()}
    targets |= {
        f"{short}.{member}": f"{name}.{member}"
        for short, name in targets.items()
        for member in public_members(public_names()[name])
    }
    written = {
        prefix + short: targets[short] for short in targets for prefix in ("ap.", "apportion.")
    }
    if app.env.docname.startswith(("docs/reference", "docs/api/")):
        # The first of two equal names is the package's own.
        written |= {name.split(".")[-1]: name for name in reversed(public_names())}
    # The type that a call returns is set in italics.
    for code in [*doctree.findall(nodes.literal), *doctree.findall(nodes.emphasis)]:
        target = written.get(re.sub(r"\(.*\)$", "", code.astext(), flags=re.DOTALL))
        if target and not isinstance(code.parent, nodes.reference | nodes.title | pending_xref):
            link = pending_xref(refdomain="py", reftype="obj", reftarget=target, refwarn=True)
            code.replace_self(link)
            link += code


def hide_fields(app, what, name, item, options, signature, returns):
    return ("", None) if what == "class" and issubclass(item, RESULTS) else None


def keep_colon(app, what, name, item, options, lines):
    """Napoleon takes a property's words before the first colon for its type."""
    if what == "property" and lines:
        lines[0] = f": {lines[0]}"


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("autodoc-process-signature", hide_fields)
    app.connect("autodoc-process-docstring", keep_colon, priority=0)
    app.connect("doctree-read", link_names)
