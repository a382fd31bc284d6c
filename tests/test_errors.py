import pickle

from apportion.cli.options import as_option
from apportion.errors import InputError, argument


def test_the_library_and_the_command_each_spell_an_argument_their_way():
    local = argument("absence", "local(k=20)", python="ap.Local(k)")
    error = InputError(
        f"Pass {argument('groups')}, {argument('budget', 'all')}, "
        f"{argument('max_new_tokens', 9)} or {local}."
    )
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert str(each) == 'Pass groups=, budget="all", max_new_tokens=9 or ap.Local(k).'
        assert each.spelled(as_option) == (
            "Pass --group, --budget all, --max-new-tokens 9 or --absence 'local(k=20)'."
        )


def test_a_users_text_is_never_respelled():
    column = f"seed=3 {argument('seed')}"
    message = f"Unknown column {column!r}, or scale=2."
    assert InputError(message).spelled(as_option) == str(InputError(message)) == message
