#!/bin/bash
# Starts the node. The argument is the folder that node.py prepared.
# The script joins the node's cgroups, and then runs itself again as PID 1 of new namespaces.
# When PID 1 ends, the kernel ends every process of the node and drops its mounts.
set -euo pipefail
folder=$1
data=$folder/data

if [[ $$ != 1 ]]; then
  for cgroup in "$folder"/cgroups/*; do
    echo $$ >"$cgroup/cgroup.procs"
  done
  exec unshare --mount --pid --cgroup --ipc --uts --fork --kill-child bash "$0" "$folder"
fi

# Until /proc is replaced, it gives this process's PID as the machine sees it.
read -r machine_pid _ </proc/self/stat
echo "$machine_pid" >"$folder/init.pid"
mount --no-mtab -t proc proc /proc
echo "$NODE_NAME" >/proc/sys/kernel/hostname

# The kubelet, containerd and the CNI plugins write to fixed paths in these folders.
for path in /run /var/lib /var/log; do
  mkdir -p "$data/host$path"
  mount --no-mtab --bind "$data/host$path" "$path"
done

# A sysfs that shows this network namespace, with the node's cgroups as the roots of the hierarchies.
staging=$data/cgroup
mkdir "$staging"
mount -t tmpfs cgroups "$staging"
for cgroup in "$folder"/cgroups/*; do
  hierarchy=${cgroup##*/}
  mkdir "$staging/$hierarchy"
  mount --bind "$cgroup" "$staging/$hierarchy"
done
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
mount --move "$staging" /sys/fs/cgroup

# Only the network namespace's sysctls stay writable. The kubelet reads the values that it insists on from files.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
while read -r -d '' sysctl; do
  mount --bind "$folder/sysctls/$sysctl" "/proc/sys/$sysctl"
done < <(find "$folder/sysctls" -type f -printf '%P\0')

# The machine's OOM kills are not this node's.
mount --bind /dev/null /dev/kmsg
# For mount propagation to pods. unshare has already cut these mounts off from the machine's.
mount --make-rshared /

containerd --config "$folder/containerd.toml" &>"$folder/containerd.log" &
until ctr version &>/dev/null; do
  kill -0 $!
  sleep 0.1
done
kubelet --config "$folder/kubelet.json" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP" &>"$folder/kubelet.log" &
wait -n || true
tail -n 10 "$folder/containerd.log" "$folder/kubelet.log"
exit 1
