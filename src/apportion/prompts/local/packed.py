"""Scoring many sequences as one prefix tree, so that a shared beginning is computed once.

Sorted sequences list the tree's nodes depth first: each adds what it does not share with the one
before. That list goes through the model in packs, with true positions and a mask that shows each
node its ancestors. Between packs the cache keeps just the path to the latest node, which holds
every ancestor that later nodes can have. So no node is computed twice, a pack may end anywhere, and
memory grows with the length of one prompt, not with the number of coalitions.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.cache_utils import Cache, DynamicLayer

from apportion.game import Ints
from apportion.prompts.local.batching import BatchSizer
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.network import cache_argument, device_of, logits_at, rounding
from apportion.prompts.local.padded import Job, OnLogits, PaddedScorer, distributions
from apportion.prompts.local.views import private_view


class PrefixNodes(NamedTuple):
    keys: Ints  # position << 32 | token
    depths: Ints  # the number of ancestors: the position, less the masked tokens before it
    jobs: Ints
    steps: Ints  # which token of the job's response the node predicts; negative if none


class PackedScorer:
    def __init__(self, model: Any) -> None:
        self._model = private_view(model)
        # Attention inside a pack is computed for every pair, so a larger one only wastes work.
        self.sizer = BatchSizer(model, on_cpu=256, on_gpu=2048)
        self._last_mlp = _restrict_last_mlp(self._model)
        self._cache = Cache(layer_class_to_replicate=_PathLayer)
        self._path = np.empty(0, dtype=np.intp)  # the keys of the nodes in the cache

    def run(self, jobs: Sequence[Job], read: OnLogits) -> Iterator[list[int]]:
        """Hand `read` the logits of every response token. Yields the jobs as they finish."""
        last_steps = np.array([len(job.response) - 1 for job in jobs])
        for pack in self._passes(tree_nodes(jobs, self._path), read):
            if finished := pack.jobs[pack.steps == last_steps[pack.jobs]].tolist():
                yield finished

    def states(self, keys: Ints) -> list[tuple[Any, Any]]:
        """Each layer's keys and values for a sequence of nodes. They last until the next pass."""
        depths = np.arange(shared_length(keys, self._path), len(keys))
        unread = np.full(len(depths), -1)
        list(self._passes(PrefixNodes(keys[depths], depths, unread, unread), lambda *_: None))
        buffers = (layer.buffers for layer in self._cache.layers)
        return [(k[:, :, : len(keys)], v[:, :, : len(keys)]) for k, v in buffers]

    def _passes(self, nodes: PrefixNodes, read: OnLogits) -> Iterator[PrefixNodes]:
        start = 0
        while start < len(nodes.keys):
            pack = PrefixNodes(*(column[start : start + self.sizer.tokens] for column in nodes))
            size, self._path = len(pack.keys), self._path[: pack.depths[0]]  # the pass may fail
            if self.sizer.attempt(partial(self._forward, pack, read), size, size > 1):
                self._keep_path(pack)
                start += size
                yield pack

    def _forward(self, pack: PrefixNodes, read: OnLogits) -> bool:
        model, wanted = self._model, np.flatnonzero(pack.steps >= 0)
        keys, depths = torch.from_numpy(np.stack([pack.keys, pack.depths])).to(device_of(model))
        # Some models cannot compute zero rows.
        rows = torch.from_numpy(wanted if len(wanted) else np.array([0])).to(device_of(model))
        self._last_mlp.rows = rows
        for layer in self._cache.layers:
            layer.length = int(pack.depths[0])
        logits = logits_at(
            model,
            rows,
            input_ids=(keys & 0xFFFFFFFF)[None],
            position_ids=(keys >> 32)[None],
            attention_mask=tree_mask(depths, int(pack.depths[0]), model.dtype)[None, None],
            use_cache=True,
            **cache_argument(model, self._cache),
        )
        if len(wanted):
            read(logits[0], pack.jobs[wanted], pack.steps[wanted])
        return True

    @torch.no_grad()
    def _keep_path(self, pack: PrefixNodes) -> None:
        """Leave only the last node and its ancestors in the cache."""
        least_later = np.minimum.accumulate(pack.depths[::-1])[::-1]
        on_path = np.flatnonzero(pack.depths < np.append(least_later[1:], np.inf))
        shared = int(least_later[0])
        self._path = np.append(self._path[:shared], pack.keys[on_path])
        if len(on_path) < len(pack.keys):
            slots = torch.from_numpy(pack.depths[0] + on_path).to(device_of(self._model))
            for layer in self._cache.layers:
                layer.move(slots, shared)


