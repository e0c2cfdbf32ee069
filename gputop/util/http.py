"""HTTP requests with a deadline and a size limit."""

import asyncio
import ssl
from functools import cache

import httpx

from gputop.util.errors import GputopError, InputError, cause_of
from gputop.util.proxies import is_exempt
from gputop.util.text import excerpt
from gputop.util.units import format_bytes, format_duration


def parse_url(text: str, path: str) -> httpx.URL:
    """Parse a URL that a user typed. `host:port` means HTTP, and a URL without a path gets `path`."""
    try:
        url = httpx.URL(text if "://" in text else "http://" + text)
        valid = url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536
    except (httpx.InvalidURL, UnicodeError):
        valid = False
    if not valid:
        raise InputError(f"{excerpt(text.rpartition('@')[2])} is not a URL. Write it like http://host:port.")
    return url.copy_with(path=path) if url.path == "/" else url


def redact_url(url: httpx.URL) -> str:
    """The URL without its password or query, either of which may be a secret."""
    return str(url.copy_with(userinfo=b"", query=None))


@cache
def _default_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def read_body(response: httpx.Response, limit_bytes: int) -> bytes:
    """Read a response's body, but stop once it is longer than the limit. The caller checks the length."""
    chunks, total = [], 0
    async for chunk in response.aiter_bytes():
        chunks.append(chunk)
        total += len(chunk)
        if total > limit_bytes:
            break
    return b"".join(chunks)


class HttpFetcher:
    """A client that GETs one URL, with a timeout for the whole request and a limit on the body's size."""

    def __init__(self, url: httpx.URL, *, limit_bytes: int, timeout: float, direct: bool = False) -> None:
        """Set `direct` for an in-cluster address, to bypass the proxy that the environment names."""
        self.url = url
        self._limit_bytes = limit_bytes
        self._timeout = timeout
        # Loading the CA bundle takes time and memory that plain HTTP has no use for.
        verify = _default_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx.AsyncClient(
            verify=verify, timeout=None, trust_env=not (direct or is_exempt(str(url)))
        )

    async def read(self) -> bytes:
        """Fetch the URL and return the body. Any failure raises `GputopError`."""
        try:
            async with asyncio.timeout(self._timeout), self._client.stream("GET", self.url) as response:
                return await self._checked_body(response)
        except TimeoutError:
            raise GputopError(
                f"{redact_url(self.url)} did not answer in full within {format_duration(self._timeout)}."
            ) from None
        except httpx.HTTPError as error:
            raise GputopError(
                f"Cannot read {redact_url(self.url)}: {cause_of(error).rstrip('.')}. Check the address, "
                "and that the server is running."
            ) from None

    async def _checked_body(self, response: httpx.Response) -> bytes:
        if response.status_code != 200:
            raise GputopError(
                f"{redact_url(self.url)} answered {response.status_code} {response.reason_phrase}."
            )
        body = await read_body(response, self._limit_bytes)
        if len(body) > self._limit_bytes:
            raise InputError(
                f"{redact_url(self.url)} is larger than the limit of {format_bytes(self._limit_bytes)}. "
                "Check that it is the right address."
            )
        framed = "content-length" in response.headers or "transfer-encoding" in response.headers
        if not framed and body and not body.endswith((b"\n", b"}")):
            raise GputopError(f"{redact_url(self.url)} broke off in the middle of a line.")
        return body

    async def aclose(self) -> None:
        await self._client.aclose()
