"""Loads and validates one device plugin config (a profile) in the same way as the plugin does."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from gputop.deviceplugin.launch import UNKNOWN_LAUNCH, Launch, Version, format_version
from gputop.deviceplugin.schema import CONFIG, Items, Keys, Leaf, Rule, full_name, parents_of
from gputop.deviceplugin.yaml_nodes import name_of, pairs_of, value_of
from gputop.model.finding import Finding, error, info, warning
from gputop.model.k8s.resources import WHOLE_GPU
from gputop.model.severity import Severity
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.errors import InputError
from gputop.util.text import excerpt, suggestion
from gputop.util.yamlsafe import compose_documents

GPU = WHOLE_GPU
MAX_MPS_REPLICAS = 48
MAX_MPS_REPLICAS_BEFORE_TURING = 16
"""Below compute capability 7.5, which includes the V100."""
CHECK = "plugin-config"
POLICY_CHECK = "allocation-policy"
FIRST_WITH_MPS = (0, 15)
FIRST_WITH_POLICY = (0, 20)
"""The first plugin that has an allocation policy. Older ones always distribute."""
FIRST_WITH_SEVERAL_MPS_SLICES = (0, 20)

_MEANT_TO_SHARE = re.compile(r"^[^#\n]*(sharing|time.?slic|\bmps\b|replicas)\w*['\"]?\s*:", re.I | re.M)
_PASTE_ERRORS = {
    "^ *```": "Remove the lines with ```.",
    "^ *\t": "Indent with spaces, not with tabs.",
    "\xa0": "Replace the no-break spaces (U+00A0) with plain ones.",
    "^ *[–—] ": "Start each entry of a list with a plain hyphen.",
}


@dataclass
class Profile:
    """One device plugin config, such as an entry of its ConfigMap: what it shares, and its problems."""

    text: str
    findings: list[Finding] = field(default_factory=list)
    method: SharingMode = SharingMode.NONE
    """NONE, TIME_SLICING or MPS."""
    replicas: dict[str, int] = field(default_factory=dict)
    """The replicas per resource, keyed by the resource's name before any renaming."""
    renamed: bool = False
    refuses_many: bool = False
    """Whether a request for more than one slice is rejected."""
    allocation_policy: str = ""
    """Its `sharedDevicesAllocationPolicy`; empty if it sets none."""
    conditions: list[str] = field(default_factory=list)
    """What it needs of a plugin or a GPU that the loader does not know, as sentences."""

    @property
    def loads(self) -> bool:
        """True if the plugin would start with this config."""
        return all(finding.severity != Severity.ERROR for finding in self.findings)

    def offered_as(self, resource: str) -> str:
        """Return the name under which the node advertises this resource."""
        return resource + ".shared" if self.renamed and resource in self.replicas else resource

    def __str__(self) -> str:
        if not self.replicas:
            return "no sharing"
        counts = ", ".join(f"{self.offered_as(name)} × {count}" for name, count in self.replicas.items())
        return f"{self.method}, {counts}" + ("; requests above 1 are refused" if self.refuses_many else "")


def load_profile(
    text: str, subject: str, first_line: int | None = None, launch: Launch = UNKNOWN_LAUNCH
) -> Profile:
    """Parse and validate a profile. `subject` is what the findings call it.

    `first_line` is the line at which the text starts in its file. Without it, line numbers count from the
    start of the profile. `launch` is what is known of the plugin that will load it.
    """
    return _Loader(text, subject, first_line, launch).load()


def yaml_hint(text: str) -> str:
    """Suggest a fix for invalid YAML. It looks for the hard-to-see characters that pasting brings along."""
    for pattern, fix in _PASTE_ERRORS.items():
        if re.search(pattern, text, re.MULTILINE):
            return fix
    return "Fix the YAML syntax."