def node_keys(job: Job) -> Ints:
    """To a causal model, a masked token might as well be missing if the rest stay in place."""
    ids, visible, *_ = job.sequence()
    # The last token of the response predicts nothing.
    return (np.arange(len(ids)) << 32 | ids)[visible][:-1]


def tree_nodes(jobs: Sequence[Job], path: Ints) -> PrefixNodes:
    """The nodes that the jobs need beyond `path`, depth first."""
    sequences = list(map(node_keys, jobs))
    order = sorted(range(len(jobs)), key=lambda i: sequences[i].astype(">i8").tobytes())
    parts = []
    for job in order:
        keys = sequences[job]
        # The nodes that predict a response are its job's own.
        first_read = len(keys) - len(jobs[job].response)
        depths = np.arange(shared_length(keys[:first_read], path), len(keys))
        parts.append((keys[depths], depths, np.full(len(depths), job), depths - first_read))
        path = keys
    return PrefixNodes(*map(np.concatenate, zip(*parts, strict=True)))


def shared_length(first: Ints, second: Ints) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())


def tree_mask(depths: Any, cached: int, dtype: Any) -> Any:
    """The additive mask (pack, cached + pack) under which a node sees itself and its ancestors."""
    slots = torch.arange(cached + len(depths), device=depths.device)
    slot_depths, own = torch.cat([slots[:cached], depths]), slots[cached:, None]
    # Depth first, a node's subtree ends at the next node that is no deeper.
    closes = (depths[:, None] <= slot_depths) & (own > slots)
    ends = torch.where(closes.any(0), cached + closes.byte().argmax(0), len(slots))
    mask = torch.zeros(closes.shape, dtype=dtype, device=depths.device)
    return mask.masked_fill_((own < slots) | (own >= ends), torch.finfo(dtype).min)


def packing_matches(model: Any) -> bool:
    """Whether packs reproduce plain passes, on sequences that branch within and between packs."""
    ids = np.linspace(0, model.config.get_text_config().vocab_size, 12, False, dtype=np.intp)[1:]
    middles = ids[2:4], ids[4:7], ids[7:8]
    jobs = [Job(Tokens.of([*ids[:2], *middle, ids[8]]), ids[9:]) for middle in middles]
    plain = distributions(PaddedScorer(private_view(model)).run, jobs)
    try:
        scorer = PackedScorer(model)
        scorer.sizer.tokens = min(scorer.sizer.tokens, 9)
        gap = (distributions(scorer.run, jobs) - plain).norm()
    # A model that cannot take the mask or the cache may fail in any way.
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return False
    # Measured against the effect of the context, which is all that a wrong mask would change.
    return bool(
        gap
        <= max(1e-3, 8 * rounding(model)) * (plain - plain.roll(len(jobs[0].response), 0)).norm()
    )


class _PathLayer(DynamicLayer):
    """One layer's keys and values, written in place after the first `length` slots."""

    length = 0
    buffers: Sequence[Any] = ()

    def update(self, keys: Any, values: Any, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        start, end = self.length, self.length + keys.shape[-2]
        if not self.buffers or self.buffers[0].shape[-2] < end:
            grown = [s.new_empty(*s.shape[:2], end + 512, s.shape[3]) for s in (keys, values)]
            for new, old in zip(grown, self.buffers, strict=False):
                new[:, :, :start] = old[:, :, :start]
            self.buffers = grown
        for buffer, states in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, start:end] = states
        self.length = end
        return self.buffers[0][:, :, :end], self.buffers[1][:, :, :end]

    def move(self, slots: Any, start: int) -> None:
        for buffer in self.buffers:
            buffer[:, :, start : start + len(slots)] = buffer[:, :, slots.to(buffer.device)]

    def get_seq_length(self) -> int:
        return self.length


class _AtRows(torch.nn.Module):
    """Applies a token-wise module to some rows, and leaves zeros in the others."""

    rows: Any = None

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, states: Any) -> Any:
        rows = self.rows.to(states.device)
        return torch.zeros_like(states).index_copy_(1, rows, self.inner(states[:, rows]))


def _restrict_last_mlp(view: Any) -> _AtRows:
    """Nothing attends to the last layer's output, so only the nodes that are read need its MLP."""
    config = view.config.get_text_config()
    layers = [m for m in view.modules() if hasattr(m, "mlp") or hasattr(m, "input_layernorm")]
    mlp: Any = getattr(layers[-1], "mlp", None) if len(layers) == config.num_hidden_layers else None
    restricted = _AtRows(mlp)
    if type(mlp).__name__.endswith("MLP") and len(signature(type(mlp).forward).parameters) == 2:
        layers[-1].mlp = restricted
    return restricted
