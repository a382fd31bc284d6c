"""What every value function supplies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from numpy.typing import ArrayLike

from apportion.game import Label
from apportion.prompts.backend import Answer, Record, Request, Task


@dataclass(frozen=True)
class Value(ABC):
    """Turns the record of a coalition into its payoff, whatever other coalitions there are."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def request(self) -> Request: ...

    @property
    @abstractmethod
    def fields(self) -> tuple[str, ...]:
        """The fields of a record that `payoffs` reads."""

    @abstractmethod
    def payoffs(self, records: Sequence[Record], task: Task) -> ArrayLike:
        """(k,) or (k, outputs)"""

    @property
    def reads_response(self) -> bool:
        return True

    def outputs(self, answer: Answer) -> Sequence[Label]:
        return ()

    def parameters(self) -> dict[str, Any]:
        """The options that are set, for the manifest. With the name, they rebuild the value."""
        return {option: setting for option, setting in asdict(self).items() if setting}
