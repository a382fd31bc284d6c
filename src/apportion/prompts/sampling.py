"""How a local model draws its answers, when it does not take the likeliest token."""

from dataclasses import dataclass
from numbers import Integral, Real

from apportion.errors import InputError


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    # Of one evaluation, so that its answer does not depend on the batch that it is in.
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 < self.temperature < float("inf")):
            raise InputError(
                f"temperature must be above 0, not {self.temperature!r}. For greedy answers, leave "
                "it out, and top_k and top_p too."
            )
        if not (self.top_k is None or (isinstance(self.top_k, Integral) and self.top_k > 0)):
            raise InputError(f"top_k must be a positive integer, not {self.top_k!r}.")
        if not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")

    def settings(self) -> dict[str, object]:
        return {"temperature": self.temperature, "top_k": self.top_k, "top_p": self.top_p}
