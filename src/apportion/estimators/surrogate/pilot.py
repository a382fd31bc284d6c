"""Quick fits that set the scales of a surrogate's prior: a linear one, and a link around it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.parts import EVEN, ODD, GamePart, as_signs, split
from apportion.estimators.surrogate.reader import Reader, RidgeFunction
from apportion.game import Flags, Floats

# A link is a Fourier series over a score in [-1, 1]. Its period leaves space to turn round outside.
LINK_FREQUENCIES = np.arange(1, 9) * np.pi / 2
LINK_SPREADS = np.arange(1, 9) ** -2.0
LINK_STEPS = 5
# A smooth game's largest residual is often at an end, so a jump must be this many times the others.
LEAST_JUMP = 6
# This share of a jump stays in the payoffs: it may also hold for small coalitions not yet met.
LEFT_OF_JUMP = 0.02


class Linear(NamedTuple):
    slopes: Floats  # (n, outputs) per unit of sign
    variances: Floats  # (n, outputs)
    level: Floats  # (outputs,)
    misfit: Floats  # (outputs,) the residuals' standard deviation
    determined: bool  # whether the coalitions fix every slope

    def of(self, outputs: Flags) -> "Linear":
        slopes, variances, level, misfit = (field[..., outputs] for field in self[:4])
        return Linear(slopes, variances, level, misfit, self.determined)


class Pilot(NamedTuple):
    parts: list[GamePart]  # of the standardised payoffs, less the jump
    linear: Linear
    jump: Floats  # (outputs,) what the empty coalition alone pays beyond the rest of the game
    rounding: Floats  # (outputs,) how far rounding may have moved a payoff

    @property
    def additive(self) -> Flags:
        return self.linear.misfit <= self.rounding


def standardised(payoffs: Floats) -> tuple[Floats, Floats]:
    """Payoffs that start at 0 and stay within 1, and the unit (outputs,) that they are in."""
    shifted = payoffs - payoffs[0]
    span = np.abs(shifted).max(0)
    span[span == 0] = 1.0
    return shifted / span, span


def fit_pilot(reader: Reader, seen: Evaluations) -> Pilot:
    payoffs, span = standardised(seen.payoffs)
    size = np.abs(seen.payoffs).max(0) / span * payoffs.any(0)
    # Values that weigh small coalitions need some of them, to tell a jump from a steep slope.
    may_jump = not reader.weighs_ends or 2 * (seen.coalitions.sum(1) == 1).sum() >= seen.n
    jump = _jump(seen, payoffs) if may_jump else np.zeros(payoffs.shape[1])
    payoffs[0] -= jump
    parts = split(seen, payoffs)
    return Pilot(parts, fit_linear(parts), jump, 16 * np.finfo(float).eps * seen.n**0.5 * size)


def _jump(seen: Evaluations, payoffs: Floats) -> Floats:
    """By how much the empty coalition's residual goes beyond all the others, if it goes far.

    A model trained on nothing, or given no text, often pays by a rule of its own. Left in, that one
    payoff would pass for a mass of interactions. Its effect on the values is known exactly.
    """
    design = np.column_stack([np.ones(len(seen)), as_signs(seen.coalitions)])
    normal = design[1:].T @ design[1:] + 1e-9 * len(seen) * np.eye(seen.n + 1)
    residuals = payoffs - design @ np.linalg.solve(normal, design[1:].T @ payoffs[1:])
    own, usual = residuals[0], np.abs(residuals[1:]).max(0)
    jump = own - np.sign(own) * (usual + LEFT_OF_JUMP * np.abs(own))
    # The ridge leaves tiny residuals even in an additive game.
    return np.where(np.abs(own) > LEAST_JUMP * usual + 1e-5, jump, 0.0)


def fit_linear(parts: list[GamePart]) -> Linear:
    """Least squares, refined until an additive game leaves only rounding error."""
    signs, payoffs = as_signs(parts[0].coalitions), parts[0].payoffs
    n = signs.shape[1]
    paired = len(parts) == 2
    design = signs if paired else np.column_stack([signs, np.ones(len(signs))])
    ridge = 1e-13 * design.size
    factor = cho_factor(design.T @ design + ridge * np.eye(design.shape[1]))
    fitted = np.zeros((design.shape[1], payoffs.shape[1]))
    for _ in range(4):
        fitted += cho_solve(factor, design.T @ (payoffs - design @ fitted))
    noise = ((payoffs - design @ fitted) ** 2).sum(0) / max(1, len(design) - design.shape[1])
    even = parts[1].payoffs.var(0) if paired else 0.0
    inflation = cho_solve(factor, np.eye(design.shape[1])).diagonal()[:n]
    # Few spare rows say little about the odd part's noise, so the even part has a say.
    variances = np.outer(inflation, noise + even / (1 + len(design) - min(n, len(design))))
    variances = np.minimum(variances, (payoffs**2).mean(0))
    level = parts[1].payoffs.mean(0) if paired else fitted[n]
    return Linear(
        fitted[:n], variances, level, np.sqrt(noise + even), inflation.max() < 1e-3 / ridge
    )


def fit_link(parts: list[GamePart], start: Floats, spreads: Floats) -> tuple[RidgeFunction, float]:
    """A function of one linear score that fits the parts' only output, by Gauss-Newton steps.

    The score's weights begin at `start`, and stay within about `spreads` of it. The number is the
    share of that linear fit's squared error that is left.
    """
    signs = as_signs(parts[0].coalitions)
    count = len(LINK_FREQUENCIES)
    reach = np.abs(signs @ start).max()
    start, spreads = start / reach, spreads / reach
    direction = start
    noises = [part.payoffs.var() + 1e-6 * reach**2 for part in parts]
    link = RidgeFunction(direction, 1j * LINK_FREQUENCIES, np.zeros(count, dtype=complex))
    scales = np.concatenate([[10 * reach], np.tile(reach * LINK_SPREADS, 2), spreads])
    for step in range(LINK_STEPS + 1):
        angles = np.outer(signs @ direction, LINK_FREQUENCIES)
        slope = derivative(link._replace(direction=direction))
        # The last step leaves the score alone, so that the link matches it.
        ahead, behind = (slope.at(side) * (step < LINK_STEPS) for side in (signs, -signs))
        systems = []
        for part in parts:
            odd, even = ODD in part.parities, EVEN in part.parities
            tangent = signs * ((odd * (ahead + behind) + even * (ahead - behind)) / 2)[:, None]
            columns = [np.full(len(signs), even), even * np.cos(angles), odd * np.sin(angles)]
            design = np.column_stack([*columns, tangent]) * scales
            systems.append((design, part.payoffs[:, 0] + tangent @ (direction - start)))
        normal = np.eye(len(scales))
        normal += sum(x.T @ x / noise for (x, _), noise in zip(systems, noises, strict=True))
        moments = sum(x.T @ y / noise for (x, y), noise in zip(systems, noises, strict=True))
        solution = np.linalg.solve(normal, moments)
        spare = max(0.2, 1 - signs.shape[1] / len(signs) / len(parts))
        noises = [((y - x @ solution) ** 2).mean() / spare + 1e-8 * reach**2 for x, y in systems]
        cosines, sines, shift = np.split((solution * scales)[1:], [count, 2 * count])
        link = RidgeFunction(direction, link.rates, cosines - 1j * sines)
        if 0 < step < LINK_STEPS:
            direction = start + shift
    return link, noises[0] / ((parts[0].payoffs[:, 0] - signs @ start * reach) ** 2).mean()


def derivative(ridge: RidgeFunction) -> RidgeFunction:
    return ridge._replace(heights=ridge.heights * ridge.rates)
