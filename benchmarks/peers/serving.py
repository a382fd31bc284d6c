"""What a service would run in our place."""

from benchmarks.timing.case import peer


@peer("shap", "shap")
def shap_process(job):
    values = "shap.TreeExplainer(model, background).shap_values(rows, check_additivity=False)"
    return lambda count: job.in_new_process("shap", values)


@peer("its own predict", "sklearn")
def predict(job):
    def score(count):
        job.model.predict(job.rows)

    return score
