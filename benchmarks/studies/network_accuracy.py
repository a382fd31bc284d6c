"""The error and the time of apportion, shap and captum on a transformer and on ResNet-18.

python -m benchmarks.studies.network_accuracy transformer
python -m benchmarks.studies.network_accuracy resnet
python -m benchmarks.studies.network_accuracy resnet --device cuda   # skipped without one

The error is norm(values - truth) / norm(truth). The truth is known only as two independent
estimates, and multiplying the gaps to each leaves their noise out of it.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import torch

from benchmarks.jobs import networks
from benchmarks.peers.networks import PEERS

# A GPU takes larger batches, and has time for full-size images and a longer reference.
GPU_BATCH, GPU_ORDERINGS = 256, 20


def error(values, first, second):
    squared = ((values - first) * (values - second)).sum(1) / (first * second).sum(1)
    return np.sqrt(max(squared.mean(), 0))


def coverage(result, first, second):
    """Of 95% intervals, widened by the noise of the reference."""
    spread = np.sqrt(result.stderr**2 + (first - second) ** 2 / 4)
    return np.mean(np.abs(result.values - (first + second) / 2) <= 1.96 * spread)


def timed(clock, work):
    """Every method ends by copying its values to the CPU, so a GPU has finished by then."""
    start = clock()
    return work(), clock() - start


def warm_up(job):
    """Loads the libraries and our kernels, on a network that costs nothing."""
    network = torch.nn.Sequential(torch.nn.Linear(30, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    tiny = "tiny", network, torch.randn(1, 30), torch.randn(2, 30), torch.arange(30), 16, 1
    tiny = networks.NetworkJob(*tiny).to(job.rows.device, 16)
    for explain in PEERS.values():
        explain(tiny)
    for estimator in ("guided", "per-draw"):
        tiny.run(estimator=estimator, tolerance=0.02)
    job.network(job.rows.clone().requires_grad_()).sum().backward()
    job.network.zero_grad()


def lines(job, halves, clock):
    for method in job.methods:
        result, seconds = timed(clock, partial(job.run, **method))
        options = ", ".join(f"{name}={value}" for name, value in method.items())
        name = f"apportion, {options}" + f" ({result.manifest.estimator})" * (len(method) == 1)
        figures = f"{error(result.values, *halves):.2f}", f"{coverage(result, *halves):.0%}"
        yield name, f"{seconds / len(job.rows):.3g}", *figures
    for name, explain in PEERS.items():
        try:
            values, seconds = timed(clock, partial(explain, job))
        except RuntimeError as failure:
            yield name, f"failed: {str(failure).splitlines()[0][:70]}", "", ""
        else:
            yield name, f"{seconds / len(job.rows):.3g}", f"{error(values, *halves):.2f}", ""


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("job", choices=["transformer", "resnet"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--pixels", type=int, help="of an image's side: 112, or 224 on a GPU")
    parser.add_argument("--orderings", type=int, help="more give a finer reference")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    is_gpu = options.device == "cuda"
    if is_gpu and not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    warnings.simplefilter("ignore")
    pixels = options.pixels or (224 if is_gpu else 112)
    job = networks.resnet(pixels) if options.job == "resnet" else networks.transformer()
    if is_gpu:
        job = job.to("cuda", GPU_BATCH)._replace(orderings=GPU_ORDERINGS * job.orderings)
    job = job._replace(orderings=options.orderings or job.orderings)
    halves = job.reference()
    warm_up(job)
    noise = np.sqrt((((halves[0] - halves[1]) ** 2).sum(1) / halves.prod(0).sum(1)).mean() / 2)
    print(f"{job.name} on {options.device}: {job.n} players; each reference is {noise:.2f} off\n")
    print("| Method | Seconds a row | Error | Intervals cover |\n|---|---|---|---|")
    for line in lines(job, halves, time.process_time if options.cpu_time else time.perf_counter):
        print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
