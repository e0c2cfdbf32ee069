"""Server-side dry runs: decide which requests leave the cluster unchanged."""

from collections.abc import Mapping
from typing import Any

from gputop.kube.paths import ResourcePath

_REVIEW_GROUPS = ("authorization.k8s.io", "authentication.k8s.io")
# Other subresources, such as proxy and exec, ignore dryRun.
_DRY_RUN_SUBRESOURCES = ("", "status", "scale", "eviction")


def with_dry_run(method: str, params: Mapping[str, object] | None, body: Any) -> Any:
    """Return the body, with the `dryRun` query parameter copied into it for a DELETE.

    The server ignores the query of a DELETE that has a body, and would really delete the object.
    """
    if method == "DELETE" and isinstance(body, dict) and params and "dryRun" in params:
        return body | {"dryRun": [params["dryRun"]]}
    return body


def changes_nothing(
    method: str, target: ResourcePath, params: Mapping[str, object] | None, body: Any
) -> bool:
    """True for a read, a self-subject review, or a dry run that the server is known to honour."""
    if method == "GET" or (target.group in _REVIEW_GROUPS and target.resource.startswith("selfsubject")):
        return True
    if not target.resource or target.subresource not in _DRY_RUN_SUBRESOURCES:
        return False
    if method == "DELETE" and body is not None:
        return _asks_dry_run(body)
    if (
        target.subresource == "eviction"
        and isinstance(body, dict)
        and _asks_dry_run(body.get("deleteOptions"))
    ):
        return True
    return params is not None and params.get("dryRun") == "All"


def _asks_dry_run(options: object) -> bool:
    return isinstance(options, dict) and options.get("dryRun") in (["All"], ("All",))
