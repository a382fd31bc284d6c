"""Sphinx's settings. `make docs` runs build.py, which prepares the pages."""

import re

from docutils import nodes
from public_names import public_members, public_names
from sphinx.addnodes import pending_xref

import apportion

project, release = "apportion", apportion.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["attrs_block"]
myst_heading_anchors = 4
smartquotes = False  # "auto" must stay as it is typed
default_role = "literal"

# The docstrings give the allowed values in words, which say more than the annotations.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 400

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
    for code in list(doctree.findall(nodes.literal)):
        target = written.get(re.sub(r"\(.*\)$", "", code.astext(), flags=re.DOTALL))
        if target and not isinstance(code.parent, nodes.reference | nodes.title | pending_xref):
            link = pending_xref(refdomain="py", reftype="obj", reftarget=target, refwarn=True)
            code.replace_self(link)
            link += code


def setup(app):
    app.connect("doctree-read", link_names)
