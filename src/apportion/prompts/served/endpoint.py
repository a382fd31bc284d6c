"""The one place where a server is called: keys, retries, checked replies and token counts."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, ValidationError

from apportion.errors import InputError, ModelError, argument
from apportion.parallel.threads import Lock

OPENAI_HOST = "api.openai.com"
NO_CREDIT = "insufficient_quota"
RESUME = f"With {argument('archive')}, the same call resumes where this one stopped."


class RejectedRequestError(ModelError):
    """The server is up, but does not take this request or does not answer it as expected."""

    # The code and the message of a refusal of the request's content, without the key.
    complaint: str | None = None


class _CachedTokens(BaseModel):
    cached_tokens: int | None = None


class _ReasoningTokens(BaseModel):
    reasoning_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _CachedTokens | None = None
    completion_tokens_details: _ReasoningTokens | None = None

    @property
    def uncounted_tokens(self) -> int:
        """Gemini counts its reasoning in the total alone."""
        parts = (self.prompt_tokens or 0) + (self.completion_tokens or 0)
        return max((self.total_tokens or 0) - parts, 0) if self.prompt_tokens else 0

    @property
    def reasoning_tokens(self) -> int:
        details = self.completion_tokens_details or _ReasoningTokens()
        return details.reasoning_tokens or self.uncounted_tokens


class Reply(BaseModel):
    """The fields of a reply that are read. A reply that lacks one is refused."""

    usage: Usage | None = None

    def tokens_used(self) -> dict[str, int]:
        usage = self.usage or Usage()
        return {
            "prompt_tokens": usage.prompt_tokens or 0,
            "cached_tokens": (usage.prompt_tokens_details or _CachedTokens()).cached_tokens or 0,
            "completion_tokens": (usage.completion_tokens or 0) + usage.uncounted_tokens,
        }


Shape = TypeVar("Shape", bound=Reply)


_run_spent: ContextVar[Counter[str]] = ContextVar("run_spent")


@contextmanager
def counting_usage() -> Iterator[Counter[str]]:
    """The calls and tokens of this context, and of the threads that are given copies of it."""
    spent: Counter[str] = Counter()
    token = _run_spent.set(spent)
    try:
        yield spent
    finally:
        _run_spent.reset(token)


class Endpoint:
    """Threads may share one."""

    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
        timeout: float,
        retries: int,
    ) -> None:
        if url is None:
            url = os.environ.get("OPENAI_BASE_URL") or f"https://{OPENAI_HOST}"
        self.url = _base_url(url)
        self.root = self.url.removesuffix("/v1")  # where a server keeps its own routes
        address = urlsplit(self.url)
        self.is_openai = address.scheme == "https" and f".{address.hostname}".endswith(
            f".{OPENAI_HOST}"
        )
        key, own, ambient = _key(api_key, self.is_openai), _headers(headers), _ambient_headers()
        self._secrets = sorted(filter(None, [key, *own.values()]), key=len, reverse=True)
        # A redirect to another host would drop the key, but carry other headers along.
        self._follows_redirects = not (own or (self.is_openai and ambient))
        # Left to itself, the client sends the environment's OpenAI account and headers to any host.
        withheld = [] if self.is_openai else ["OpenAI-Organization", "OpenAI-Project", *ambient]
        sent = {"Authorization": f"Bearer {key or 'none'}", "Content-Type": "application/json"}
        sent |= own
        omitted = {name: openai.omit for name in withheld if name.title() not in sent}
        every_header: dict[str, Any] = omitted | sent
        http = openai.DefaultHttpxClient(event_hooks={"response": [_forbid_retry_without_credit]})
        weakref.finalize(self, http.close)
        self.client = openai.OpenAI(
            http_client=http,
            base_url=self.url,
            api_key=key or "none",
            default_headers=every_header,
            timeout=timeout,
            max_retries=retries,
        )
        self._spent: Counter[str] = Counter()
        self._lock = Lock()

    def spent(self) -> Counter[str]:
        with self._lock:
            return +self._spent

    def post(self, url: str, body: dict[str, Any], shape: type[Shape]) -> Shape:
        # Errors are raised outside their handlers, as the originals may quote the key.
        try:
            text = self.client.post(
                url, body=body, cast_to=str, options={"follow_redirects": self._follows_redirects}
            )
            reply = shape.model_validate_json(text)
        except openai.APIError as error:
            failure = self._explained(url, error)
        except ValidationError as error:
            flaw = error.errors()[0]
            failure = RejectedRequestError(
                f"The reply from {url} is not what was asked for "
                f"({'.'.join(map(str, flaw['loc'])) or 'body'}: {flaw['msg']}): "
                f"{self._quoted(text)} Check that url is the server's OpenAI-compatible base."
            )
        else:
            with self._lock:
                for spent in (self._spent, _run_spent.get(Counter())):
                    spent.update(reply.tokens_used(), calls=1)
            return reply
        raise failure

    def _explained(self, url: str, error: openai.APIError) -> ModelError:
        if isinstance(error, openai.APITimeoutError):
            return ModelError(
                f"{url} did not answer within {self.client.timeout} s. Raise timeout, or lower "
                f"concurrency. {RESUME}"
            )
        if not isinstance(error, openai.APIStatusError):
            cause = self._quoted(str(error.__cause__ or error))
            return ModelError(f"Could not reach {url}: {cause} Check that it is running. {RESUME}")
        status = error.status_code
        if status in (401, 403):
            # The server's own words are left out: OpenAI's repeat both ends of the key.
            return (ModelError if status == 401 else RejectedRequestError)(
                f"{url} denied access (HTTP {status}). Pass its key as api_key, or to the command "
                f"with --api-key-env. OPENAI_API_KEY and OPENAI_CUSTOM_HEADERS are sent only to "
                f"{OPENAI_HOST}; give another server its headers as headers=."
            )
        said = f"{url} answered HTTP {status}: {self._quoted(error.response.text)}"
        if error.code == NO_CREDIT:
            return ModelError(f"{said} The account has no credit left. Add some. {RESUME}")
        if status in (408, 409, 429) or (status >= 500 and status != 501):
            return ModelError(f"{said} Wait, raise retries, or lower concurrency. {RESUME}")
        rejection = RejectedRequestError(
            f"{said} Check the model's name, the url, the options and the prompt."
        )
        if status in (400, 422):
            # Not the whole body, in which a server may repeat the request.
            message = error.body.get("message") if isinstance(error.body, dict) else ""
            rejection.complaint = self._quoted(f"{error.code} {error.param} {message}")
        return rejection

    def _quoted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return " ".join(text.split())[:400].rstrip(".") + "."


def _forbid_retry_without_credit(response: Any) -> None:
    """It has the status of a rate limit, but waiting does not help."""
    if response.status_code == 429 and NO_CREDIT.encode() in response.read():
        response.headers["x-should-retry"] = "false"


def _base_url(url: str) -> str:
    # The url is not quoted, as it may hold a secret.
    refusal = InputError(
        'url must be a server\'s base, like "http://localhost:8000/v1", without a user, a password '
        "or a query. A key goes in api_key."
    )
    try:
        parts = urlsplit(str(url).strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise refusal from None
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise refusal
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"


def _ambient_headers() -> list[str]:
    """The names of the headers that the client reads from the environment."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def _headers(given: Mapping[str, str]) -> dict[str, str]:
    usable = isinstance(given, Mapping) and all(
        re.fullmatch(r"[\w-]+", str(name), re.ASCII) and _is_line(text)
        for name, text in given.items()
    )
    if not usable:
        raise InputError('headers must map names like "X-Team" to single lines of ASCII text.')
    return {str(name).title(): text.strip() for name, text in given.items()}


def _is_line(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.strip().isprintable()


def _key(api_key: str | None, is_openai: bool) -> str:
    if api_key is None:
        api_key = os.environ.get("OPENAI_API_KEY", "") if is_openai else ""
    if not _is_line(api_key):
        raise InputError("The key must be one line of ASCII text. Copy it again.")
    if is_openai and not api_key.strip():
        raise InputError(
            "OpenAI needs a key. Set OPENAI_API_KEY or pass api_key; for another server, pass url."
        )
    return api_key.strip()
