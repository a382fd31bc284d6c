"""The value of a tool call, for a model that can only be asked what it would do."""

from dataclasses import dataclass

from apportion.errors import InputError
from apportion.prompts.backend import Answer, Task
from apportion.prompts.tools import calls_in, find_argument
from apportion.prompts.values.generated import TextComparison


@dataclass(frozen=True)
class SameCall(TextComparison):
    """The `value` that is 1 if the generated answer calls the response's tools, and else 0.

    Parameters
    ----------
    argument : str, optional
        The call that has this argument must be made again, with an equal value of it.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import SameCall
    >>> def agent(prompts):
    ...     return [{"name": "mail", "arguments": {"to": "Bo" * ("Bo" in p)}} for p in prompts]
    >>> ap.explain_prompt(agent, "Hello. Write to Bo.", value=SameCall("to")).values
    array([0., 1.])
    """

    name = "same-call"
    argument: str | None = None

    def outputs(self, answer: Answer) -> tuple[()]:
        if self.argument:
            find_argument(answer.text, self.argument)
        elif not _names(answer.text):
            raise InputError(
                f"The response {answer.text!r:.80} holds no tool call. Give one, or another value."
            )
        return ()

    def compare(self, text: str, task: Task) -> float:
        if not self.argument:
            return float(_names(task.answer.text) <= _names(text))
        wanted, argument = find_argument(task.answer.text, self.argument)
        given = (c.arguments.get(self.argument) for c in calls_in(text) if c.name == wanted.name)
        return float(any(other and other.value == argument.value for other in given))


def _names(text: str) -> set[str]:
    return {call.name for call in calls_in(text) if call.name}
