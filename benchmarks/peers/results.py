"""shap's figures, and our own run without an archive."""

from benchmarks.jobs.results import render
from benchmarks.timing.case import peer

# As many lines as ours draw by default. shap's default is 10.
LINES, STEPS = 15, 13


@peer("shap", "shap")
def shap_plot(job):
    from matplotlib import pyplot
    from shap import Explanation, plots

    def draw(_):
        values, base, rows = (job.saved[key] for key in ("values", "base", "data"))
        names = [f"x{column}" for column in range(rows.shape[1])]
        result = Explanation(values, base, rows, feature_names=names)
        if job.kind == "waterfall":
            plots.waterfall(result[0], max_display=STEPS, show=False)
        elif job.kind == "dependence":
            plots.scatter(result[:, 1], color=result[:, 2], hist=False, show=False)
        elif job.kind == "heatmap":  # in our order: its default clusters the rows, which is slow
            plots.heatmap(result, result.values.sum(1).argsort(), max_display=LINES, show=False)
        else:
            getattr(plots, job.kind)(result, max_display=LINES, show=False)
        render(pyplot.gcf())

    return draw


@peer("no archive", "apportion")
def unrecorded(job):
    return lambda _: job.explain().values
