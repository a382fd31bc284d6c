"""All the measurements of one case at one size, as a record that JSON can hold."""

import time

import numpy as np

from benchmarks.timing import cells
from benchmarks.timing.case import Basis
from benchmarks.timing.worker import CellError, Worker

CELL_SECONDS, LONG_CELL_SECONDS, FITTING_SECONDS = 60, 900, 900
# A slower peer's script only starts and reads, and the peer's time in Python is added to that.
WHOLE_SCRIPT_SECONDS = 0.5


class Runner:
    def __init__(self, with_commands, with_peers, counts_cpu):
        self.with_commands, self.with_peers = with_commands, with_peers
        self.clock = cells.cpu_time if counts_cpu else time.perf_counter
        self.ours, self.theirs = Worker(), Worker()
        self.imports = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ours.stop()
        self.theirs.stop()

    def measure(self, case, size, stored):
        """What is not measured now is kept from `stored`, if that is of the same job."""
        amount = case.amount(size)
        identity = {"amount": amount, "clock": self.clock.__name__}
        record = dict(stored if identity.items() <= stored.items() else identity)
        try:
            truth = self.ours.call(FITTING_SECONDS, cells.prepare, case.name, amount)
        except CellError as error:
            return identity | {"ours": {"failure": str(error)}}

        def cell(worker, function, *arguments):
            return self.cell(case, worker, function, case.name, amount, *arguments)

        if self.with_peers:
            peers = {p.name: cell(self.theirs, cells.theirs, i) for i, p in enumerate(case.peers)}
            answers = {name: peer.pop("values", None) for name, peer in peers.items()}
            for name, peer in peers.items():
                peer["error"] = distance(answers[name], truth)
            record |= {"peers": peers, "best": best_peer(peers, case.basis)}
        best = record.get("peers", {}).get(record.get("best"))
        method = {"tolerance": best["error"]} if best and case.basis is Basis.ERROR else {}
        record["ours"] = cell(self.ours, cells.ours, method)
        values = record["ours"].pop("values", None)
        record["ours"]["error"] = distance(values, truth)
        if self.with_peers and case.basis is Basis.EXACT:
            for name, peer in peers.items():
                peer["gap"] = distance(answers[name], values)
        if self.with_commands:
            record["command"] = cell(self.ours, cells.command, method)
            if self.with_peers and best and record["command"]:
                record["script"] = self.script(case, amount, record)
        return record

    def cell(self, case, worker, function, *arguments):
        if case.weighs_memory:
            worker.stop()
        try:
            seconds = LONG_CELL_SECONDS if case.is_long else CELL_SECONDS
            return worker.call(seconds, function, *arguments, self.clock)
        except CellError as error:
            return {"failure": str(error)}

    def script(self, case, amount, record):
        """Runs the peer that is quickest once its import counts too."""
        times = {name: peer.get("seconds") for name, peer in record["peers"].items()}
        rivals = [peer for peer in case.peers if times[peer.name]]
        if case.basis is Basis.ERROR:
            rivals = [peer for peer in rivals if peer.name == record["best"]]
        peer = rivals[0]
        if len(rivals) > 1:
            peer = min(rivals, key=lambda p: times[p.name] + self.import_time(case, p.module))
        is_whole = times[peer.name] < WHOLE_SCRIPT_SECONDS
        position = case.peers.index(peer)
        cell = self.cell(case, self.theirs, cells.script, case.name, amount, position, is_whole)
        if "seconds" in cell and not is_whole:
            cell = {"seconds": cell["seconds"] + times[peer.name], "is_sum": True}
        return cell | {"peer": peer.name}

    def import_time(self, case, module):
        if module not in self.imports:
            self.imports[module] = self.cell(case, self.theirs, cells.importing, module)
        return self.imports[module].get("seconds", np.inf)


def best_peer(peers, basis):
    """The fastest. At equal error, a sampler's squared error falls in step with its time."""

    def cost(name):
        return peers[name]["seconds"] * (peers[name]["error"] ** 2 if basis is Basis.ERROR else 1)

    return min((name for name in peers if "seconds" in peers[name]), key=cost, default=None)


def distance(values, reference):
    """norm(values - reference) / norm(reference), over the rows that both have."""
    if values is None or reference is None:
        return None
    rows = min(len(values), len(reference))
    if values.shape[1:] != reference.shape[1:]:
        return np.inf
    return float(
        np.linalg.norm(values[:rows] - reference[:rows]) / np.linalg.norm(reference[:rows])
    )
