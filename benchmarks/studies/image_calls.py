"""Model calls to equal error on one image game, beside shap's image explainer and captum.

python -m benchmarks.studies.image_calls

The game: ResNet-50's log-probability of its top class for a photograph, with the cells of a grid
as players and a blurred copy behind the absent ones. Every coalition is evaluated once, for the
true Shapley values. On that table, each method's budget grows until its error over several seeds
reaches the target. Needs shap, captum and scikit-image.

shap's image explainer gives Owen values of its own hierarchy of cells, so its error has a floor.
Its KernelExplainer, which does converge to Shapley values, is therefore measured too.
"""

import argparse
from functools import cache
from math import comb

import numpy as np
import shap
import torch
import transformers
from captum.attr import KernelShap, ShapleyValueSampling
from PIL import Image
from skimage import data

import apportion as ap
from apportion.prompts import Blur, Grid

MODEL = "microsoft/resnet-50"
BATCH = 8
BUDGETS = [round(13 * 2 ** (step / 2)) * 2 for step in range(19)]


class Game:
    def __init__(self, photograph, side, rows, columns):
        self.pixels = np.array(Image.fromarray(getattr(data, photograph)()).resize((side, side)))
        self.shape, self.n = (rows, columns), rows * columns
        self.local = ap.LocalModel(MODEL, device="cpu", image_options={"do_resize": False})
        processor = transformers.AutoImageProcessor.from_pretrained(MODEL)
        pair = [self.pixels, Blur().make(self.pixels)]
        self.image, self.blurred = processor(
            pair, do_resize=False, return_tensors="pt"
        ).pixel_values
        places = torch.arange(side)
        self.cells = (places * rows // side)[:, None] * columns + places * columns // side
        self.target = self.local.model(self.image[None]).logits.argmax()

    def pay(self, coalitions):
        payoffs = []
        for batch in torch.as_tensor(np.asarray(coalitions, dtype=bool)).split(BATCH):
            images = torch.where(batch[:, None, self.cells], self.image, self.blurred)
            images = images.contiguous(memory_format=torch.channels_last)
            payoffs.append(self.local.model(images).logits.log_softmax(-1)[:, self.target])
        return torch.cat(payoffs).double().numpy()

    def explain(self, budget):
        return ap.explain_prompt(self.local, self.pixels, players=Grid(*self.shape), budget=budget)


def ours(pay, shape, budget, seed):
    return ap.solve(pay, shape[0] * shape[1], budget=budget, seed=seed).values


def shap_image(pay, shape, budget, seed):
    """The image masker and partition explainer, on a picture with one pixel for each cell."""
    masker = shap.maskers.Image(np.zeros((*shape, 1)))
    explainer = shap.PartitionExplainer(lambda flags: pay(flags.reshape(len(flags), -1)), masker)
    options = {"max_evals": budget, "batch_size": BATCH, "silent": True}
    return explainer(np.ones((1, *shape, 1)), **options).values.ravel()


def shap_kernel(pay, shape, budget, seed):
    np.random.seed(seed)  # shap draws from the global generator
    n = shape[0] * shape[1]
    explainer = shap.KernelExplainer(pay, np.zeros((1, n)))
    return explainer.shap_values(np.ones(n), nsamples=budget - 2, l1_reg=False, silent=True)


def captum_method(kind, samples):
    def run(pay, shape, budget, seed):
        torch.manual_seed(seed)
        n = shape[0] * shape[1]
        method = kind(lambda flags: torch.from_numpy(pay(flags.numpy())).float())
        options = {"n_samples": samples(budget, n), "perturbations_per_eval": BATCH}
        return method.attribute(torch.ones(1, n), baselines=0.0, **options)[0].numpy()

    return run


METHODS = {
    "apportion": ours,
    "shap image explainer": shap_image,
    "shap KernelExplainer": shap_kernel,
    "captum sampling": captum_method(ShapleyValueSampling, lambda budget, n: budget // n),
    "captum KernelShap": captum_method(KernelShap, lambda budget, n: budget),
}


def shapley_values(table, coalitions):
    n = coalitions.shape[1]
    values = []
    for player in range(n):
        without = np.flatnonzero(~coalitions[:, player])
        weights = [1 / (n * comb(n - 1, size)) for size in coalitions[without].sum(1)]
        values.append((table[without + (1 << player)] - table[without]) @ weights)
    return np.array(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photograph", default="chelsea", help="a name in skimage.data")
    parser.add_argument("--side", type=int, default=128, help="of the image, in pixels")
    parser.add_argument("--grid", type=int, nargs=2, default=(3, 4), metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--errors", type=float, nargs="+", default=(0.1, 0.05))
    parser.add_argument("--seeds", type=int, default=6)
    options = parser.parse_args()
    torch.set_grad_enabled(False)

    game = Game(options.photograph, options.side, *options.grid)
    bits = 1 << np.arange(game.n)
    coalitions = (np.arange(1 << game.n)[:, None] & bits) > 0
    table = game.pay(coalitions)
    truth = shapley_values(table, coalitions)

    def look_up(flags):
        return table[np.asarray(flags, dtype=bool) @ bits]

    # The table must be the game that `explain_prompt` plays.
    records = game.explain(BUDGETS[0]).records
    paid = look_up([record["coalition"] for record in records])
    np.testing.assert_allclose([record["payoff"] for record in records], paid, atol=1e-3)

    @cache
    def error(name, budget):
        runs = [METHODS[name](look_up, game.shape, budget, seed) for seed in range(options.seeds)]
        return np.sqrt(np.square(runs - truth).sum(1).mean()) / np.linalg.norm(truth)

    print(f"{game.n} cells, {options.side} pixels a side")
    for target in options.errors:
        print(f"\nTo a relative error of {target:.0%}\n{'':22}{'budget':>8}{'error':>8}")
        for name in METHODS:
            budget = next((b for b in BUDGETS if error(name, b) <= target), None)
            if budget is None:
                print(f"{name:22}not reached: {error(name, BUDGETS[-1]):.1%} at {BUDGETS[-1]:,}")
            else:
                print(f"{name:22}{budget:8,}{error(name, budget):8.1%}")


if __name__ == "__main__":
    main()
