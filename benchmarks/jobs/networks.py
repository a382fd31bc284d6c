"""Two networks that are too wide to enumerate, with reference values from plain torch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import apportion as ap
from benchmarks.jobs.base import kept

STEPS, CHANNELS, WIDTH = 96, 8, 32
PATCHES_A_SIDE = 14
# Each sampler of orderings takes at least this many, and their reverses, for an explained row.
LEAST_ORDERINGS = 4


class NetworkJob(NamedTuple):
    name: str
    network: nn.Module  # of one output
    rows: torch.Tensor
    background: torch.Tensor
    players: torch.Tensor  # the player of each cell of a row
    batch: int  # the rows in one of a peer's calls
    orderings: int  # for each background row, in each half of the reference
    methods: tuple[dict, ...] = ()  # our options in each run

    @property
    def n(self):
        return int(self.players.max()) + 1

    def to(self, device, batch):
        moved = (part.to(device) for part in self[1:5])
        return NetworkJob(self.name, *moved, batch, self.orderings, self.methods)

    def run(self, **method):
        groups = None if self.n == self.players.numel() else self.players.cpu().numpy()
        options = {"background": self.background, "groups": groups, "progress": False}
        return ap.explain(self.network, self.rows, **options, **method)

    def by_player(self, cells):
        """(rows, players) from values of the rows' shape."""
        cells = torch.as_tensor(cells).detach().cpu().reshape(len(self.rows), -1).numpy()
        return np.array([np.bincount(self.players.cpu().ravel(), row) for row in cells])

    @torch.no_grad()
    def mixed_outputs(self, row, reference, present):
        """`present` is (coalitions, players)."""
        parts = present.to(row.device).split(self.batch)
        mixed = (torch.where(part[:, self.players], row, reference) for part in parts)
        return torch.cat([self.network(rows)[:, 0] for rows in mixed]).cpu().double()

    def reference(self):
        """Two independent estimates (2, rows, players), each from orderings and their reverses."""

        def write(path):
            generator = torch.Generator().manual_seed(0)
            np.save(path, [[self._by_orderings(x, generator) for x in self.rows] for _ in range(2)])

        return np.load(kept(f"{self.name}-{len(self.rows)}-{self.orderings}.npy", write))

    def _by_orderings(self, row, generator):
        marginals, sizes = [], torch.arange(self.n + 1)[:, None]
        for reference in [*self.background] * self.orderings:
            ranks = torch.randperm(self.n, generator=generator)
            for own in (ranks, self.n - 1 - ranks):
                marginals.append(self.mixed_outputs(row, reference, own < sizes).diff()[own])
        return torch.stack(marginals).mean(0).numpy()


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        self.embedding, self.encoder = nn.Linear(CHANNELS, WIDTH), nn.TransformerEncoder(layer, 2)
        self.positions, self.head = nn.Parameter(torch.randn(STEPS, WIDTH) / 2), nn.Linear(WIDTH, 1)

    def forward(self, windows):
        return self.head(self.encoder(self.embedding(windows) + self.positions)[:, -1])


def windows(count, seed):
    """Channels with a daily cycle and memory, and an outcome that mixes recent and older steps."""
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(count, STEPS, CHANNELS)) / 2
    for step in range(1, STEPS):
        series[:, step] += 0.8 * series[:, step - 1]
    hours = np.arange(STEPS)[:, None] + rng.integers(24, size=(count, 1, 1))
    series += np.sin(2 * np.pi * hours / 24 + np.arange(CHANNELS)) / 2
    outcome = series[:, -1, 0] * series[:, -1, 1] + series[:, -24:, 2].mean(1) * 2
    outcome += series[:, :, 3].max(1) + np.tanh(series[:, -6:, 4].sum(1))
    return torch.tensor(series).float(), torch.tensor(outcome - outcome.mean()).float()[:, None]


def transformer():
    """An encoder of two layers on 96 steps by 8 channels, with a player for each cell."""
    torch.manual_seed(0)
    network = Forecaster()

    def train(path):
        optimizer = torch.optim.Adam(network.parameters(), 3e-3)
        for inputs, outcomes in zip(*(part.split(32) for part in windows(9600, 0)), strict=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(network(inputs), outcomes).backward()
            optimizer.step()
        torch.save(network.state_dict(), path)

    network.load_state_dict(torch.load(kept("forecaster.pt", train)))
    rows, background = windows(34, 1)[0].split([2, 32])
    players = torch.arange(STEPS * CHANNELS).reshape(STEPS, CHANNELS)
    methods = {"tolerance": 0.3}, {"tolerance": 0.1}, {"estimator": "per-draw", "tolerance": 0.3}
    return NetworkJob("transformer", network.eval(), rows, background, players, 64, 2, methods)


class OneClass(nn.Module):
    def __init__(self, classifier, label):
        super().__init__()
        self.classifier, self.label = classifier, label

    def forward(self, images):
        return self.classifier(images)[:, [self.label]]


def resnet(pixels):
    """timm's ResNet-18 on scikit-learn's flower: the top class's logit, against a grey image."""
    import timm
    from sklearn.datasets import load_sample_image

    classifier = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(classifier) | {"input_size": (3, pixels, pixels)}
    photo = torch.tensor(load_sample_image("flower.jpg")).permute(2, 0, 1) / 255
    image = timm.data.create_transform(**config)(photo)[None]
    network = OneClass(classifier, int(classifier(image).argmax())).eval()
    side = torch.arange(pixels) * PATCHES_A_SIDE // pixels
    players = (PATCHES_A_SIDE * side[:, None] + side).repeat(3, 1, 1)
    budget = {"budget": LEAST_ORDERINGS * 2 * PATCHES_A_SIDE**2}
    methods = budget, {"estimator": "guided"} | budget
    return NetworkJob(f"resnet-{pixels}", network, image, 0 * image, players, 16, 10, methods)
