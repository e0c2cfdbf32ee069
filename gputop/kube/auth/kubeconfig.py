"""Find the cluster and user as kubectl does: from kubeconfig files, or else the pod's service account."""

import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import field
from msgspec.structs import replace

from gputop.model.cluster_ref import ClusterRef
from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import excerpt, printable, suggestion

MAX_KUBECONFIG_BYTES = 16 << 20
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
K3S_KUBECONFIG = Path("/etc/rancher/k3s/k3s.yaml")

T = TypeVar("T")


class Redacted(msgspec.Struct, frozen=True, rename="kebab"):
    """A struct whose repr shows no fields, because crash reports print local variables."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(…)"

    def __rich_repr__(self) -> Any:
        return ()


class KubeconfigCluster(Redacted, frozen=True):
    """The `cluster` of a kubeconfig entry: the API server's address, and how to connect to it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[dict[str, Any], ...] = ()


class ExecEnvVar(Redacted, frozen=True):
    """An environment variable for an exec credential plugin."""

    name: str
    value: str = ""


class ExecConfig(Redacted, frozen=True, rename="camel"):
    """A kubeconfig user's `exec` section: how to run its exec credential plugin."""

    command: str
    api_version: str = "client.authentication.k8s.io/v1beta1"
    args: tuple[str | int, ...] = ()
    env: tuple[ExecEnvVar, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(Redacted, frozen=True):
    """A kubeconfig user's `auth-provider` section."""

    name: str = ""
    config: dict[str, str] = {}


class KubeconfigUser(Redacted, frozen=True):
    """The `user` of a kubeconfig entry: its credentials, and whom to impersonate."""

    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(msgspec.Struct, frozen=True):
    """The `context` of a kubeconfig entry: the names of a cluster, a user and a namespace."""

    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedEntry(Redacted, frozen=True):
    """A named cluster, user or context, and the file that defines it."""

    name: str
    body: object
    file: Path


class ClusterConfig(msgspec.Struct, frozen=True):
    """A resolved kubeconfig context, with its cluster and user. All file paths in it are absolute."""

    context: str
    server: str
    namespace: str = "default"
    cluster: KubeconfigCluster = KubeconfigCluster()
    user: KubeconfigUser = KubeconfigUser()
    user_entry: NamedEntry | None = None
    ref: ClusterRef | None = None
    """The flags that select this cluster and user again. None means the context's name alone."""
    undefined_user: str = ""
    """The context's user, if the kubeconfig does not define it. As with kubectl, no credentials are sent."""
    is_in_cluster: bool = False
    """It is that of this pod's service account."""


def load_config(
    kubeconfig: str | None = None, context: str | None = None, impersonate: str | None = None
) -> ClusterConfig | None:
    """Resolve the given or current context, or else the in-cluster configuration.

    Returns None if there is no kubeconfig and gputop is not running in a pod.
    """
    files = _MergedKubeconfig(kubeconfig)
    name = context or files.current
    if name:
        config: ClusterConfig | None = _resolve(files, name)
    elif files.entries["context"]:
        raise InputError(f"{files.names} sets no current-context. Pass --context with {files.choices()}.")
    elif kubeconfig:
        raise InputError(f"{files.names} defines no context. Pass a kubeconfig that kubectl can use.")
    else:
        config = _in_cluster()
    if config is None:
        return None
    if impersonate:
        ref = (config.ref or ClusterRef())._replace(as_user=impersonate)
        config = replace(config, user=replace(config.user, as_user=impersonate), ref=ref)
    return config


def list_contexts(kubeconfig: str | None = None) -> list[str]:
    return sorted(_MergedKubeconfig(kubeconfig).entries["context"])


def k3s_hint() -> str | None:
    """Return a sentence that points to k3s's kubeconfig, or None if this machine has none."""
    if not os.path.exists(K3S_KUBECONFIG):
        return None
    access = "" if os.access(K3S_KUBECONFIG, os.R_OK) else " (only root may read it)"
    return f"This machine runs k3s: pass --kubeconfig {K3S_KUBECONFIG}{access}."


def read_kubeconfig(path: Path) -> dict[str, Any]:
    """Parse one kubeconfig file, without validating its entries."""
    from gputop.util.yamlsafe import load_documents

    what = f"The kubeconfig {printable(str(path))}"
    data = read_bytes(path, what, MAX_KUBECONFIG_BYTES)
    document = next(iter(load_documents(decode_text(data, what), what)), {})
    if not isinstance(document, dict) or (document.get("kind") or "Config") != "Config":
        raise InputError(f"{what} is not of kind Config. A kubeconfig has clusters, users and contexts.")
    return document


def without_nulls(value: Any) -> Any:
    """Remove nulls recursively. Go reads null as an absent field, and writes it for an empty one."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    return value


class _MergedKubeconfig:
    """The merged kubeconfig files. The first file to set a name or the current context wins."""

    def __init__(self, explicit: str | None) -> None:
        if explicit:
            paths = [os.path.expanduser(explicit)]
        else:
            listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
            paths = [path for path in map(os.path.expanduser, listed.split(os.pathsep)) if _should_read(path)]
        self.names = printable("The kubeconfig " + os.pathsep.join(paths)) if paths else ""
        self.chosen = bool(explicit or os.environ.get("KUBECONFIG"))
        """False for the default file, which every shell finds by itself."""
        self.current = ""
        self.entries: dict[str, dict[str, NamedEntry]] = {"cluster": {}, "user": {}, "context": {}}
        for path in paths:
            self._add(Path(os.path.abspath(path)))

    def _add(self, path: Path) -> None:
        document = without_nulls(read_kubeconfig(path))
        self.current = self.current or str(document.get("current-context", ""))
        for kind, known in self.entries.items():
            items = document.get(kind + "s", [])
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise InputError(f"In the kubeconfig {path}, '{kind}s' must be a list of named entries.")
            for item in items:
                name = str(item.get("name", ""))
                known.setdefault(name, NamedEntry(name, item.get(kind, {}), path))

    def choices(self) -> str:
        names = sorted(self.entries["context"])
        return "one of: " + printable(", ".join(names[:8])) + (", …" if len(names) > 8 else "")

    def read(self, kind: str, name: str, type: type[T]) -> tuple[T, NamedEntry]:
        """Validate and return one cluster, user or context, with its entry.

        Only the entries in use are validated, so that a broken one does not affect other contexts.
        """
        known = self.entries[kind]
        if not self.names:
            raise InputError(f"There is no kubeconfig to find context {excerpt(name)} in. Pass --kubeconfig.")
        if name not in known:
            fix = f" Choose {self.choices()}." if kind == "context" and known else " Add it."
            raise InputError(f"{self.names} has no {kind} {excerpt(name)}.{suggestion(name, known) or fix}")
        entry = known[name]
        try:
            return msgspec.convert(entry.body, type), entry
        except msgspec.ValidationError as error:
            raise InputError(f"In the kubeconfig {entry.file}, {kind} {excerpt(name)}: {error}.") from None


def _should_read(path: str) -> bool:
    """True if the path should be read as a kubeconfig.

    An inaccessible file in $KUBECONFIG is not skipped, because the next one may name another cluster.
    """
    try:
        os.stat(path)
    except OSError as error:
        # A container's user often has a home that it may not enter, and no kubeconfig there.
        return isinstance(error, PermissionError) and bool(os.environ.get("KUBECONFIG"))
    return True


def _resolve(files: _MergedKubeconfig, name: str) -> ClusterConfig:
    context, context_entry = files.read("context", name, _Context)
    cluster, cluster_entry = files.read("cluster", context.cluster, KubeconfigCluster)
    cluster = _with_absolute_paths(cluster, cluster_entry, "certificate_authority")
    user, user_entry = KubeconfigUser(), None
    is_defined = context.user in files.entries["user"]
    if context.user and is_defined:
        user, user_entry = files.read("user", context.user, KubeconfigUser)
        user = _with_absolute_paths(user, user_entry, "token_file", "client_certificate", "client_key")
        if user.exec and os.sep in user.exec.command:
            user = replace(user, exec=_with_absolute_paths(user.exec, user_entry, "command"))
    server = _server_url(cluster, user, cluster_entry)
    # Another shell may not have this $KUBECONFIG, so name the file if one holds the whole context.
    paths = {entry.file for entry in (context_entry, cluster_entry, user_entry) if entry}
    ref = ClusterRef(str(context_entry.file) if files.chosen and len(paths) == 1 else None, name)
    undefined_user = "" if is_defined else context.user
    return ClusterConfig(
        printable(name),
        server,
        context.namespace or "default",
        cluster,
        user,
        user_entry,
        ref,
        undefined_user,
    )


S = TypeVar("S", bound=Redacted)


def _with_absolute_paths(part: S, entry: NamedEntry, *fields: str) -> S:
    """Make the paths in `fields` absolute, relative to the kubeconfig file that defines the entry."""
    paths = {name: str(entry.file.parent / value) for name in fields if (value := getattr(part, name))}
    return replace(part, **paths)


def _server_url(cluster: KubeconfigCluster, user: KubeconfigUser, entry: NamedEntry) -> str:
    server = cluster.server.strip()
    if "://" not in server:
        secure = (
            cluster.certificate_authority
            or cluster.certificate_authority_data
            or cluster.insecure_skip_tls_verify
            or user.client_certificate
            or user.client_certificate_data
        )
        server = f"{'https' if secure else 'http'}://{server}"
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and server.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"In the kubeconfig {entry.file}, cluster {excerpt(entry.name)} has no usable server. "
            "Write it like https://HOST:6443."
        )
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def _in_cluster() -> ClusterConfig | None:
    """Return the configuration for the pod's service account, or None outside a pod."""
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and os.path.exists(SERVICE_ACCOUNT / "token")):
        return None
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        namespace = ""
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = KubeconfigCluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    user = KubeconfigUser(token_file=str(SERVICE_ACCOUNT / "token"))
    # There is no context to name: kubectl and gputop both fall back to the service account.
    return ClusterConfig(
        "in-cluster", server, namespace or "default", cluster, user, ref=ClusterRef(), is_in_cluster=True
    )
