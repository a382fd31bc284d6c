"""Work on a finished explanation: archives and figures."""

import io

import numpy as np

import apportion as ap
from benchmarks.jobs.base import CACHE, Job, scratch
from benchmarks.jobs.tables import Explain

ARCHIVE = ".apportion"


class Record(Explain):
    """An explanation that keeps every evaluation as it goes."""

    def run(self):
        return super().run(archive=scratch(ARCHIVE))

    def command(self):
        return super().command(archive=scratch(ARCHIVE))


class OnResult(Job):
    """The archive is written anew for each run, since it is the code under test that writes it."""

    def __init__(self, source):
        self.source = source
        self.archive, self.arrays = CACHE / f"result{ARCHIVE}", CACHE / "result.npz"

    def write(self):
        self.archive.unlink(missing_ok=True)
        result = self.source.load().explain()
        result.save(self.archive)
        np.savez(self.arrays, values=result.values, base=result.base_value, data=self.source.rows)

    def read(self):
        self.saved = dict(np.load(self.arrays))

    def load(self):
        self.result = ap.load(self.archive)
        return super().load()


class Save(OnResult):
    def run(self):
        self.result.save(scratch(ARCHIVE))


class Load(OnResult):
    def run(self):
        return ap.load(self.archive).values

    def command(self):
        return ["show", self.archive, "--out", scratch(self.suffix)]


class Reanalyze(OnResult):
    def run(self):
        return ap.load(self.archive).reanalyze(estimand="banzhaf").values

    def command(self):
        return ["reanalyze", self.archive, "--estimand", "banzhaf", "--out", scratch(self.suffix)]


class Plot(OnResult):
    def __init__(self, source, kind, **options):
        super().__init__(source)
        self.kind, self.options = kind, options

    def run(self):
        render(getattr(self.result.plot, self.kind)(**self.options).figure)

    def command(self):
        return ["show", self.archive, "--plot", scratch(".png")] if self.kind == "bar" else None


def render(figure):
    from matplotlib import pyplot

    figure.savefig(io.BytesIO(), format="png", dpi=100)
    pyplot.close("all")
