"""Every public name documents its parameters, and has an example that runs."""

import doctest
import inspect
from importlib import import_module

import pytest
from matplotlib import pyplot
from public_names import INTERNAL, MODULES, RESULTS, public_members, public_names, section_names

import apportion as ap

NAMES = public_names()
MEMBERS = {
    f"{name}.{member}": value
    for name, item in NAMES.items()
    for member, value in public_members(item).items()
}
PUBLIC = NAMES | MEMBERS
EVERYTHING = {name: import_module(name) for name in MODULES} | PUBLIC
# These take what their base class takes.
DERIVED = {*ap.ApportionError.__subclasses__(), ap.Absence, ap.ConditionalSampler}


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_are_documented(name):
    item = PUBLIC[name]
    assert item.__doc__
    if inspect.isclass(item) and issubclass(item, RESULTS):
        assert section_names(item.__doc__, "Attributes")
    elif callable(item) and item not in DERIVED:
        parameters = dict(inspect.signature(item).parameters)
        parameters.pop(next(iter(parameters)) if name in MEMBERS else None, None)  # self
        documented = set(section_names(item.__doc__, "Parameters"))
        named = {name for name, p in parameters.items() if p.kind != p.VAR_KEYWORD}
        assert named <= documented
        # What `**options` stands for may be listed by name.
        assert documented == named if len(named) == len(parameters) else documented > named


@pytest.mark.parametrize("name", NAMES)
def test_each_name_has_an_example(name):
    assert ">>> " in inspect.cleandoc(NAMES[name].__doc__).partition("\nExamples\n--------\n")[2]


@pytest.mark.parametrize("name", [n for n in EVERYTHING if ">>>" in (EVERYTHING[n].__doc__ or "")])
def test_examples_run(name, tmp_path, monkeypatch):
    # The objects are imported once: --doctest-modules would define every class a second time.
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("Agg")
    names = {"__name__": "__main__"}
    test = doctest.DocTestParser().get_doctest(EVERYTHING[name].__doc__, names, name, None, None)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.DocTestRunner(optionflags=options, verbose=False).run(test)
    pyplot.close("all")
    assert outcome.attempted and not outcome.failed


def test_the_members_that_are_left_out_exist():
    classes = {item.__name__: item for item in NAMES.values() if inspect.isclass(item)}
    gone = [
        (c, m) for c, members in INTERNAL.items() for m in members if not hasattr(classes[c], m)
    ]
    assert gone == []
