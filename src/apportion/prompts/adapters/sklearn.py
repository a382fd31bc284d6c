"""scikit-learn's pipelines, and other estimators, that take a list of texts."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import feature_selection, linear_model, naive_bayes, preprocessing, svm
from sklearn.feature_extraction import text as vectorizers
from sklearn.pipeline import Pipeline

from apportion.errors import InputError, ModelError
from apportion.game import Floats
from apportion.prompts.adapters.base import MethodBackend
from apportion.prompts.backend import Answer, Identity, Record, Request
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation

BATCH = 1024
# A subclass may compute something else, so only these very classes count as linear.
_LINEAR_STEPS = {
    *(feature_selection.SelectKBest, feature_selection.SelectPercentile),
    *(feature_selection.SelectFromModel, feature_selection.VarianceThreshold),
    preprocessing.StandardScaler,
}
_LOGISTIC = {linear_model.LogisticRegression, linear_model.LogisticRegressionCV}
_LINEAR_MODELS = _LOGISTIC | {
    *(linear_model.SGDClassifier, linear_model.Perceptron, svm.LinearSVC),
    *(linear_model.RidgeClassifier, linear_model.RidgeClassifierCV),
    *(linear_model.LinearRegression, linear_model.Ridge, linear_model.RidgeCV),
    *(linear_model.Lasso, linear_model.LassoCV, linear_model.ElasticNet),
    *(linear_model.ElasticNetCV, linear_model.SGDRegressor, svm.LinearSVR),
}
_LOG_LINEAR = {naive_bayes.MultinomialNB, naive_bayes.ComplementNB}


class SklearnText(MethodBackend):
    """A classifier's numbers are its raw scores, and then any probabilities."""

    def __init__(self, model: Any, executor: Executor | None) -> None:
        self._model, self._steps = model, _steps(model)
        is_multilabel = _call(model, "predict", ["a text"]).ndim > 1
        labels, methods = getattr(model, "classes_", None), ["predict"]
        if isinstance(labels, list):
            raise InputError(
                "The model has several sets of classes. Explain a function that gives the "
                "probabilities of one of them."
            )
        if labels is not None:
            self.classes = Classes(list(map(str, labels)), not is_multilabel)
            is_bayes = isinstance(self._steps[-1], naive_bayes._BaseNB)
            raw = "predict_log_proba" if is_bayes else "decision_function"
            methods = [name for name in (raw, "predict_proba") if hasattr(model, name)]
            if not methods:
                raise InputError("The classifier needs predict_proba or decision_function.")
            self.abilities |= {"logits"} if "decision_function" in methods else set()
            self.abilities |= {"classify", "score"} if "predict_proba" in methods else set()
            defaults = {"decision_function": "logit", "predict_log_proba": "log-odds"}
            self.default_value = defaults.get(methods[0], "probability")
        self._methods = methods
        width = len(self.classes.labels) if self.classes else None
        super().__init__(partial(_numbers, model, methods, width), executor, BATCH)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        return Identity(" + ".join(type(step).__name__ for step in self._steps), None, {})

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        self._input(conversation)
        super().check_prompt(conversation, response, limit)

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        # A tuned threshold makes the prediction differ from the most probable class.
        if response is None and self.classes and self.classes.exclusive:
            response = str(_call(self._model, "predict", [self._input(conversation)])[0])
        return super().answer(conversation, response, limit)

    def is_additive(self, value: str) -> bool:
        first, *between, last = self._steps if self._steps[1:] else (None, None)
        if not (_counts_words(first) and all(map(_is_linear, between))):
            return False
        if value == "log-odds" and self.classes and len(self.classes.labels) == 2:
            return type(last) in _LOGISTIC | _LOG_LINEAR
        return value in ("logit", "output") and type(last) in _LINEAR_MODELS

    def _predicted(self, numbers: Floats) -> int:
        return int(np.split(numbers, len(self._methods))[-1].argmax())

    def _class_records(
        self, classes: Classes, numbers: Floats, request: Request, answer: Answer
    ) -> list[Record]:
        parts = np.hsplit(numbers, len(self._methods))
        raw, chances = parts[0], parts[-1]
        outputs = [{"output": row} for row in raw.tolist()]
        if "classify" not in self.abilities:
            return outputs
        with np.errstate(divide="ignore"):
            logits = np.log(chances) - (0 if classes.exclusive else np.log1p(-chances))
        if classes.exclusive and len(parts) > 1:
            # A probability near 1 has lost the digits that the raw scores still have.
            is_margin = raw.shape[1] == 2 and self._methods[0] == "decision_function"
            precise = raw / 2 if is_margin else raw
            agrees = np.isclose(softmax(precise, axis=1), chances, 1e-5, 1e-7).all(1, keepdims=True)
            logits = np.where(agrees, precise, logits)
        scored = classes.records(logits, request, answer)
        return [record | output for record, output in zip(scored, outputs, strict=True)]


def _numbers(model: Any, methods: list[str], classes: int | None, texts: list[str]) -> Floats:
    parts = []
    for method in methods:
        numbers = _call(model, method, texts)
        if classes == 2 and numbers.ndim == 1:  # the second class's margin
            numbers = np.column_stack([-numbers, numbers])
        if classes and numbers.shape[1:] != (classes,):
            raise ModelError(
                f"The model's {method} gives the shape {numbers.shape} for {classes} classes. Make "
                "it give a score for each class."
            )
        parts.append(numbers)
    return np.column_stack(parts)


def _call(model: Any, method: str, texts: list[str]) -> np.ndarray:
    try:
        numbers = getattr(model, method)(texts)
    except (AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"The model's {method} failed on a list of texts. Pass a fitted pipeline that begins "
            f"with its vectorizer, or call ap.explain for a table: {error}"
        ) from error
    return numbers.toarray() if hasattr(numbers, "toarray") else np.asarray(numbers)


def _steps(model: Any) -> list[Any]:
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    if type(model) is not Pipeline:
        return [model]
    steps = (step for _, step in model.steps if step is not None and step != "passthrough")
    return [part for step in steps for part in _steps(step)]


def _counts_words(step: Any) -> bool:
    """Whether a text's features are the sum of those of its pieces between white space."""
    kinds = vectorizers.CountVectorizer, vectorizers.TfidfVectorizer, vectorizers.HashingVectorizer
    return (
        type(step) in kinds
        and step.input == "content"
        and not (step.binary or step.preprocessor or callable(step.strip_accents))
        and _keeps_counts(step)
        and (step.analyzer == "char_wb" or _splits_words(step))
    )


def _splits_words(step: Any) -> bool:
    patterns = r"\b\w\w+\b", r"\b\w+\b", r"\w+", r"\S+"
    is_plain = step.tokenizer is None and str(step.token_pattern).removeprefix("(?u)") in patterns
    is_plain |= step.tokenizer is str.split
    return step.analyzer == "word" and tuple(step.ngram_range) == (1, 1) and is_plain


def _keeps_counts(step: Any) -> bool:
    return not (getattr(step, "norm", None) or getattr(step, "sublinear_tf", False))


def _is_linear(step: Any) -> bool:
    return type(step) in _LINEAR_STEPS or (
        type(step) is vectorizers.TfidfTransformer and _keeps_counts(step)
    )
