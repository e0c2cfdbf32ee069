"""The kubeconfig's `auth-provider: oidc`. The `kubernetes` package renews the token; gputop saves it."""

import asyncio
import base64
import json
import logging
import os
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import certifi

from gputop.kube.auth.kubeconfig import AuthProvider, NamedEntry, read_kubeconfig, without_nulls
from gputop.kube.errors import LoginError
from gputop.util.errors import InputError
from gputop.util.text import excerpt, printable

RENEW_SECONDS = 30.0
_EXPIRED = "e30.eyJleHAiOjF9.x"
"""A token whose claims are {"exp":1}: the package only renews a token that has expired."""

_log = logging.getLogger(__name__)


class OidcLogin:
    """One user's OIDC ID token, which is renewed when it expires and saved back to the kubeconfig."""

    def __init__(self, provider: AuthProvider, entry: NamedEntry | None) -> None:
        self._name = provider.name
        self._settings = dict(provider.config)
        self._saved = dict(provider.config)
        self._entry = entry
        self._renewal: Future[bool] | None = None

    async def token(self) -> str:
        """Return an ID token that has not expired, renewing it if needed, or raise `LoginError`."""
        if self._name != "oidc":
            raise LoginError(
                f"The kubeconfig's auth-provider {excerpt(self._name)} was removed in Kubernetes 1.26. "
                "Fetch a new kubeconfig, which uses gke-gcloud-auth-plugin or kubelogin."
            )
        if _has_expired(self._settings.get("id-token", "")):
            with suppress(TimeoutError):
                if await asyncio.wait_for(asyncio.wrap_future(self._start_or_join_renewal()), RENEW_SECONDS):
                    return self._settings["id-token"]
            issuer = printable(self._settings.get("idp-issuer-url", "its issuer"))
            raise LoginError(f"The OIDC token has expired and {issuer} did not renew it. Log in again.")
        return self._settings["id-token"]

    def _start_or_join_renewal(self) -> Future[bool]:
        """Return the renewal in progress, or start one.

        Only one runs at a time, because an issuer that gets a refresh token twice may revoke the whole login.
        """
        if self._renewal is None or self._renewal.done():
            done = self._renewal = Future()
            done.set_running_or_notify_cancel()
            # The package sets no timeout, and only a daemon thread lets gputop exit meanwhile.
            threading.Thread(target=lambda: done.set_result(self._renew()), daemon=True).start()
        return self._renewal

    def _renew(self) -> bool:
        # kubectl may have used the refresh token in the meantime, and saved a new one.
        if (saved := self._read_saved()) != self._saved:
            self._settings, self._saved = dict(saved), saved
            if not _has_expired(saved.get("id-token", "")):
                return True
        try:
            renewed = _ask_issuer(self._settings, self._entry)
        except Exception:  # The package leaks the exceptions of four libraries, and some quote tokens.
            return False
        if renewed["id-token"] == _EXPIRED:
            return False
        self._settings |= {name: renewed[name] for name in ("id-token", "refresh-token")}
        self._save()
        return True

    def _read_saved(self) -> dict[str, str]:
        if self._entry is not None:
            with suppress(InputError, KeyError, TypeError, AttributeError):
                for user in without_nulls(read_kubeconfig(self._entry.file))["users"]:
                    if user.get("name") == self._entry.name:
                        return dict(user["user"]["auth-provider"]["config"])
        return self._saved

    def _save(self) -> None:
        """Write the renewed tokens to the kubeconfig.

        An issuer may accept a refresh token only once, and then kubectl needs the new one.
        """
        if self._entry is None:
            return
        path = self._entry.file.resolve()
        names = [name for name in ("id-token", "refresh-token") if self._saved.get(name)]
        try:
            content = path.read_bytes()
            for name in names:
                content = content.replace(self._saved[name].encode(), self._settings[name].encode())
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                with open(draft := os.path.join(folder, "config"), "wb") as file:
                    file.write(content)
                before = path.stat()
                os.chmod(draft, before.st_mode)
                os.chown(draft, before.st_uid, -1)
                os.replace(draft, path)
        except OSError as error:
            _log.warning("Cannot save the renewed OIDC token in %s: %s", path, error.strerror)
        self._saved = self._read_saved()


def _ask_issuer(settings: dict[str, str], entry: NamedEntry | None) -> dict[str, str]:
    """Renew the tokens with the `kubernetes` package, and return the updated provider settings."""
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    # Unlike kubectl, the package accepts neither an empty field nor an issuer URL with a trailing slash.
    config = {"client-secret": ""} | {name: text for name, text in settings.items() if text}
    config |= {"id-token": _EXPIRED, "idp-issuer-url": config["idp-issuer-url"].rstrip("/")}
    # Without a CA, the package would not check the issuer's certificate at all.
    authority = config.get("idp-certificate-authority") or os.environ.get("SSL_CERT_FILE") or certifi.where()
    config["idp-certificate-authority"] = str(entry.file.parent / authority) if entry else authority
    kubeconfig: dict[str, Any] = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {}}],
        "users": [{"name": "it", "user": {"auth-provider": {"name": "oidc", "config": config}}}],
    }
    KubeConfigLoader(kubeconfig).load_and_set(Configuration())
    return config


def _has_expired(token: str) -> bool:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return bool(claims["exp"] < time.time() + 10)
    except (ValueError, LookupError, TypeError):
        return True
