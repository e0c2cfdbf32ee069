"""What goes wrong between gputop and the API server, in words that name the remedy."""

import ssl
from collections.abc import Iterable

import httpx
import msgspec

from gputop.kube.paths import ResourcePath
from gputop.model.base import Wire
from gputop.util.errors import GputopError, cause_of
from gputop.util.text import printable


class Cause(Wire, frozen=True):
    reason: str = ""
    message: str = ""


class ApiError(GputopError):
    """A request that failed. `status` is the HTTP status, or 0 when no answer came."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 0,
        reason: str = "",
        causes: Iterable[Cause] = (),
        server_message: str = "",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.causes = tuple(causes)
        self.server_message = server_message
        self.retry_after = retry_after

    def has_cause(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.causes)


class LoginError(ApiError):
    """No credentials could be had, so the request was not sent."""

    def __init__(self, message: str) -> None:
        super().__init__(message, reason="LoginFailed")


class _Details(Wire, frozen=True):
    causes: tuple[Cause, ...] | None = None
    retry_after_seconds: int | None = None


class Status(Wire, frozen=True):
    kind: str = ""
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def read_status(body: bytes | msgspec.Raw) -> Status:
    """Read the body of a failure. Proxies and the server's own throttling answer in plain text or HTML."""
    try:
        status = msgspec.json.decode(body, type=Status)
        if status.kind == "Status" or status.message:
            return status
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    text = bytes(body)[:300].decode(errors="replace").strip()
    return Status(message="" if text.startswith("<") else text)


def error_from_status(
    code: int, status: Status, verb: str, target: ResourcePath, context: str, retry_after: str = ""
) -> ApiError:
    """Turn an answer other than success into an error."""
    said = printable(status.message)[:500]
    details = status.details or _Details()
    if code == 401 and (status.kind or target.subresource != "proxy"):
        message = f"The API server did not accept the credentials of context {context}. Log in again."
    elif code == 403 and " cannot impersonate " in said:
        message = (
            f"Context {context} may not act as another user: {said}. Ask for 'impersonate', or drop --as."
        )
    elif code == 403 and target.resource and f" cannot {verb} " in said:
        where = f"in namespace {target.namespace}" if target.namespace else "across the cluster"
        message = (
            f"Context {context} lacks the right to '{verb}' on '{target.rbac_resource}' {where}. "
            "Ask for it, or use a context that has it."
        )
    else:
        phrase = httpx.codes.get_reason_phrase(code)
        cause = said.rstrip(".") or phrase or "no reason given"
        message = f"Cannot {describe(verb, target)}: {cause} (HTTP {code})."
    return ApiError(
        message,
        status=code,
        reason=printable(status.reason),
        causes=(Cause(printable(cause.reason), printable(cause.message)) for cause in details.causes or ()),
        server_message=said,
        retry_after=float(retry_after[:9]) if retry_after.isdecimal() else details.retry_after_seconds,
    )


def describe(verb: str, target: ResourcePath) -> str:
    """For example `get pods/proxy monitoring/dcgm:9400`."""
    name = "/".join(filter(None, (target.namespace, target.name))) if target.name else ""
    return printable(f"{verb} {target.rbac_resource or 'from the API server'} {name}".strip())


def unreachable(error: Exception, server: str, *, wrote: bool = False) -> ApiError:
    """Turn a failure of the connection into an error."""
    root: BaseException = error
    while not isinstance(root, ssl.SSLError) and (below := root.__cause__ or root.__context__):
        root = below
    if isinstance(root, ssl.SSLCertVerificationError):
        return ApiError(
            f"The certificate of {server} is not trusted: {root.verify_message.rstrip('.')}. "
            "Check certificate-authority and tls-server-name in the kubeconfig.",
            reason="Untrusted",
        )
    timed_out = isinstance(error, httpx.TimeoutException | TimeoutError)
    if timed_out:
        cause = "no answer in time"
    elif isinstance(root, ConnectionRefusedError):
        cause = "connection refused"
    else:
        cause = printable(cause_of(error if str(error) else root)).rstrip(".")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        message = f"Cannot reach the API server at {server}: {cause}. Check the network, VPN or proxy."
    else:
        message = f"Lost the connection to the API server at {server}: {cause}."
        if wrote:
            message += " The change may or may not have been made; check before trying again."
    return ApiError(message, reason="Timeout" if timed_out else "Unreachable")
