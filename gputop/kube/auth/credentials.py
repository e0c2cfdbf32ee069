"""Load, cache and renew the credentials of a kubeconfig context."""

import asyncio
import base64
import math
import time
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from gputop.kube.auth.exec_plugin import ExecPluginRunner, Terminal
from gputop.kube.auth.kubeconfig import ClusterConfig, KubeconfigUser
from gputop.kube.auth.oidc import OidcLogin
from gputop.kube.auth.transport import read_material
from gputop.kube.errors import LoginError
from gputop.util.addresses import is_loopback
from gputop.util.errors import InputError
from gputop.util.files import read_token

REREAD_SECONDS = 60.0
"""How often token and certificate files are read again."""
HOLD_SECONDS = 5.0
"""How long a failed login is cached, so that a burst of requests does not become a burst of logins."""


@dataclass(frozen=True)
class Identity:
    """The credentials for a request: an Authorization header, and a client certificate and key as PEM."""

    authorization: str = field(default="", repr=False)
    key_pair: bytes = field(default=b"", repr=False)
    expires: float = field(default=math.inf, compare=False)
    """The expiry in Unix seconds. The wall clock is used because it keeps running while a laptop sleeps."""


class Credentials:
    """The cache of one context's credentials, which are loaded again when they expire or are rejected."""

    def __init__(self, config: ClusterConfig) -> None:
        url = urlsplit(config.server)
        # Never send credentials unencrypted over a network.
        secure = url.scheme == "https" or is_loopback(url.hostname or "")
        self._user = config.user if secure else KubeconfigUser()
        self._plugin = ExecPluginRunner(self._user.exec, config.cluster) if self._user.exec else None
        provider = self._user.auth_provider
        self._oidc = OidcLogin(provider, config.user_entry) if provider else None
        self._identity: Identity | None = None
        self._loading: asyncio.Task[Identity | LoginError] | None = None
        self._failure: LoginError | None = None
        self._failed_at = self._rejected_at = -math.inf

    async def current(self, terminal: Terminal) -> Identity:
        """Return the cached credentials, or load new ones. `terminal` wraps an interactive login."""
        if self._identity is not None and time.time() < self._identity.expires:
            return self._identity
        if self._failure is not None and time.monotonic() < self._failed_at + HOLD_SECONDS:
            raise LoginError(str(self._failure))
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._refresh(terminal))
        # All callers share one login, and cancelling a caller does not cancel it.
        result = await asyncio.shield(self._loading)
        if isinstance(result, LoginError):
            raise LoginError(str(result))
        return result

    def reject(self, identity: Identity) -> None:
        """Record that the server rejected these credentials, so that the next call gets new ones."""
        now = time.monotonic()
        if identity is self._identity and (self._plugin is None or now > self._rejected_at + HOLD_SECONDS):
            self._identity = None
            self._rejected_at = now

    async def aclose(self) -> None:
        if self._loading is not None and self._loading.cancel():
            await asyncio.wait([self._loading])

    async def _refresh(self, terminal: Terminal) -> Identity | LoginError:
        try:
            self._identity = await self._load(terminal)
        except LoginError as error:
            self._failure, self._failed_at = error, time.monotonic()
            return error
        return self._identity

    async def _load(self, terminal: Terminal) -> Identity:
        user = self._user
        key_pair = _key_pair(user)
        reread_at = time.time() + REREAD_SECONDS
        if user.token or user.token_file:
            return Identity(_bearer(_token(user)), key_pair, reread_at)
        if user.username:
            secret = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            return Identity(f"Basic {secret}", key_pair, reread_at)
        if self._oidc is not None:
            return Identity(_bearer(await self._oidc.token()), key_pair, reread_at)
        if self._plugin is None or key_pair:
            return Identity("", key_pair, reread_at)
        issued = await self._plugin.run(terminal)
        if issued.client_certificate_data:
            key_pair = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
        expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
        # If the local clock is ahead, every token looks expired, so use it briefly. A 401 still renews it.
        if expires < time.time():
            expires = time.time() + HOLD_SECONDS
        return Identity(_bearer(issued.token) if issued.token else "", key_pair, expires)


def impersonation_headers(user: KubeconfigUser) -> list[tuple[bytes, bytes]]:
    """Return the `Impersonate-*` headers for `--as` and the kubeconfig's `as` fields."""
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() and value == value.strip() for _, value in headers):
        raise LoginError(
            "The user or group to impersonate has a control character, or a leading or trailing space. "
            "Remove it."
        )
    return [(name.encode(), value.encode()) for name, value in headers if value]


def _key_pair(user: KubeconfigUser) -> bytes:
    certificate = read_material(user.client_certificate_data, user.client_certificate, "client-certificate")
    if not certificate:
        return b""
    return certificate + b"\n" + read_material(user.client_key_data, user.client_key, "client-key")


def _token(user: KubeconfigUser) -> str:
    """Return the user's token. The token file wins over an inline token, because the file is rotated."""
    if not user.token_file:
        return user.token
    what = f"The token file {user.token_file}"
    try:
        token = read_token(user.token_file, what)
    except InputError as error:
        if user.token:
            return user.token
        raise LoginError(str(error)) from None
    if not (token or user.token):
        raise LoginError(f"{what} is empty. Check the path.")
    return token or user.token


def _bearer(token: str) -> str:
    token = token.strip()
    # The HTTP library would refuse it too, and quote it in the error.
    if not (token and token.isascii() and token.isprintable()):
        raise LoginError("The token is blank or has invalid characters. Log in again.")
    return f"Bearer {token}"
