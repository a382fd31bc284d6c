"""A peer's user's script: imports the peer, reads the job's files, explains, writes the values."""

import sys
from importlib import import_module

import pandas as pd

from benchmarks.cases import CASES
from benchmarks.jobs.base import scratch


def main(name, amount, position, is_whole):
    job, peer = CASES[name].job(int(amount)), CASES[name].peers[int(position)]
    import_module(peer.module)
    job.read()
    if int(is_whole) and (values := peer.prepare(job)(job.count)) is not None:
        frame = pd.DataFrame(values.reshape(len(values), -1)).rename(columns=str)
        write = frame.to_csv if job.suffix == ".csv" else frame.to_parquet
        write(scratch(job.suffix))


if __name__ == "__main__":
    main(*sys.argv[1:])