class _Loader:
    """A parser for one profile, which records a finding with a line number for each problem."""

    def __init__(self, text: str, subject: str, first_line: int | None, launch: Launch) -> None:
        self._launch = launch
        self._profile = Profile(text)
        self._subject = subject
        self._padding = "\n" * ((first_line or 1) - 1)
        self._scope = "" if first_line else " of the profile"
        self._lines: dict[str, int] = {}

    def load(self) -> Profile:
        profile = self._profile
        try:
            documents = compose_documents(self._padding + profile.text, "The profile")
        except InputError as problem:
            profile.findings.append(
                error(CHECK, self._subject, f"{problem} The plugin exits.", yaml_hint(profile.text))
            )
            return profile
        if extra := [node for node in documents[1:] if value_of(node) is not None]:
            self._lines["---"] = extra[0].start_mark.line + 1
            self._warn(
                "---", "starts a second document, which is ignored", "Join the two, or split the profile."
            )
        if documents:
            self._lines[""] = documents[0].start_mark.line + 1
            config = self._read(documents[0], CONFIG, "") or {}
            if profile.loads:
                self._interpret(config)
        return profile

    def _message(self, path: str, problem: str) -> str:
        return f"{path or 'The config'} (line {self._lines[path]}{self._scope}) {problem}."

    def _warn(self, path: str, problem: str, fix: str) -> None:
        self._profile.findings.append(warning(CHECK, self._subject, self._message(path, problem), fix))

    def _fail(self, path: str, problem: str, fix: str) -> None:
        message = self._message(path, f"{problem}, so the plugin exits")
        self._profile.findings.append(error(CHECK, self._subject, message, fix))

    def _read(self, node: yaml.Node, rule: Rule, path: str) -> Any:
        """Return the node's value if it follows the rule. Otherwise record an error and return None."""
        value = value_of(node)
        if value is None and rule.nullable:
            return None
        if isinstance(rule, Leaf) and value is not None and rule.accepts(value):
            return value
        if isinstance(rule, Keys) and isinstance(node, yaml.MappingNode):
            return self._read_keys(node, rule, path)
        if isinstance(rule, Items) and isinstance(node, yaml.SequenceNode) and (node.value or rule.nullable):
            self._lines |= {f"{path}[{n}]": item.start_mark.line + 1 for n, item in enumerate(node.value)}
            return [self._read(item, rule.each, f"{path}[{n}]") for n, item in enumerate(node.value)]
        if isinstance(rule, Leaf):
            wanted = rule.wanted
        elif isinstance(rule, Keys):
            wanted = "a mapping"
        else:
            wanted = "a non-empty list, with a dash before each entry"
        fix = f"Make it {wanted}."
        if path.endswith("replicas") and type(value) is int and value in (0, 1):
            fix = "To leave GPUs unshared, remove the `sharing` block."
        elif isinstance(value, str) and "${" in value:
            fix = "If Flux or envsubst fills in this variable, check the file after that has been done."
        self._fail(path, f"is {_describe_value(node)}, but must be {wanted}", fix)
        return None

    def _read_keys(self, node: yaml.MappingNode, rule: Keys, path: str) -> dict[str, Any]:
        fold = str if rule.required else str.lower
        names = {fold(name): name for name in rule.fields}
        chosen: dict[str, yaml.Node] = {}
        # Go sorts the keys when it converts YAML to JSON, and the last matching key wins.
        for key, value in sorted(pairs_of(node), key=lambda pair: name_of(pair[0])):
            name = names.get(fold(name_of(key)))
            key_path = f"{path}.{name or name_of(key)[:60]}".lstrip(".")
            if name in chosen:
                self._warn(
                    key_path, f"is ignored: line {key.start_mark.line + 1} sets it again", "Remove one."
                )
            self._lines[key_path] = key.start_mark.line + 1
            if name is None:
                self._warn(key_path, "is ignored: this key is not valid here", _key_hint(name_of(key), rule))
            else:
                chosen[name] = value
        for name in rule.required:
            if name not in chosen:
                self._fail(path, f"has no `{name}`", f"Add `{name}`, in exactly that letter case.")
        return {
            name: self._read(value, rule.fields[name], f"{path}.{name}".lstrip("."))
            for name, value in chosen.items()
        }

    def _interpret(self, config: dict[str, Any]) -> None:
        """Fill in the profile from a config that follows the schema, and report settings that do not work."""
        profile, sharing = self._profile, config.get("sharing") or {}
        if any((config.get("resources") or {}).values()):
            self._warn(
                "resources", "is ignored: the plugin does not rename resources by pattern", "Remove it."
            )
        flags = config.get("flags") or {}
        profile.allocation_policy = (flags.get("plugin") or {}).get("sharedDevicesAllocationPolicy") or ""
        if profile.allocation_policy == "packed":
            self._has_effect("flags.plugin.sharedDevicesAllocationPolicy", FIRST_WITH_POLICY, POLICY_CHECK)
        key = "mps" if sharing.get("mps") else "timeSlicing"
        if key == "mps" and self._launch.version and not self._has_effect("sharing.mps", FIRST_WITH_MPS):
            key = "timeSlicing"
        if key == "mps" and sharing.get("timeSlicing"):
            self._warn(
                "sharing.timeSlicing",
                "is ignored: sharing.mps is also set and takes precedence",
                "Keep one of the two.",
            )
        if block := sharing.get(key):
            refuses = block.get("failRequestsGreaterThanOne")
            profile.method = SharingMode.MPS if key == "mps" else SharingMode.TIME_SLICING
            profile.renamed = bool(block.get("renameByDefault"))
            profile.refuses_many = key == "mps" if refuses is None else refuses
            if key == "mps" and refuses is False:
                path = "sharing.mps.failRequestsGreaterThanOne"
                profile.refuses_many = not self._has_effect(path, FIRST_WITH_SEVERAL_MPS_SLICES)
            for number, entry in enumerate(block["resources"]):
                self._add_resource(entry, f"sharing.{key}.resources[{number}]")
        self._check_mig_strategy(flags.get("migStrategy"))
        if key == "mps" and self._launch.lacks_mps_root and not flags.get("mpsRoot"):
            fix = (
                "MPS needs NVIDIA's control daemon. Install the plugin with its Helm chart or the GPU "
                "Operator, or use timeSlicing."
            )
            self._fail("sharing.mps", "needs MPS_ROOT or --mps-root, and the DaemonSet has neither", fix)
        if not (block or sharing.get("mps")) and (sharing_key := _MEANT_TO_SHARE.search(profile.text)):
            word = sharing_key[0].split()[-1].rstrip(":") or sharing_key[1]
            self._lines[word] = (self._padding + profile.text[: sharing_key.start()]).count("\n") + 1
            fix = "Put `resources`, with a name and replicas, under sharing.timeSlicing."
            self._warn(word, "is present, but this profile shares nothing", fix)

    def _has_effect(self, path: str, first: Version, check: str = CHECK) -> bool:
        """Return False if the plugin is known to be too old for the key, and report that."""
        version, needs = self._launch.version, f"needs {format_version(first)} of the device plugin"
        if version is None:
            self._profile.conditions.append(self._message(path, f"{needs}, and older ones ignore it"))
        elif version < first:
            message = self._message(path, f"is ignored: it {needs}, and this is v{version[0]}.{version[1]}")
            fix = "Upgrade the device plugin, or remove the setting."
            self._profile.findings.append(warning(check, self._subject, message, fix))
        return version is None or version >= first

    def _check_mig_strategy(self, in_file: str | None) -> None:
        """Check the MIG strategy that takes effect. A flag or a variable overrides the file's."""
        path, override = "flags.migStrategy", self._launch.mig_strategy
        mps = self._profile.method is SharingMode.MPS
        if override is None:
            if mps and in_file == "mixed":
                self._fail(path, "is mixed, which MPS does not allow", "Use none, or timeSlicing.")
        elif override.value is None:
            if mps and in_file == "mixed":
                problem = f"is mixed, so with MPS the plugin exits unless {override.source} overrides it"
                self._warn(path, problem, "Use none, or timeSlicing.")
        elif mps and override.value == "mixed":
            fix = f"Use timeSlicing, or set {override.source} to single or none."
            self._fail("sharing.mps", f"is not allowed while {override.source} is mixed", fix)
        elif in_file not in (None, override.value):
            problem = f"is ignored: {override.source} is {excerpt(override.value)} and takes precedence"
            # NVIDIA's own examples have `none` here, and under MPS there is no MIG to lose.
            if mps or in_file == "none":
                self._profile.findings.append(info(CHECK, self._subject, self._message(path, problem)))
            else:
                self._warn(path, problem, f"Remove the key, or change {override.source}.")

    def _add_resource(self, entry: dict[str, Any], path: str) -> None:
        profile, name, count = self._profile, full_name(entry["name"]), entry["replicas"]
        if "rename" in entry and not (profile.renamed and full_name(entry["rename"]) == name + ".shared"):
            fix = "Remove it. The only supported rename is `renameByDefault: true`, which appends .shared."
            self._warn(f"{path}.rename", "is ignored", fix)
        if entry.get("devices", "all") != "all":
            fix = "Remove it. GPUs that need different settings must be on different nodes."
            self._warn(f"{path}.devices", "is ignored: all GPUs of a node are shared in the same way", fix)
        if profile.method is SharingMode.MPS:
            self._check_mps_entry(name, count, path)
        if name.endswith(".shared") or not (name == GPU or name.startswith("nvidia.com/mig-")):
            problem = f"is {name}, which is not a GPU resource name, so this entry shares nothing"
            self._warn(
                f"{path}.name", problem, f"Write {GPU}, or a MIG resource such as nvidia.com/mig-1g.5gb."
            )
            return
        if name in profile.replicas:
            self._warn(f"{path}.name", f"names {name} again, and the larger count wins", "Keep one entry.")
        profile.replicas[name] = max(count, profile.replicas.get(name, 0))

    def _check_mps_entry(self, name: str, count: int, path: str) -> None:
        if name.startswith("nvidia.com/mig-"):
            problem = f"is {name}, and MPS cannot share MIG devices"
            self._fail(f"{path}.name", problem, "Share MIG devices with timeSlicing.")
        elif count > MAX_MPS_REPLICAS:
            problem = f"is {count}, and MPS serves at most {MAX_MPS_REPLICAS} clients"
            self._fail(f"{path}.replicas", problem, "Lower it.")
        elif count > MAX_MPS_REPLICAS_BEFORE_TURING:
            problem = (
                f"is {count}, which needs compute capability 7.5. On older GPUs, such as the V100, MPS "
                f"serves at most {MAX_MPS_REPLICAS_BEFORE_TURING} clients"
            )
            self._profile.conditions.append(self._message(f"{path}.replicas", problem))


def _describe_value(node: yaml.Node) -> str:
    value = value_of(node)
    if value is None or not node.value:
        return "empty"
    if isinstance(node, yaml.ScalarNode):
        return excerpt(value) if isinstance(value, str) else str(node.value)
    return "a list" if isinstance(node, yaml.SequenceNode) else "a mapping"


def _key_hint(name: str, rule: Keys) -> str:
    """Suggest a fix for an unknown key."""
    if exact := next((known for known in rule.fields if known.lower() == name.lower()), None):
        return f"Write `{exact}`: keys in this block are case-sensitive."
    if parent := next(parents_of(name), None):
        return f"Move it to {parent}."
    return suggestion(name, rule.fields).strip() or "Remove it."
