"""One run of `gputop install`: gather the values, plan, check the plan, and carry it out."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gputop import __version__
from gputop.actions.rbac import AccessReviewer, Permission
from gputop.advice.doctor.install_command import DEFAULT_RELEASE
from gputop.install.facts import ClusterFacts, read_facts
from gputop.install.helm import NO_HELM, Helm, HelmError, Release
from gputop.install.ownership import ownership_refusals
from gputop.install.permissions import forbidden_message, missing_permissions, release_permissions
from gputop.install.plan import InstallPlan, plan_install
from gputop.install.values import Values, merged, own_values, section, without
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath
from gputop.model.fleet import Fleet
from gputop.util.errors import GputopError, RefusedError

_EXAMPLE_IMAGE = f"registry.example.com/gputop-exporter:{__version__}"
NO_IMAGE = f"""\
The first install needs --image. Build the image and push it to a registry that your nodes can reach:
  gputop bundle gputop-bundle
  docker build --tag {_EXAMPLE_IMAGE} gputop-bundle/image
  docker push {_EXAMPLE_IMAGE}
Then run this again with --image {_EXAMPLE_IMAGE}"""
_OPERATOR_KINDS = tuple(f"monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule"))
_READS = [Permission("list", ResourcePath(resource=resource)) for resource in ("nodes", "pods")]


@dataclass(frozen=True)
class InstallRequest:
    """What the user asked for."""

    namespace: str
    release: str = ""
    """Empty for the one that the namespace has, or else the default."""
    image: Values = field(default_factory=dict)
    files: Sequence[Values] = ()
    assignments: Sequence[str] = ()
    reset_values: bool = False
    values_only: bool = False
    """Nothing is installed, so neither Helm nor a permission to write is needed."""


class Installer:
    """Plans and runs one install or upgrade. `create` makes one."""

    def __init__(self, api: ApiClient, facts: ClusterFacts, request: InstallRequest, folder: Path) -> None:
        self._api = api
        self._facts = facts
        self._request = request
        here = (each.release for each in facts.existing if each.namespace == request.namespace)
        self._release = request.release or next(here, DEFAULT_RELEASE)
        self._helm = Helm(api.ref, self._release, request.namespace, folder)
        self._will_use_helm = api.is_live and not request.values_only

    @classmethod
    async def create(cls, api: ApiClient, fleet: Fleet, request: InstallRequest, folder: Path) -> "Installer":
        """Read the cluster. `folder` is for temporary files."""
        if api.is_live:
            needed = _READS if request.values_only else _READS + release_permissions(request.namespace)
            if missing := await AccessReviewer(api).missing(needed):
                raise GputopError(forbidden_message(api, missing, values_help=not request.values_only))
        return cls(api, await read_facts(api, fleet), request, folder)

    async def plan(self) -> InstallPlan:
        """Return the plan, with every reason to refuse it that can be known before a write."""
        facts, namespace = self._facts, self._request.namespace
        previous, warnings = await asyncio.to_thread(self._previous_release)
        not_ours = list(ownership_refusals(facts, self._release, namespace, previous))
        if not_ours and not self._request.values_only:
            raise RefusedError(not_ours)
        own = await asyncio.to_thread(self._own_values, previous if previous and previous.is_gputop else None)
        plan = plan_install(facts, self._release, namespace, own, previous)
        refusals = list(plan.refusals)
        if self._helm.is_present():
            kinds = () if facts.prometheuses.absent else _OPERATOR_KINDS
            rendered = await asyncio.to_thread(self._helm.render, plan.values, kinds)
            if self._will_use_helm and (missing := await missing_permissions(self._api, plan, rendered)):
                refusals.append(forbidden_message(self._api, missing))
        return replace(plan, warnings=[*warnings, *plan.warnings], refusals=refusals)

    async def apply(self, plan: InstallPlan, *, dry_run: bool) -> tuple[int, str]:
        """Prepare the namespace and run Helm. Return the release's revision and the chart's notes."""
        params = {"dryRun": "All"} if dry_run else None
        body = {"metadata": {"name": plan.namespace, "labels": plan.missing_labels}}
        if plan.creates_namespace:
            await self._api.send("POST", "/api/v1/namespaces", body, params=params)
        elif plan.missing_labels:
            await self._api.send("PATCH", f"/api/v1/namespaces/{plan.namespace}", body, params=params)
        try:
            return await asyncio.to_thread(self._helm.upgrade, plan.release_values, dry_run=dry_run)
        except HelmError as error:
            if dry_run:
                raise
            status = f"helm status {plan.release} -n {plan.namespace}"
            remedy = f"Some objects may have been written: see `{status}`. Fix the cause and run this again."
            raise HelmError(f"{error}\n{remedy}") from None

    def _previous_release(self) -> tuple[Release | None, list[str]]:
        """Return the release to upgrade, and a warning if its values should be printed but cannot be read."""
        if self._will_use_helm:
            return self._helm.release(), []
        if not self._api.is_live:
            return None, []
        try:
            return self._helm.release(), []
        except HelmError as error:
            why = "Helm is not on the PATH." if str(error) == NO_HELM else str(error)
            may_exist = self._facts.unread or any(each.by_helm for each in self._facts.existing)
            return None, [f"The values of an installed release are left out. {why}"] if may_exist else []

    def _own_values(self, previous: Release | None) -> Values:
        request = self._request
        kept = own_values(previous.values) if previous and not request.reset_values else {}
        assigned = self._helm.parse_assignments(request.assignments) if request.assignments else {}
        own = merged(kept, *map(own_values, request.files), assigned)
        if request.image:
            # An earlier digest would pin the earlier image, whatever the new tag.
            return merged(without(own, {"image": {"digest": None}}), request.image)
        if section(own, "image").get("repository"):
            return own
        if previous is None:
            raise GputopError(NO_IMAGE)
        # The release may come from a chart with another default image, such as a published one.
        running = section(self._helm.effective_values(), "image")
        keys = ("repository", "tag", "digest")
        return merged({"image": {key: running[key] for key in keys if running.get(key)}}, own)
