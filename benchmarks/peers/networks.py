"""shap's and captum's explainers of networks. Each gives a job's values (rows, players).

A gradient method gives a value to each cell, and those of a player are summed.
"""

from copy import deepcopy

import numpy as np
import torch

from benchmarks.jobs.networks import LEAST_ORDERINGS


def shap_deep(job):
    from shap import DeepExplainer

    # A failure would leave its hooks on the network.
    explainer = DeepExplainer(deepcopy(job.network), job.background)
    return job.by_player(explainer.shap_values(job.rows, check_additivity=False))


def shap_gradient(job):
    from shap import GradientExplainer

    explainer = GradientExplainer(job.network, job.background, batch_size=job.batch)
    return job.by_player(explainer.shap_values(job.rows, rseed=0))


def shap_permutation(job):
    """Over masks of the players. All background rows share each ordering."""
    from shap import PermutationExplainer

    calls = (2 * job.n + 1) * -(-LEAST_ORDERINGS // len(job.background))

    def explain(row):
        def payoffs(masks):
            present = torch.tensor(masks > 0)
            return np.mean([job.mixed_outputs(row, z, present).numpy() for z in job.background], 0)

        explainer = PermutationExplainer(payoffs, np.zeros((1, job.n)), seed=0)
        options = {"max_evals": calls, "batch_size": calls, "silent": True}
        return explainer(np.ones((1, job.n)), **options).values[0]

    return np.array([explain(row) for row in job.rows])


def over_background(job, method, **options):
    """captum takes one baseline for each input, so a row is repeated beside the background."""
    repeated = (row.expand_as(job.background).clone() for row in job.rows)
    each = (method.attribute(rows, job.background, target=0, **options) for rows in repeated)
    return torch.stack([values.mean(0) for values in each])


def captum_integrated_gradients(job):
    from captum.attr import IntegratedGradients

    batch = max(job.batch, len(job.background))
    cells = over_background(job, IntegratedGradients(job.network), internal_batch_size=batch)
    return job.by_player(cells)


def captum_shapley_sampling(job):
    """It takes no reverses, and all background rows share each ordering."""
    from captum.attr import ShapleyValueSampling

    torch.manual_seed(0)
    draws = len(job.background)
    options = {"n_samples": -(-2 * LEAST_ORDERINGS // draws)}
    options["perturbations_per_eval"] = max(1, job.batch // draws)
    method = ShapleyValueSampling(job.network)
    cells = over_background(job, method, feature_mask=job.players[None], **options)
    # Each cell holds its player's whole value.
    return job.by_player(cells) / job.by_player(torch.ones_like(cells))


PEERS = {
    "shap DeepExplainer": shap_deep,
    "shap GradientExplainer": shap_gradient,
    "shap PermutationExplainer": shap_permutation,
    "captum IntegratedGradients": captum_integrated_gradients,
    "captum ShapleyValueSampling": captum_shapley_sampling,
}
