"""Lists from the API server that a check can do without."""

from typing import Generic, NamedTuple, TypeVar

from gputop.kube.client import ApiClient, Params
from gputop.kube.errors import ApiError
from gputop.kube.paths import parse_path

T = TypeVar("T")


class OptionalList(NamedTuple, Generic[T]):
    items: list[T]
    missing: str = ""
    """Why the list could not be had."""
    absent: bool = False
    """The cluster, or the file, has no such kind."""


async def list_optional(
    api: ApiClient | None, path: str, type: type[T], params: Params = None
) -> OptionalList[T]:
    if api is None:
        return OptionalList([], "there is no cluster")
    try:
        return OptionalList(await api.list(path, type, params))
    except ApiError as error:
        if error.status == 404:
            return OptionalList([], f"{api.context} has no {parse_path(path).resource}", absent=True)
        return OptionalList([], str(error))
