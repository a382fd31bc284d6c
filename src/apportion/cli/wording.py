"""The library's remedies name Python's arguments. Here they are reworded to name options."""

import re

_OPTIONS = (
    "absence|archive|background|budget|estimand|estimator|max_new_tokens|players|scale|seed|"
    "target|threads|tolerance|url|value"
)
_PHRASES = {
    "archive=path": "--archive FILE",
    "work from ap.load(path)": "pass that file to `apportion reanalyze`",
    "call ap.explain again": "run `apportion explain` again",
    ", or use ap.compare": "",
    "ap.Local(k)": '--absence "local(k=20)"',
    "ap.Causal(order)": "--absence causal --order a,b",
    "ap.Share(fraction)": "a share such as 25%",
    "ap.LocalModel": "a local model",
    " needs y,": " needs --y,",
    " and y.": " and --y.",
    "y is used only": "--y is used only",
    "leave y out": "leave --y out",
    "y and scale=": "--y and scale=",
    "pass a ThreadPoolExecutor": "drop --scheduler",
    "a run with an archive resumes": "a run with --archive or a streamed --out resumes",
}
# What follows a quotation mark is the user's own text.
_KEYWORD = re.compile(rf"""(?<![\w'"(-])({_OPTIONS})=(?:["']([\w-]+)["']|([\w.-]*\w))?""")
_CONDITIONAL = re.compile(r"""(?:absence=)?ap\.Conditional\(["']?(\w+)["']?\)""")
_ESTIMAND = re.compile(r"ap\.(BetaShapley|AsymmetricShapley|Owen)(\([^)]*\))")


def in_options(message: str) -> str:
    for python, option in _PHRASES.items():
        message = message.replace(python, option)
    if message.startswith("The background lacks the columns"):
        message = message.removesuffix(".") + ", or drop each with --ignore."
    message = _CONDITIONAL.sub(r"--absence conditional --sampler \1", message)
    message = _ESTIMAND.sub(lambda found: f'--estimand "{_dashed(found[1])}{found[2]}"', message)
    return _KEYWORD.sub(
        lambda found: f"--{found[1].replace('_', '-')} {found[2] or found[3] or ''}".rstrip(),
        message,
    )


def _dashed(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "-", name).lower()
