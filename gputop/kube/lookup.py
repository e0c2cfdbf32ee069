"""Reads of objects that may be missing, or that a check can do without."""

from typing import Generic, NamedTuple, TypeVar

from gputop.kube.client import ApiClient, Params
from gputop.kube.errors import ApiError
from gputop.kube.paths import parse_path

T = TypeVar("T")


class OptionalList(NamedTuple, Generic[T]):
    """The items of a list request, or the reason why there are none."""

    items: list[T]
    missing: str = ""
    """Why the list failed. Empty if it succeeded."""
    absent: bool = False
    """True if the cluster, or the `--objects` file, has no such kind."""


async def get_if_exists(api: ApiClient, path: str, type: type[T]) -> T | None:
    """Return the object, or None if there is none. Any other failure raises."""
    try:
        return await api.get(path, type)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def list_optional(
    api: ApiClient | None, path: str, type: type[T], params: Params = None
) -> OptionalList[T]:
    """List a collection. If that fails, or there is no cluster, return no items and the reason."""
    if api is None:
        return OptionalList([], "there is no cluster")
    try:
        return OptionalList(await api.list(path, type, params))
    except ApiError as error:
        if error.status == 404:
            return OptionalList([], f"{api.context} has no {parse_path(path).resource}", absent=True)
        return OptionalList([], str(error))
