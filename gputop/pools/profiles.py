"""Chooses each node's profile, and works out what the plugin's ConfigMap and install need for that."""

from dataclasses import replace

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall
from gputop.deviceplugin.managed_by import managed_by
from gputop.deviceplugin.mps import MPS_CAPABLE_LABEL, max_mps_clients
from gputop.deviceplugin.new_profile import add_profile, current_profile, profile_text
from gputop.deviceplugin.profile import GPU, Profile, load_profile
from gputop.deviceplugin.stranded import offer_of
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.resources import is_mig_resource
from gputop.model.severity import Severity
from gputop.model.sharing.mode_table import SharingMode
from gputop.pools.object_change import ObjectChange, field_changes
from gputop.pools.pool import Sharing
from gputop.pools.records import FieldChange
from gputop.pools.reload import REPLICAS_LABEL, Reload, interrupted_reload, offer_now, plan_reload
from gputop.util.errors import GputopError


class CannotShareError(GputopError):
    """A node cannot be given the wanted sharing. The message says why, without naming the node."""


def shares_as(profile: Profile | None, sharing: Sharing) -> bool:
    """Whether a plugin that loads the profile shares GPUs in this way."""
    return (
        profile is not None
        and sharing.is_offered(offer_of(profile))
        and sharing.fail_requests_greater_than_one in (None, profile.refuses_many)
    )


class ProfileChooser:
    """The profiles of one install. An existing one is never edited: nodes would load it at random times."""

    def __init__(
        self, install: PluginInstall, config_map: ConfigObject, data: dict[str, str], fleet: Fleet
    ) -> None:
        """Profiles are added to `data`, which the installs that read one ConfigMap share."""
        self.install = install
        self.config_map = config_map
        self._data = data
        self._is_used = False
        # A key that a label already names would take effect by itself, with no drain.
        labelled = {view.labels.get(CONFIG_LABEL, "") for view in fleet.by_name.values()}
        self._dangling = labelled - config_map.data.keys()
        self._keys: dict[tuple[str, str], str] = {}

    def reload_for(self, view: NodeView, sharing: Sharing, gpus: int | None) -> Reload | None:
        """Return the reload that gives the node this sharing, or None if it has it."""
        install = self.install
        selected, name = install.profile_of(view.labels), install.select(view.labels).name
        offer = offer_now(view, selected, gpus)
        if selected is not None and shares_as(selected, sharing):
            if (reload := interrupted_reload(view, install)) or offer == offer_of(selected):
                return reload
        elif (install.unreadable or not install.config_map) and sharing.is_offered(offer):
            return None
        self._check_node(view, sharing)
        key = self.key_for(current_profile(view, install), sharing, avoid=name)
        return plan_reload(view, install, key, self._data[key], gpus)

    def key_for(self, base: Profile, sharing: Sharing, avoid: str = "") -> str:
        """Return the key of a profile that is like `base` but for its sharing. One is added if need be."""
        text = profile_text(_with_sharing(base, sharing), sharing.replicas)
        if (text, avoid) not in self._keys:
            self._check_profile(text, sharing)
            self._keys[text, avoid] = add_profile(self.install, self._data, text, {avoid, *self._dangling})
        self._is_used = True
        return self._keys[text, avoid]

    def _check_node(self, view: NodeView, sharing: Sharing) -> None:
        install = self.install
        if not install.config_map and (offer_now(view, None).replicas or 1) > 1:
            raise CannotShareError("the GPUs are shared, but by no ConfigMap that gputop can find")
        if any(map(is_mig_resource, view.resources)):
            raise CannotShareError(
                "MIG devices are offered under names of their own, and a pool has one count"
            )
        if sharing.method != "mps":
            return
        if view.inventory.sharing.traits.uses_mig:
            raise CannotShareError("the plugin refuses MPS on MIG devices")
        if sharing.replicas > (limit := max_mps_clients(view)):
            raise CannotShareError(f"MPS serves at most {limit} clients on these GPUs")
        if not view.labels.keys() & {MPS_CAPABLE_LABEL, REPLICAS_LABEL}:
            raise CannotShareError(
                f"the MPS daemon needs {MPS_CAPABLE_LABEL}=true, and no GPU Feature Discovery sets that"
            )

    def _check_profile(self, text: str, sharing: Sharing) -> None:
        if self.install.unreadable:
            raise CannotShareError(
                f"the plugin's config cannot be read ({self.install.unreadable.rstrip('.')})"
            )
        profile = load_profile(text, "", launch=self.install.started)
        if not (profile.loads and shares_as(profile, sharing)):
            worst = Severity.WARNING if profile.loads else Severity.ERROR
            causes = (f"{each.message} {each.fix}" for each in profile.findings if each.severity == worst)
            raise CannotShareError(
                f"the plugin would not take the new profile: {next(causes, '').rstrip('.')}"
            )

    def settle_default(self) -> PluginInstall:
        """Return the install with the new profiles, and a default that changes no unlabelled node.

        That default may be one more profile to add.
        """
        install, default = self.install, self.install.select({}).name
        if not (self._is_used or (install.config_map and self._data != self.config_map.data)):
            return install
        after = replace(install, config_map=self.config_map.name, data=self._data)
        if install.config_map and after.select({}).name == default:
            return after
        # A second profile ends the fallback to the only one, and a first set-up has no default at all.
        default = default or add_profile(install, self._data, profile_text(Profile(""), 1), self._dangling)
        return replace(after, default=default)


def config_map_change(config_map: ConfigObject, install: PluginInstall) -> ObjectChange | None:
    """Return the change that gives the ConfigMap the profiles of `install`."""
    wanted = ((("data", key), text) for key, text in (install.data or {}).items())
    if not (fields := field_changes(config_map, wanted)):
        return None
    change = ObjectChange(config_map, fields, managed_by(config_map.metadata))
    if not config_map.metadata.labels.get("helm.sh/chart", "").startswith(
        ("gpu-operator-", "nvidia-device-plugin-")
    ):
        return change
    values = ("devicePlugin", "config", "data") if install.by_operator else ("config", "map")
    in_values = (FieldChange(path=(*values, each.path[1]), old=None, new=each.new) for each in fields)
    return change._replace(source_fields=tuple(in_values))


def _with_sharing(base: Profile, sharing: Sharing) -> Profile:
    """Return the profile with this method. What `sharing` does not name stays, unless the method changes."""
    method = SharingMode.MPS if sharing.method == "mps" else SharingMode.TIME_SLICING
    refuses_many = sharing.fail_requests_greater_than_one
    if refuses_many is None:
        is_same_method = base.method is method and GPU in base.replicas
        refuses_many = base.refuses_many if is_same_method else method is SharingMode.MPS
    renamed = base.renamed if sharing.rename is None else sharing.rename
    return replace(base, method=method, renamed=renamed, refuses_many=refuses_many)
