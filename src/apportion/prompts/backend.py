"""What a prompt game asks of a model. A backend offers the subset that its `abilities` name.

Its observer takes a batch of variants and yields records in any order and grouping, as soon as it
has them. A record is a dict of JSON data; it is archived, and every payoff is computed from it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from apportion.errors import InputError, argument
from apportion.prompts.conversation import Conversation, Place, Span, Variant
from apportion.prompts.messages import Message
from apportion.prompts.sampling import Sampling
from apportion.prompts.tools import reply_text

# How many evaluations are repeated to measure noise, unless a user says otherwise.
REPEATS = 16
# Rounding above this, as in half precision, shows in the values and often flips a greedy token.
COARSE_ROUNDING = 1e-3

Record: TypeAlias = dict[str, Any]
# Pairs of a variant's position in the batch and its record.
Observations: TypeAlias = Iterator[list[tuple[int, Record]]]
Observer: TypeAlias = Callable[[Sequence[Variant]], Observations]


@runtime_checkable
class Prefetcher(Protocol):
    """An observer that works on more variants while its caller handles the last ones."""

    def observe(
        self, variants: dict[str, Variant], following: dict[str, Variant]
    ) -> Iterator[dict[str, Record]]:
        """The records of these named variants. Once all have begun, it begins the following."""

    def stop(self) -> Iterator[tuple[str, Record]]:
        """Begin nothing more, and give the records that were not handed over, by name."""


class Answer(NamedTuple):
    """The response that is explained. A classifier's is a label: one token of its classes."""

    text: str = ""
    tokens: Sequence[int] = ()
    offsets: Sequence[Sequence[int]] = ()  # (start, end) of each token in the text
    outputs: Sequence[str | int] = ()  # the names of the numbers in a record's "output"
    cut: bool = False  # the limit on new tokens ended it
    date: str | None = None  # the moment, in ISO form, that a chat template is told is now
    place: Sequence[int] = ()  # the `Span` of the prompt that is an extracted answer or an entity


class Request(NamedTuple):
    """What to record of each variant, and under which fields."""

    ability: str  # one of those that `Backend` lists
    foil: str | None = None  # also score this response, under "foil:" + foil
    divergence: str | None = None  # also record "kl" or "js" from the full prompt's distributions

    def record(
        self, scores: Sequence[list[float]], divergences: list[float] | None = None
    ) -> Record:
        """The record of the token log-probabilities of the response, and then of the foil."""
        fields = ["logprobs", foil_field(self.foil)] if self.foil else ["logprobs"]
        record: Record = dict(zip(fields, scores, strict=True))
        return record | ({self.divergence: divergences} if self.divergence else {})


class Task(NamedTuple):
    """What stays the same for every coalition."""

    conversation: Conversation
    answer: Answer
    max_new_tokens: int


class Identity(NamedTuple):
    """What a manifest says about a model."""

    name: str
    fingerprint: str | None
    details: dict[str, Any]
    revision: str | None = None
    notes: tuple[str, ...] = ()


class Backend(ABC):
    """The abilities, and the fields that each one records:

    score      "logprobs": of each token of the answer
    generate   "text": the model's own answer
    confidence "text_logprobs": of each token of that answer
    classify   "log-odds": of each class
    logits     "output": the raw score of each class
    similarity "output": that of a pair's embeddings
    output     "output": the model's raw numbers
    attention  nothing: the backend honours `Variant.hidden`
    """

    # Whether one prompt may get other answers, beyond rounding. A run tests what is "unknown".
    determinism: Literal["deterministic", "unknown", "noisy"] = "deterministic"
    abilities: frozenset[str]
    default_value = "logprob"
    reads_pairs = False  # whether a prompt may be {"text": ..., "text_pair": ...}
    truncates = False  # whether the user's own object was told to cut long prompts
    # The fields of a chat request that reach the model beside its messages; None for all.
    request_fields: tuple[str, ...] | None = ()
    sampling: Sampling | None = None  # handed back in each `Variant`, with a seed of its own

    @abstractmethod
    def identity(self, conversation: Conversation, request: Request) -> Identity: ...

    @abstractmethod
    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        """`response` prepared for scoring or, if it is None, the model's own in `limit` tokens."""

    @abstractmethod
    def observer(self, request: Request, task: Task) -> Observer | Prefetcher:
        """Serves one game, and may keep what it computed from one batch to the next."""

    def for_prompt(self, conversation: Conversation) -> "Backend":
        """The same model, for another prompt of the same form."""
        return self

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        """Refuse what `answer` would, as far as that shows without calling the model."""
        return

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        """What the model would keep of each message, if it cut the prompt to its window."""
        raise InputError(
            f"{argument('truncate', python='truncate')} needs a local model of text, whose window "
            "is known. Drop it."
        )

    def is_additive(self, value: str) -> bool:
        """Whether the value of this name is a constant plus a weight for each word of the text."""
        return False

    def why_unsupported(self, request: Request) -> str | None:
        """None if the model can serve `request`; else the reason, where there is one to give."""
        return None if request.ability in self.abilities else ""

    def reply_text(self, conversation: Conversation, reply: Message, request: Request) -> str:
        """An assistant's tool calls, as they are scored or as this model's answers are recorded."""
        return reply_text(reply)

    def scorable(self, answer: Answer) -> Answer:
        """`answer` with its tokens, for a backend that looks them up only when they are scored."""
        return answer

    def repeats(self) -> int:
        """How many evaluations to repeat, for a model that may answer differently each time."""
        return 0

    def announce(self, request: Request, task: Task, evaluations: int) -> None:
        """Is told the most evaluations that a run will ask for, before the first of them."""
        return

    def exclusive(self) -> AbstractContextManager[None]:
        """Held for a whole call, by a model that serves one thread at a time."""
        return nullcontext()

    def counting_usage(self) -> AbstractContextManager[Counter[str]]:
        """Counts the calls and tokens that the code inside uses, and no other thread's."""
        return nullcontext(Counter())

    def run_notes(self, records: Sequence[Record], spent: Counter[str]) -> tuple[str, ...]:
        """Notes on a finished game, given its records and what all of its runs have used."""
        return ()

    def rounding(self) -> float:
        """How far a payoff may move, for its size, when it is computed in another batch."""
        return 0.0

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        """Which of the players never reach the model."""
        return []

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        raise InputError(
            f'{argument("players", "tokens")} needs a model with a tokenizer. Use "words".'
        )

    def mask_token(self) -> str:
        raise InputError(
            f"{argument('absence', 'mask')} needs a tokenizer with a mask token. Use "
            "\"placeholder\", or name the token, as in apportion.prompts.Placeholder('<unk>')."
        )


def foil_field(foil: str) -> str:
    return f"foil:{foil}"
