"""The one place where a server is called: keys, retries, checked replies and token counts."""

import os
from collections import Counter
from threading import Lock
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, ValidationError

from apportion.errors import InputError, ModelError

OPENAI_HOST = "api.openai.com"
RESUME = "With archive=, the same call resumes where this one stopped."


class Declined(ModelError):
    """The server is up, but does not take this request or does not answer it as expected."""


class _CachedTokens(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _CachedTokens | None = None


class Reply(BaseModel):
    """The fields of a reply that are read. A reply that lacks one is refused."""

    usage: Usage | None = None

    def tokens_used(self) -> dict[str, int]:
        usage = self.usage or Usage()
        return {
            "prompt_tokens": usage.prompt_tokens or 0,
            "cached_tokens": (usage.prompt_tokens_details or _CachedTokens()).cached_tokens or 0,
            "completion_tokens": usage.completion_tokens or 0,
        }


Shape = TypeVar("Shape", bound=Reply)


class Endpoint:
    """Threads may share one."""

    def __init__(self, url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        if url is None:
            url = os.environ.get("OPENAI_BASE_URL") or f"https://{OPENAI_HOST}"
        self.url = _base_url(url)
        self.root = self.url.removesuffix("/v1")  # where a server keeps its own routes
        address = urlsplit(self.url)
        self.is_openai = address.scheme == "https" and f".{address.hostname}".endswith(
            f".{OPENAI_HOST}"
        )
        self._key = _key(api_key, self.is_openai)
        # Left to itself, the client sends the environment's OpenAI account to any host.
        key = self._key or "none"
        headers: dict[str, Any] = {"Authorization": f"Bearer {key}"}
        if not self.is_openai:
            headers |= dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key=key,
            default_headers=headers,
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
            text = self.client.post(url, body=body, cast_to=str)
            reply = shape.model_validate_json(text)
        except openai.APIError as error:
            failure = self._explained(url, error)
        except ValidationError as error:
            flaw = error.errors()[0]
            failure = Declined(
                f"The reply from {url} is not what was asked for "
                f"({'.'.join(map(str, flaw['loc'])) or 'body'}: {flaw['msg']}): "
                f"{self._quoted(text)} Check that url is the server's OpenAI-compatible base."
            )
        else:
            with self._lock:
                self._spent.update(reply.tokens_used(), calls=1)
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
            return (ModelError if status == 401 else Declined)(
                f"{url} denied access (HTTP {status}). Pass its key as api_key, or to the command "
                f"with --api-key-env. OPENAI_API_KEY is sent only to {OPENAI_HOST}."
            )
        said = f"{url} answered HTTP {status}: {self._quoted(error.response.text)}"
        if status in (408, 409, 429) or (status >= 500 and status != 501):
            return ModelError(f"{said} Wait, raise retries, or lower concurrency. {RESUME}")
        return Declined(f"{said} Check the model's name, the url, the options and the prompt.")

    def _quoted(self, text: str) -> str:
        hidden = text.replace(self._key, "[key]") if self._key else text
        return " ".join(hidden.split())[:400].rstrip(".") + "."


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


def _key(api_key: str | None, is_openai: bool) -> str:
    if api_key is None:
        api_key = os.environ.get("OPENAI_API_KEY", "") if is_openai else ""
    if not (isinstance(api_key, str) and api_key.isascii() and api_key.strip().isprintable()):
        raise InputError("The key must be one line of ASCII text. Copy it again.")
    if is_openai and not api_key.strip():
        raise InputError(
            "OpenAI needs a key. Set OPENAI_API_KEY or pass api_key; for another server, pass url."
        )
    return api_key.strip()
