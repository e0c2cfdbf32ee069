"""One run of `gputop install`: gather the values, plan, check the plan, and carry it out."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from gputop.actions.rbac import AccessReviewer, Permission
from gputop.install.facts import ClusterFacts, read_facts
from gputop.install.helm import Helm, HelmError, Release
from gputop.install.own_values import ValueFlags, gather_values
from gputop.install.ownership import other_install_refusals, release_refusals
from gputop.install.permissions import forbidden_message, missing_permissions, release_permissions
from gputop.install.plan import InstallPlan, plan_install
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath
from gputop.kube.writes import dry_run_params
from gputop.model.chart import DEFAULT_RELEASE
from gputop.model.fleet import Fleet
from gputop.util.errors import GputopError, RefusedError

_OPERATOR_KINDS = tuple(f"monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule"))
_READS = [Permission("list", ResourcePath(resource=resource)) for resource in ("nodes", "pods")]


@dataclass(frozen=True)
class InstallRequest:
    """What the user asked for."""

    namespace: str
    release: str = ""
    """Empty for the one that the namespace has, or else the default."""
    values: ValueFlags = field(default_factory=ValueFlags)
    move: bool = False
    """Replace the release that is in another namespace."""
    values_only: bool = False
    """Nothing is installed, so neither Helm nor a permission to write is needed."""


class Installer:
    """Plans and runs one install or upgrade. `create` makes one."""

    def __init__(self, api: ApiClient, facts: ClusterFacts, request: InstallRequest, folder: Path) -> None:
        self._api = api
        self._facts = facts
        self._request = request
        elsewhere = (each for each in facts.existing if request.move and each.namespace != request.namespace)
        self._moved = moved = next(elsewhere, None)
        known = (
            each.release for each in facts.existing if each.namespace == request.namespace or each is moved
        )
        self._release = request.release or next(known, DEFAULT_RELEASE)
        self._helm = Helm(api.ref, self._release, request.namespace, folder)
        self._old_helm = Helm(api.ref, moved.release, moved.namespace, folder) if moved else self._helm
        """Aimed at the release whose values are kept."""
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
        if not self._request.values_only and (not_ours := await self._ownership_refusals(previous)):
            raise RefusedError(not_ours)
        previous = previous if previous and previous.is_gputop else None
        own = await asyncio.to_thread(gather_values, self._request.values, self._old_helm, previous)
        plan = plan_install(facts, self._release, namespace, own, previous)
        plan = replace(plan, moves_from=self._moved.namespace if self._moved else "")
        refusals = list(plan.refusals)
        if self._helm.is_present():
            kinds = () if facts.prometheuses.absent else _OPERATOR_KINDS
            rendered = await asyncio.to_thread(self._helm.render, plan.values, kinds)
            if self._will_use_helm and (missing := await missing_permissions(self._api, plan, rendered)):
                refusals.append(forbidden_message(self._api, missing))
        return replace(plan, warnings=[*warnings, *plan.warnings], refusals=refusals)

    async def apply(self, plan: InstallPlan, *, dry_run: bool) -> tuple[int, str]:
        """Prepare the namespace and run Helm. Return the release's revision and the chart's notes."""
        params = dry_run_params(dry_run)
        body = {"metadata": {"name": plan.namespace, "labels": plan.missing_labels}}
        if plan.creates_namespace:
            await self._api.send("POST", "/api/v1/namespaces", body, params=params)
        elif plan.missing_labels:
            await self._api.send("PATCH", f"/api/v1/namespaces/{plan.namespace}", body, params=params)
        if dry_run:
            return await asyncio.to_thread(self._helm.upgrade, plan.release_values, dry_run=True)
        running = asyncio.ensure_future(asyncio.to_thread(self._run_helm, plan))
        try:
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                self._helm.interrupt()
                await running
                raise
        except HelmError as error:
            raise HelmError(f"{error}\n{self._state_after_failure(plan)}") from None

    def _run_helm(self, plan: InstallPlan) -> tuple[int, str]:
        if self._moved:
            # The two would share ClusterRoles. The history keeps the values until the new one is in.
            self._old_helm.uninstall(keep_history=True)
        result = self._helm.upgrade(plan.release_values, dry_run=False)
        if self._moved:
            self._old_helm.uninstall(keep_history=False)
        return result

    def _state_after_failure(self, plan: InstallPlan) -> str:
        status = f"helm status {plan.release} -n {plan.namespace}"
        text = f"Some objects may have been written: see `{status}`. It is safe to run this again."
        if moved := self._moved:
            text += (
                f" The old release's values are in `helm get values {moved.release} -n {moved.namespace}`."
            )
        return text

    async def _ownership_refusals(self, previous: Release | None) -> list[str]:
        releases = {(self._release, self._request.namespace): previous}
        if (moved := self._moved) and self._api.is_live:
            target = await asyncio.to_thread(self._helm.release)
            releases = dict.fromkeys(releases, target) | {(moved.release, moved.namespace): previous}
        return [
            *(reason for names, release in releases.items() for reason in release_refusals(*names, release)),
            *other_install_refusals(self._facts, releases),
        ]

    def _previous_release(self) -> tuple[Release | None, list[str]]:
        """Return the release to upgrade, and a warning if its values should be printed but cannot be read."""
        if not self._api.is_live:
            return None, []
        try:
            return self._old_helm.release(), []
        except HelmError as error:
            if self._will_use_helm:
                raise
            why = str(error) if Helm.is_present() else "Helm is not on the PATH."
            may_exist = self._facts.unread or any(each.by_helm for each in self._facts.existing)
            return None, [f"The values of an installed release are left out. {why}"] if may_exist else []
