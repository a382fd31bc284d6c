"""The reference's pages: one for each module, and one for each public name."""

import inspect
from importlib import import_module

from public_names import MODULES, public_bases, public_members, public_names


def write_reference(folder):
    """Write the pages, and return those of the modules."""
    for module in MODULES:
        names = {name: item for name, item in public_names().items() if _home(name) == module}
        _write(folder / f"{module}.rst", _module_page(module, names))
        for name, item in names.items():
            _write(folder / f"{_page(name, item)}.rst", _name_page(name, item))
    return [f"{folder.name}/{module}" for module in MODULES]


def _home(name):
    module = name.rpartition(".")[0]
    return module if module in MODULES else "apportion"


def _page(name, item):
    # `audit` and `Audit` would be one file where case is ignored.
    return f"{'classes' if inspect.isclass(item) else 'functions'}/{name}"


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _module_page(module, names):
    title = "apportion (ap)" if module == "apportion" else module
    lines = [title, "=" * len(title), ""]
    if module == "apportion":
        lines += ["The names of `import apportion as ap`. :doc:`../reference` sorts them by task."]
    elif import_module(module).__doc__:
        lines += [f".. automodule:: {module}"]
    order = sorted(names, key=lambda name: (inspect.isclass(names[name]), name.split(".")[-1]))
    lines += ["", ".. list-table::", ""]
    for name in order:
        summary = " ".join(inspect.getdoc(names[name]).split("\n\n")[0].split())
        lines += [f"   * - :py:obj:`~{name}`", f"     - {summary}"]
    return [*lines, "", ".. toctree::", "   :hidden:", ""] + [
        f"   {_page(name, names[name])}" for name in order
    ]


def _name_page(name, item):
    module, _, title = name.rpartition(".")
    lines = [title, "=" * len(title), "", f".. currentmodule:: {module}", ""]
    if not inspect.isclass(item):
        return [*lines, f".. autofunction:: {title}"]
    lines += [f".. autoclass:: {title}", ""]
    if bases := [f":py:class:`~{base}`" for base in public_bases(item)]:
        lines += [f"   It is a subclass of {' and '.join(bases)}.", ""]
    for member, value in public_members(item).items():
        lines += [f"   .. auto{'method' if callable(value) else 'property'}:: {member}", ""]
    return lines
