"""Read pods at their own addresses, from inside the cluster.

This uses aiohttp, which takes much less CPU for a request than httpx. The guard makes over 100 a second.
"""

import aiohttp

from gputop.util.errors import GputopError, InputError
from gputop.util.text import printable
from gputop.util.units import format_bytes, format_duration


class DirectReader:
    """A client for many hosts, each read now and then. It uses no proxy, and follows no redirect."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None

    async def read(self, host: str, port: int | None, path: str, limit_bytes: int) -> bytes:
        """Return the body. Any failure raises `GputopError`."""
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/{path}"
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(force_close=True),
                timeout=aiohttp.ClientTimeout(self._timeout),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        try:
            async with self._session.get(url, allow_redirects=False) as response:
                if response.status != 200:
                    raise GputopError(f"{url} answered {response.status}.")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > limit_bytes:
                        raise InputError(f"{url} is larger than the limit of {format_bytes(limit_bytes)}.")
                return bytes(body)
        except TimeoutError:
            raise GputopError(
                f"{url} did not answer in full within {format_duration(self._timeout)}."
            ) from None
        except aiohttp.ClientError as error:
            raise GputopError(f"Cannot read {url}: {printable(str(error)).rstrip('.')}.") from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()
