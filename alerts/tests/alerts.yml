# Made by `make generate` from tests/alerts. Run with `promtool test rules`.
rule_files: [../rules/guard.yml, ../rules/hardware.yml, ../rules/monitoring.yml, ../rules/recording.yml, ../rules/sharing.yml, ../rules/streaming.yml, ../rules/targets.yml]
group_eval_order: [gputop.cards, gputop.fleet, gputop.maintenance, gputop.driver, gputop.guard, gputop.hardware, gputop.monitoring, gputop.sharing, gputop.streaming, gputop.targets]
evaluation_interval: 1m
tests:
- name: GputopUtilizationLow
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_target_value{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",target="utilization"}', values: 0.68x65}
  - {series: 'gputop_gpu_target_value{cluster="fires",node="gpu-1",gpu="1",uuid="GPU-b",target="utilization"}', values: 0.9x65}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="utilization",bound="min"}', values: 0.8x65}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="1",uuid="GPU-b",name="utilization",bound="min"}', values: 0.8x65}
  - {series: 'gputop_gpu_target_value{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",target="utilization"}', values: 0.70x65}
  - {series: 'gputop_gpu_target_value{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b",target="utilization"}', values: 0.91x65}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="utilization",bound="min"}', values: 0.8x65}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b",name="utilization",bound="min"}', values: 0.8x65}
  - {series: 'gputop_gpu_target_value{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",target="utilization"}', values: 0.68x65}
  - {series: 'gputop_gpu_target_value{cluster="quiet-2",node="gpu-1",gpu="1",uuid="GPU-b",target="utilization"}', values: 0.9x65}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="utilization",bound="min"}', values: 0.5x65}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="1",uuid="GPU-b",name="utilization",bound="min"}', values: 0.8x65}
  alert_rule_test:
  - eval_time: 65m
    alertname: GputopUtilizationLow
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: 'The fleet''s GPUs are 79% busy, which is under the target.', command: gputop status, runbook_url: docs/runbooks.md#gputoputilizationlow}
- name: GputopSessionsOverTarget
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_target_value{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 9x20}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="min"}', values: 4x20}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 8x20}
  - {series: 'gputop_gpu_target_value{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 8x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="min"}', values: 4x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 8x20}
  - {series: 'gputop_gpu_target_value{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 1x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="min"}', values: 4x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 8x20}
  - {series: 'gputop_gpu_target_value{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 9x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="min"}', values: 4x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 12x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopSessionsOverTarget
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: 'gpu-1 GPU 0 has 9 sessions, which is over the target.', command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopsessionsovertarget}
- name: GputopOomTargetMissed
  interval: 1m
  input_series:
  - {series: 'gputop_cluster_target_value{cluster="fires",target="oom"}', values: 1x2}
  - {series: 'gputop_cluster_threshold{cluster="fires",name="oom",bound="max"}', values: '0x2'}
  - {series: 'gputop_cluster_threshold{cluster="fires",name="oom",bound="window"}', values: 86400x2}
  - {series: 'gputop_cluster_target_value{cluster="quiet-1",target="oom"}', values: '0x2'}
  - {series: 'gputop_cluster_threshold{cluster="quiet-1",name="oom",bound="max"}', values: '0x2'}
  - {series: 'gputop_cluster_threshold{cluster="quiet-1",name="oom",bound="window"}', values: 86400x2}
  - {series: 'gputop_cluster_target_value{cluster="quiet-2",target="oom"}', values: 1x2}
  - {series: 'gputop_cluster_threshold{cluster="quiet-2",name="oom",bound="max"}', values: 1x2}
  - {series: 'gputop_cluster_threshold{cluster="quiet-2",name="oom",bound="window"}', values: 86400x2}
  alert_rule_test:
  - eval_time: 2m
    alertname: GputopOomTargetMissed
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: 'The fleet has had 1 OOM kill(s) of GPU pods, which is over the target.', command: gputop status, runbook_url: docs/runbooks.md#gputopoomtargetmissed}
- name: GputopSchedulingSlow
  interval: 1m
  input_series:
  - {series: 'gputop_cluster_target_value{cluster="fires",target="scheduling"}', values: 6x20}
  - {series: 'gputop_cluster_threshold{cluster="fires",name="scheduling",bound="max"}', values: 5x20}
  - {series: 'gputop_cluster_target_value{cluster="quiet-1",target="scheduling"}', values: 5x20}
  - {series: 'gputop_cluster_threshold{cluster="quiet-1",name="scheduling",bound="max"}', values: 5x20}
  - {series: 'gputop_cluster_target_value{cluster="quiet-2",target="scheduling"}', values: 6x20}
  - {series: 'gputop_cluster_threshold{cluster="quiet-2",name="scheduling",bound="max"}', values: 30x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopSchedulingSlow
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: 'The fleet''s GPU pods wait 6s for a node, which is over the target.', command: gputop status, runbook_url: docs/runbooks.md#gputopschedulingslow}
- name: GputopPodOomKilled
  interval: 1m
  input_series:
  - {series: 'gputop_pod_last_oom_kill_timestamp_seconds{cluster="fires",node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: _x20 1170}
  - {series: 'gputop_pod_last_oom_kill_timestamp_seconds{cluster="quiet-1",node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: 300x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopPodOomKilled
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, namespace: vdi, pod: desk, container: app, severity: warning}
      exp_annotations: {summary: 'vdi/desk on gpu-1: container app was OOM killed 30s ago.', command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodoomkilled}
- name: GputopPodVramKilled
  interval: 1m
  input_series:
  - {series: 'gputop_pod_last_vram_kill_timestamp_seconds{cluster="fires",node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: _x20 1170}
  - {series: 'gputop_pod_last_vram_kill_timestamp_seconds{cluster="quiet-1",node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: 300x20}
  - {series: 'gputop_pod_last_oom_kill_timestamp_seconds{cluster="quiet-2",node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: 1170x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopPodVramKilled
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, namespace: vdi, pod: desk, container: app, severity: warning}
      exp_annotations: {summary: 'vdi/desk on gpu-1: container app ran out of VRAM and exited 30s ago.', command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodvramkilled}
- name: GputopPodWaiting
  interval: 1m
  input_series:
  - {series: 'gputop_pod_waiting_seconds{cluster="fires",namespace="vdi",pod="desk"}', values: 960x2}
  - {series: 'gputop_pod_waiting_seconds{cluster="fires",namespace="vdi",pod="other"}', values: 950x2}
  - {series: 'gputop_cluster_threshold{cluster="fires",name="scheduling",bound="max"}', values: 5x2}
  - {series: 'gputop_pod_waiting_seconds{cluster="quiet-1",namespace="vdi",pod="desk"}', values: 900x2}
  - {series: 'gputop_pod_waiting_seconds{cluster="quiet-1",namespace="vdi",pod="other"}', values: 10x2}
  - {series: 'gputop_cluster_threshold{cluster="quiet-1",name="scheduling",bound="max"}', values: 5x2}
  - {series: 'gputop_pod_waiting_seconds{cluster="quiet-2",namespace="vdi",pod="desk"}', values: 960x2}
  - {series: 'gputop_pod_waiting_seconds{cluster="quiet-2",namespace="vdi",pod="other"}', values: 950x2}
  - {series: 'gputop_cluster_threshold{cluster="quiet-2",name="scheduling",bound="max"}', values: 3600x2}
  alert_rule_test:
  - eval_time: 2m
    alertname: GputopPodWaiting
    exp_alerts:
    - exp_labels: {cluster: fires, namespace: vdi, pod: desk, severity: warning}
      exp_annotations: {summary: 'vdi/desk has been Pending for 16m 0s, waiting for a GPU.', command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodwaiting}
- name: GputopAdmissionFailed
  interval: 1m
  input_series:
  - {series: 'gputop_node_admission_failed_pods{cluster="fires",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_admission_failed_pods{cluster="quiet-1",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_admission_failed_pods{cluster="quiet-2",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: 1x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopAdmissionFailed
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: The kubelet of gpu-1 has rejected 1 GPU pod(s)., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopadmissionfailed}
- name: GputopGpuLost
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x7 0x2}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x10}
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x9 0}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x10}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_gpu_up{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 0x5}
  - {series: 'gputop_source_up{cluster="quiet-2",node="gpu-1",role="node",source="nvml"}', values: 1x4 0x5}
  - {series: 'gputop_source_up{cluster="quiet-2",node="gpu-1",role="node",source="dcgm"}', values: 1x10}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-2",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_gpu_up{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 0x5}
  - {series: 'gputop_source_up{cluster="quiet-3",node="gpu-1",role="node",source="nvml"}', values: 1x10}
  - {series: 'gputop_node_driver_changing{cluster="quiet-3",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_node_unschedulable{cluster="quiet-3",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_gpu_up{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 0x5}
  - {series: 'gputop_source_up{cluster="quiet-4",node="gpu-1",role="node",source="nvml"}', values: '0x10'}
  - {series: 'gputop_source_up{cluster="quiet-4",node="gpu-1",role="node",source="dcgm"}', values: 1x4 0x5}
  - {series: 'gputop_node_driver_changing{cluster="quiet-4",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-4",node="gpu-1"}', values: 1x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopGpuLost
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: critical}
      exp_annotations: {summary: 'gpu-1 GPU 0 (GPU-a) is lost: 1 GPU no longer responds.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopgpulost}
- name: GputopDriverDown
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x6 0x3}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x6 0x3}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: 0x6 1x3}
  - {series: 'gputop_node_cordoned_by_guard{cluster="fires",node="gpu-1"}', values: _x7 1x2}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x6 0x3}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x6 0x3}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: 0x6 1x3}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopDriverDown
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s)., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopdriverdown}
- name: GputopDriverDown
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x6 0x3}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x6 0x3}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_driver_released{cluster="fires",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x8 0x1}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x8 0x1}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_driver_released{cluster="quiet-1",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_source_up{cluster="quiet-2",node="gpu-1",role="node",source="nvml"}', values: '0x10'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-2",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_driver_released{cluster="quiet-2",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_gpu_up{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x6 0x3}
  - {series: 'gputop_source_up{cluster="quiet-3",node="gpu-1",role="node",source="nvml"}', values: 1x6 0x3}
  - {series: 'gputop_node_unschedulable{cluster="quiet-3",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_node_driver_released{cluster="quiet-3",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_gpu_up{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x6 stale}
  - {series: 'gputop_source_up{cluster="quiet-4",node="gpu-1",role="node",source="nvml"}', values: 1x6 0x3}
  - {series: 'gputop_node_unschedulable{cluster="quiet-4",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_driver_released{cluster="quiet-4",node="gpu-1"}', values: 0x6 1x3}
  - {series: 'gputop_gpu_up{cluster="quiet-5",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x10}
  - {series: 'gputop_node_unschedulable{cluster="quiet-5",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_driver_released{cluster="quiet-5",node="gpu-1"}', values: '0x10'}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopDriverDown
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s)., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopdriverdown}
- name: GputopDriverDown
  interval: 1m
  input_series:
  - {series: 'gputop_node_gpus_expected{cluster="fires",node="gpu-1"}', values: 1x30}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x4 stale}
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: 1x4 0x2 1x22}
  - {series: 'gputop_node_slices_allocatable{cluster="fires",node="gpu-1",resource="nvidia.com/gpu"}', values: 8x4 0x25}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-1",node="gpu-1"}', values: 1x30}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x4 stale}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: 1x4 0x2 1x22}
  - {series: 'gputop_node_slices_allocatable{cluster="quiet-1",node="gpu-1",resource="nvidia.com/gpu"}', values: 8x30}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-2",node="gpu-1"}', values: 1x30}
  - {series: 'gputop_source_up{cluster="quiet-2",node="gpu-1",role="node",source="nvml"}', values: 1x4 stale}
  - {series: 'gputop_node_ready{cluster="quiet-2",node="gpu-1"}', values: 1x4 0x14 1x10}
  - {series: 'gputop_node_slices_allocatable{cluster="quiet-2",node="gpu-1",resource="nvidia.com/gpu"}', values: 8x4 0x25}
  alert_rule_test:
  - eval_time: 30m
    alertname: GputopDriverDown
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s)., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopdriverdown}
- name: GputopNodeNotReady
  interval: 1m
  input_series:
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: 1x4 0x5}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_slices_requested{cluster="fires",node="gpu-1",resource="nvidia.com/gpu"}', values: 6x10}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: 1x5 0x4}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: '0x10'}
  - {series: 'gputop_node_slices_requested{cluster="quiet-1",node="gpu-1",resource="nvidia.com/gpu"}', values: 6x10}
  - {series: 'gputop_node_ready{cluster="quiet-2",node="gpu-1"}', values: 1x4 0x5}
  - {series: 'gputop_node_unschedulable{cluster="quiet-2",node="gpu-1"}', values: 1x10}
  - {series: 'gputop_node_slices_requested{cluster="quiet-2",node="gpu-1",resource="nvidia.com/gpu"}', values: 6x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopNodeNotReady
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: 'GPU node gpu-1 is not Ready, with 6 slice(s) in use.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopnodenotready}
- name: GputopNodeNotReady
  interval: 1m
  input_series:
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: '0x140'}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: 0x9 1x130}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: '0x140'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: 0x19 1x120}
  alert_rule_test:
  - eval_time: 140m
    alertname: GputopNodeNotReady
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: 'GPU node gpu-1 is not Ready, with 0 slice(s) in use.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopnodenotready}
- name: GputopGpusMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_gpus_expected{cluster="fires",node="gpu-1"}', values: 2x15}
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x15}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x15}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-1",node="gpu-1"}', values: 2x15}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x15}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1x15}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x15}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-2",node="gpu-1"}', values: 2x15}
  - {series: 'gputop_gpu_up{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x15}
  - {series: 'gputop_gpu_up{cluster="quiet-2",node="gpu-1",gpu="1",uuid="GPU-b"}', values: '0x15'}
  - {series: 'gputop_source_up{cluster="quiet-2",node="gpu-1",role="node",source="nvml"}', values: 1x15}
  - {series: 'gputop_node_unschedulable{cluster="quiet-2",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-3",node="gpu-1"}', values: 2x15}
  - {series: 'gputop_source_up{cluster="quiet-3",node="gpu-1",role="node",source="nvml"}', values: '0x15'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-3",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-4",node="gpu-1"}', values: 2x15}
  - {series: 'gputop_gpu_up{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x15}
  - {series: 'gputop_source_up{cluster="quiet-4",node="gpu-1",role="node",source="nvml"}', values: 1x15}
  - {series: 'gputop_node_unschedulable{cluster="quiet-4",node="gpu-1"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopGpusMissing
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: gpu-1 has 1 GPU(s) fewer than expected., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopgpusmissing}
- name: GputopGpusMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_gpus_expected{cluster="fires",node="gpu-1"}', values: 1x40}
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: 1x4 0x2 1x32}
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 stale}
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="nvml"}', values: 1x4 stale _x4 1x29}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-1",node="gpu-1"}', values: 1x40}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: 1x4 0x2 1x32}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 stale _x14 1x19}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="nvml"}', values: 1x4 stale _x4 1x29}
  alert_rule_test:
  - eval_time: 40m
    alertname: GputopGpusMissing
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: gpu-1 has 1 GPU(s) fewer than expected., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopgpusmissing}
- name: GputopGpusMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_gpus_expected{cluster="fires",node="gpu-1"}', values: 2x4 stale _x4 1x30}
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 stale _x4 1x30}
  - {series: 'gputop_gpu_up{cluster="fires",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1x4 stale}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-1",node="gpu-1"}', values: 2x4 stale _x4 1x30}
  - {series: 'gputop_node_gpus_stated{cluster="quiet-1",node="gpu-1"}', values: _x35 1x5}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x4 stale _x4 1x30}
  - {series: 'gputop_gpu_up{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1x4 stale}
  alert_rule_test:
  - eval_time: 40m
    alertname: GputopGpusMissing
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: critical}
      exp_annotations: {summary: gpu-1 has 1 GPU(s) fewer than expected., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopgpusmissing}
- name: GputopXidHardware
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",xid="79",class="hardware"}', values: _x6 360x14}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",xid="43",class="info"}', values: _x6 360x14}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",xid="79",class="hardware"}', values: _x5 300x15}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",xid="43",class="info"}', values: _x6 360x14}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",xid="43",class="info"}', values: _x6 360x14}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopXidHardware
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, xid: '79', severity: critical}
      exp_annotations: {summary: 'gpu-1 GPU 0 reported XID 79, a hardware fault, 14m 0s ago.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopxidhardware}
- name: GputopRecoveryNeeded
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_recovery_action_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",action="reboot_node"}', values: 1x10}
  - {series: 'gputop_gpu_recovery_action_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",action="none"}', values: 1x10}
  - {series: 'gputop_gpu_recovery_action_info{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",action="recover_imex_domain"}', values: 1x10}
  - {series: 'gputop_gpu_recovery_action_info{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",action="reboot_node"}', values: _x8 1x2}
  - {series: 'gputop_gpu_recovery_action_info{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",action="none"}', values: 1x7 stale}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopRecoveryNeeded
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, action: reboot_node, severity: critical}
      exp_annotations: {summary: 'The driver asks for reboot_node on gpu-1 GPU 0: 1 GPU is unfit for new work.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputoprecoveryneeded}
- name: GputopXidWarning
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",xid="94",class="warning"}', values: _x6 360x14}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",xid="94",class="warning"}', values: _x5 300x15}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopXidWarning
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, xid: '94', severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 reported XID 94 14m 0s ago., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopxidwarning}
- name: GputopXidApplication
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",xid="31",class="application"}', values: _x6 360x14}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",xid="31",class="application"}', values: _x5 300x15}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopXidApplication
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, xid: '31', severity: info}
      exp_annotations: {summary: A program on gpu-1 GPU 0 caused XID 31 14m 0s ago., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopxidapplication}
- name: GputopEccUncorrected
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_ecc_errors_total{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 2x19 3x10}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",kind="corrected"}', values: 0+5x30}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 2x30}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",kind="corrected"}', values: 0+5x30}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 2x9 3x20}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",kind="corrected"}', values: 0+5x30}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 2x19 0x10}
  - {series: 'gputop_gpu_ecc_errors_total{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",kind="corrected"}', values: 0+5x30}
  alert_rule_test:
  - eval_time: 30m
    alertname: GputopEccUncorrected
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: critical}
      exp_annotations: {summary: gpu-1 GPU 0 has had 1 new uncorrected ECC error(s)., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopeccuncorrected}
- name: GputopRowRemapFailed
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_remap_failed{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x10}
  - {series: 'gputop_gpu_remap_failed{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: '0x10'}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopRowRemapFailed
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: critical}
      exp_annotations: {summary: gpu-1 GPU 0 has failed to remap bad memory (remap_failed is 1)., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputoprowremapfailed}
- name: GputopRowRemapPending
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_remap_pending{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x20}
  - {series: 'gputop_gpu_remap_pending{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: '0x20'}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopRowRemapPending
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 needs a reset to remap bad memory (remap_pending is 1)., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputoprowremappending}
- name: GputopSlicesUnhealthy
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",state="unhealthy"}', values: 1x15}
  - {series: 'gputop_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",state="free"}', values: 7x15}
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",state="unhealthy"}', values: '0x15'}
  - {series: 'gputop_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",state="free"}', values: 7x15}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",state="unhealthy"}', values: 1x15}
  - {series: 'gputop_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",state="free"}', values: 7x15}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopSlicesUnhealthy
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: The device plugin reports 1 unhealthy slice(s) on gpu-1 GPU 0., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopslicesunhealthy}
- name: GputopGpuHot
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_temperature_celsius{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 86x15}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="temperature",bound="max"}', values: 85x15}
  - {series: 'gputop_gpu_temperature_celsius{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 85x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="temperature",bound="max"}', values: 85x15}
  - {series: 'gputop_gpu_temperature_celsius{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 86x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="temperature",bound="max"}', values: 90x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopGpuHot
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 is at 86 °C., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopgpuhot}
- name: GputopGpuThrottled
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_throttled{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",reason="hw_thermal"}', values: 1x15}
  - {series: 'gputop_gpu_throttled{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",reason="power_cap"}', values: 1x15}
  - {series: 'gputop_gpu_throttled{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",reason="hw_thermal"}', values: 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0}
  - {series: 'gputop_gpu_throttled{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",reason="power_cap"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopGpuThrottled
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, reason: hw_thermal, severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 is throttled by hw_thermal 100% of the time., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopgputhrottled}
- name: GputopVramNearlyFull
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 960x10}
  - {series: 'gputop_gpu_other_memory_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",owner="host"}', values: 10x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 350x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 600x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other",kind="explicit"}', values: 600x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 950x10}
  - {series: 'gputop_gpu_other_memory_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",owner="host"}', values: 10x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 350x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 600x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other",kind="explicit"}', values: 600x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 500x7 960x2}
  - {series: 'gputop_gpu_other_memory_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",owner="host"}', values: 10x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 350x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 600x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other",kind="explicit"}', values: 600x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramNearlyFull
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, severity: warning}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 is 96% full; vdi/desk is furthest over its VRAM budget., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopvramnearlyfull}
- name: GputopVramNearlyFull
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 990x10}
  - {series: 'gputop_gpu_other_memory_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",owner="host"}', values: 890x10}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 100x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",sharing="none"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 990x10}
  - {series: 'gputop_gpu_other_memory_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",owner="host"}', values: '0x10'}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 990x10}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 1000x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramNearlyFull
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, owner: host, severity: warning}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 is 99% full; the largest excess is host memory., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopvramnearlyfull}
- name: GputopVramNearlyFull
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="mps"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 960x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",sharing="mps"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 950x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramNearlyFull
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 is 96% full., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopvramnearlyfull}
- name: GputopVramNearlyFull
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="mig-time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 990x10}
  - {series: 'gputop_mig_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 500x10}
  - {series: 'gputop_mig_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 480x10}
  - {series: 'gputop_slice_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1",slice="0"}', values: 1x10}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1"}', values: 1x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",sharing="mig-time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 990x10}
  - {series: 'gputop_mig_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 500x10}
  - {series: 'gputop_mig_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 475x10}
  - {series: 'gputop_slice_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1",slice="0"}', values: 1x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1"}', values: 1x10}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x10}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x10}
  - {series: 'gputop_gpu_info{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",sharing="mig-time-slicing"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 990x10}
  - {series: 'gputop_mig_memory_total_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 500x10}
  - {series: 'gputop_mig_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 480x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1"}', values: 1x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramNearlyFull
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, mig: '1', severity: warning}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 MIG 1 is 96% full., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopvramnearlyfull}
- name: GputopVramFilling
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 840x10}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 9x10}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 9x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 840x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 9x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramFilling
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, severity: critical}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 will be full in 14m 0s; vdi/desk grows fastest., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputopvramfilling}
- name: GputopVramFilling
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 840x10}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x10'}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x10}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x10}
  - {series: 'gputop_pod_gpu_memory_growth_bytes_per_second{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x10'}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopVramFilling
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: critical}
      exp_annotations: {summary: VRAM of gpu-1 GPU 0 will be full in 14m 0s., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopvramfilling}
- name: GputopPodOverBudget
  interval: 1m
  input_series:
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 4096x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="explicit"}', values: 2048x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 2048x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="explicit"}', values: 2048x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopPodOverBudget
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, kind: explicit, severity: warning}
      exp_annotations: {summary: vdi/desk is 2kiB over its VRAM budget on gpu-1 GPU 0., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodoverbudget}
- name: GputopPodOverBudget
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x15}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x15}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x15}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 960x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 625x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x15}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x15}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x15}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 950x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 625x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopPodOverBudget
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, kind: fair_share, severity: warning}
      exp_annotations: {summary: vdi/desk is 500B over its VRAM budget on gpu-1 GPU 0., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodoverbudget}
- name: GputopPodOverBudget
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x15}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x15}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x15}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 480x15}
  - {series: 'gputop_mig_memory_total_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 500x15}
  - {series: 'gputop_mig_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 480x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1"}', values: 450x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1",kind="fair_share"}', values: 250x15}
  - {series: 'gputop_gpu_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1100x15}
  - {series: 'gputop_gpu_memory_reserved_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 100x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x15}
  - {series: 'gputop_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 970x15}
  - {series: 'gputop_mig_memory_total_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 500x15}
  - {series: 'gputop_mig_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",mig="1"}', values: 475x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1"}', values: 450x15}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",mig="1",kind="fair_share"}', values: 250x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopPodOverBudget
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, mig: '1', kind: fair_share, severity: warning}
      exp_annotations: {summary: vdi/desk is 200B over its VRAM budget on gpu-1 GPU 0 MIG 1., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputoppodoverbudget}
- name: GputopStarvationSuspected
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x20}
  - {series: 'gputop_gpu_utilization_ratio{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.96x20}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x20}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.82x20}
  - {series: 'gputop_pod_gpu_idle{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 0.12x20}
  - {series: 'gputop_pod_gpu_idle{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x20'}
  - {series: 'gputop_gpu_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x20}
  - {series: 'gputop_gpu_utilization_ratio{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.94x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x20}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.82x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 0.12x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x20'}
  - {series: 'gputop_gpu_info{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x20}
  - {series: 'gputop_gpu_utilization_ratio{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.96x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x20}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.82x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 0.13x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x20'}
  - {series: 'gputop_gpu_info{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x20}
  - {series: 'gputop_gpu_utilization_ratio{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.96x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x20}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.82x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x20}
  - {series: 'gputop_gpu_utilization_ratio{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.96x20}
  - {series: 'gputop_gpu_threshold{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x20}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.82x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x20'}
  - {series: 'gputop_pod_gpu_utilization_ratio{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 0.12x20}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-4",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x20'}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopStarvationSuspected
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 is saturated and 1 active pod(s) get little GPU time; vdi/desk uses the most., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopstarvationsuspected}
- name: GputopUseWithoutSlice
  interval: 1m
  input_series:
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1048576x15}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x15'}
  - {series: 'gputop_pod_gpu_allowed_without_slice{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x15'}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1048576x15}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x15'}
  - {series: 'gputop_pod_gpu_allowed_without_slice{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x15}
  - {series: 'gputop_pod_gpu_memory_used_bytes{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1048576x15}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopUseWithoutSlice
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, severity: warning}
      exp_annotations: {summary: vdi/desk holds no slice and uses 1MiB of gpu-1 GPU 0., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputopusewithoutslice}
- name: GputopOversubscribed
  interval: 1m
  input_series:
  - {series: 'gputop_node_slices_oversubscribed{cluster="fires",node="gpu-1",resource="nvidia.com/gpu"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_slices_oversubscribed{cluster="quiet-1",node="gpu-1",resource="nvidia.com/gpu"}', values: '0x20'}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_slices_oversubscribed{cluster="quiet-2",node="gpu-1",resource="nvidia.com/gpu"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: 1x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopOversubscribed
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, resource: nvidia.com/gpu, severity: warning}
      exp_annotations: {summary: Pods on gpu-1 hold 1 more nvidia.com/gpu than is allocatable., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopoversubscribed}
- name: GputopIdleHolder
  interval: 1m
  input_series:
  - {series: 'gputop_pod_gpu_quiet_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0+60x70}
  - {series: 'gputop_pod_gpu_idle{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0x9 1x60}
  - {series: 'gputop_pod_gpu_slices{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x70}
  - {series: 'gputop_pod_gpu_quiet_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0+60x70}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0x10 1x59}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x70}
  - {series: 'gputop_pod_gpu_quiet_seconds{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0+60x70}
  - {series: 'gputop_pod_gpu_idle{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x70}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x70'}
  - {series: 'gputop_pod_gpu_quiet_seconds{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0+60x70}
  - {series: 'gputop_pod_gpu_slices{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x70}
  alert_rule_test:
  - eval_time: 70m
    alertname: GputopIdleHolder
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, namespace: vdi, pod: desk, severity: info}
      exp_annotations: {summary: vdi/desk holds a slice of gpu-1 GPU 0 and has been idle for 1h 10m 0s., command: gputop why vdi/desk, runbook_url: docs/runbooks.md#gputopidleholder}
- name: GputopSteeringTaintLeft
  interval: 1m
  input_series:
  - {series: 'gputop_node_steering_taints{cluster="fires",node="gpu-1",state="expired"}', values: 1x10}
  - {series: 'gputop_node_steering_taints{cluster="fires",node="gpu-1",state="active"}', values: '0x10'}
  - {series: 'gputop_node_steering_taints{cluster="quiet-1",node="gpu-1",state="expired"}', values: '0x10'}
  - {series: 'gputop_node_steering_taints{cluster="quiet-1",node="gpu-1",state="active"}', values: 1x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopSteeringTaintLeft
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: A rebalance or a guard that was killed left 1 taint(s) on gpu-1., command: gputop rebalance --cleanup --dry-run, runbook_url: docs/runbooks.md#gputopsteeringtaintleft}
- name: GputopEncoderSaturated
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_encoder_utilization_ratio{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.91x15}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_saturated",bound="max"}', values: 0.9x15}
  - {series: 'gputop_gpu_encoder_utilization_ratio{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.89x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_saturated",bound="max"}', values: 0.9x15}
  - {series: 'gputop_gpu_encoder_utilization_ratio{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.91x15}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_saturated",bound="max"}', values: 0.95x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopEncoderSaturated
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: The encoder of gpu-1 GPU 0 is 91% busy., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopencodersaturated}
- name: GputopEncoderLatencyHigh
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_encoder_latency_seconds{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.051x10}
  - {series: 'gputop_gpu_encoder_sessions{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 2x10}
  - {series: 'gputop_gpu_threshold{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_latency",bound="max"}', values: 0.05x10}
  - {series: 'gputop_gpu_encoder_latency_seconds{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.049x10}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 2x10}
  - {series: 'gputop_gpu_threshold{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_latency",bound="max"}', values: 0.05x10}
  - {series: 'gputop_gpu_encoder_latency_seconds{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.051x10}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: '0x10'}
  - {series: 'gputop_gpu_threshold{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_latency",bound="max"}', values: 0.05x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: GputopEncoderLatencyHigh
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, gpu: '0', uuid: GPU-a, severity: warning}
      exp_annotations: {summary: gpu-1 GPU 0 takes 51ms to encode a frame., command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopencoderlatencyhigh}
- name: GputopEncoderSessionCap
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_encoder_sessions{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 5x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="fires",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 3x5}
  - {series: 'gputop_gpu_mode_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",geforce="true"}', values: 1x5}
  - {series: 'gputop_gpu_mode_info{cluster="fires",node="gpu-1",gpu="1",uuid="GPU-b",geforce="true"}', values: 1x5}
  - {series: 'gputop_node_encoder_session_limit{cluster="fires",node="gpu-1"}', values: 8x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 5x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 2x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a",geforce="true"}', values: 1x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-1",node="gpu-1",gpu="1",uuid="GPU-b",geforce="true"}', values: 1x5}
  - {series: 'gputop_node_encoder_session_limit{cluster="quiet-1",node="gpu-1"}', values: 8x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 5x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-2",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 3x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-2",node="gpu-1",gpu="0",uuid="GPU-a",geforce="true"}', values: 1x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-2",node="gpu-1",gpu="1",uuid="GPU-b",geforce="false"}', values: 1x5}
  - {series: 'gputop_node_encoder_session_limit{cluster="quiet-2",node="gpu-1"}', values: 8x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 5x5}
  - {series: 'gputop_gpu_encoder_sessions{cluster="quiet-3",node="gpu-1",gpu="1",uuid="GPU-b"}', values: 3x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-3",node="gpu-1",gpu="0",uuid="GPU-a",geforce="true"}', values: 1x5}
  - {series: 'gputop_gpu_mode_info{cluster="quiet-3",node="gpu-1",gpu="1",uuid="GPU-b",geforce="true"}', values: 1x5}
  alert_rule_test:
  - eval_time: 5m
    alertname: GputopEncoderSessionCap
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: 'gpu-1 has 8 NVENC sessions open, which is its limit; the next will fail.', command: gputop why node/gpu-1, runbook_url: docs/runbooks.md#gputopencodersessioncap}
- name: GputopExporterMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_gpus_expected{cluster="fires",node="gpu-1"}', values: 4x20}
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-1",node="gpu-1"}', values: 4x20}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_exporter_info{cluster="quiet-1",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-2",node="gpu-1"}', values: 4x20}
  - {series: 'gputop_node_ready{cluster="quiet-2",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-3",node="gpu-1"}', values: 4x20}
  - {series: 'gputop_node_ready{cluster="quiet-3",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_info{cluster="quiet-3",node="gpu-1",sharing="passthrough"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="quiet-3",node="gpu-1"}', values: '0x20'}
  - {series: 'gputop_node_gpus_expected{cluster="quiet-4",node="gpu-1"}', values: 4x20}
  - {series: 'gputop_node_ready{cluster="quiet-4",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_driver_changing{cluster="quiet-4",node="gpu-1"}', values: 1x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopExporterMissing
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: 'gpu-1 is Ready, but no exporter reports on its GPUs (at least 4).', command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopexportermissing}
- name: GputopExporterMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_ready{cluster="fires",node="gpu-1"}', values: 1x25}
  - {series: 'gputop_node_info{cluster="fires",node="gpu-1",sharing="vgpu"}', values: 1x25}
  - {series: 'gputop_gpu_info{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a",sharing="vgpu"}', values: 1x2 stale}
  - {series: 'gputop_node_ready{cluster="quiet-1",node="gpu-1"}', values: 1x25}
  - {series: 'gputop_node_info{cluster="quiet-1",node="gpu-1",sharing="vgpu"}', values: 1x25}
  alert_rule_test:
  - eval_time: 25m
    alertname: GputopExporterMissing
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: 'gpu-1 is Ready, but no exporter reports on its GPUs (at least 1).', command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopexportermissing}
- name: GputopClusterRoleMissing
  interval: 1m
  input_series:
  - {series: 'gputop_node_exporter_info{cluster="fires",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_node_exporter_info{cluster="quiet-1",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_build_info{cluster="quiet-1",role="cluster"}', values: 1x20}
  - {series: 'gputop_node_exporter_info{cluster="quiet-2",node="gpu-1"}', values: 1x20}
  - {series: 'gputop_build_info{cluster="quiet-2",role="cluster"}', values: 1x9 stale}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopClusterRoleMissing
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: 'The cluster exporter is not reporting; 1 node exporter(s) are. OOM kills, Pending pods and missing nodes cannot be detected.', command: gputop doctor, runbook_url: docs/runbooks.md#gputopclusterrolemissing}
- name: GputopClusterRoleMissing
  interval: 1m
  input_series:
  - {series: 'gputop_build_info{cluster="fires",role="cluster"}', values: 1x4 stale}
  - {series: 'gputop_build_info{cluster="quiet-1",role="cluster"}', values: 1x25}
  alert_rule_test:
  - eval_time: 25m
    alertname: GputopClusterRoleMissing
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: 'The cluster exporter is not reporting; 0 node exporter(s) are. OOM kills, Pending pods and missing nodes cannot be detected.', command: gputop doctor, runbook_url: docs/runbooks.md#gputopclusterrolemissing}
- name: GputopSourceDown
  interval: 1m
  input_series:
  - {series: 'gputop_source_up{cluster="fires",node="gpu-1",role="node",source="kubelet"}', values: 1x4 0x10}
  - {series: 'gputop_source_last_success_timestamp_seconds{cluster="fires",node="gpu-1",role="node",source="kubelet"}', values: 240x15}
  - {series: 'gputop_node_unschedulable{cluster="fires",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_source_up{cluster="quiet-1",node="gpu-1",role="node",source="kubelet"}', values: 1x5 0x9}
  - {series: 'gputop_source_last_success_timestamp_seconds{cluster="quiet-1",node="gpu-1",role="node",source="kubelet"}', values: 300x15}
  - {series: 'gputop_node_unschedulable{cluster="quiet-1",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_node_unschedulable{cluster="quiet-2",node="gpu-1"}', values: '0x15'}
  - {series: 'gputop_source_up{cluster="quiet-3",node="gpu-1",role="node",source="kubelet"}', values: 1x4 0x10}
  - {series: 'gputop_source_last_success_timestamp_seconds{cluster="quiet-3",node="gpu-1",role="node",source="kubelet"}', values: 240x15}
  - {series: 'gputop_node_unschedulable{cluster="quiet-3",node="gpu-1"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopSourceDown
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, role: node, source: kubelet, severity: warning}
      exp_annotations: {summary: The exporter on gpu-1 has had no response from kubelet for 11m 0s., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopsourcedown}
- name: GputopSourceDown
  interval: 1m
  input_series:
  - {series: 'gputop_source_up{cluster="fires",role="cluster",source="kubernetes"}', values: '0x15'}
  - {series: 'gputop_source_up{cluster="quiet-1",role="cluster",source="kubernetes"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopSourceDown
    exp_alerts:
    - exp_labels: {cluster: fires, role: cluster, source: kubernetes, severity: warning}
      exp_annotations: {summary: The cluster exporter has had no response from kubernetes since it started., command: gputop doctor, runbook_url: docs/runbooks.md#gputopsourcedown}
- name: GputopGuardBreakerOpen
  interval: 1m
  input_series:
  - {series: 'gputop_guard_breaker_open{cluster="fires"}', values: 1x5}
  - {series: 'gputop_guard_cordoned_nodes{cluster="fires"}', values: 2x5}
  - {series: 'gputop_guard_breaker_open{cluster="quiet-1"}', values: '0x5'}
  - {series: 'gputop_guard_cordoned_nodes{cluster="quiet-1"}', values: 2x5}
  alert_rule_test:
  - eval_time: 5m
    alertname: GputopGuardBreakerOpen
    exp_alerts:
    - exp_labels: {cluster: fires, severity: critical}
      exp_annotations: {summary: 'The guard''s breaker is open, with 2 node(s) cordoned. It cordons and evicts nothing more.', command: gputop guard --status, runbook_url: docs/runbooks.md#gputopguardbreakeropen}
- name: GputopGuardAbsent
  interval: 1m
  input_series:
  - {series: 'gputop_guard_leader{cluster="fires",instance="a"}', values: 1x4 0x15}
  - {series: 'gputop_guard_leader{cluster="quiet-1",instance="a"}', values: 1x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopGuardAbsent
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: No guard leads; 1 replica(s) are running., command: gputop guard --status, runbook_url: docs/runbooks.md#gputopguardabsent}
- name: GputopGuardAbsent
  interval: 1m
  input_series:
  - {series: 'gputop_guard_leader{cluster="fires",instance="a"}', values: 1x4 stale}
  - {series: 'gputop_guard_leader{cluster="quiet-1",instance="a"}', values: 1x25}
  alert_rule_test:
  - eval_time: 25m
    alertname: GputopGuardAbsent
    exp_alerts:
    - exp_labels: {cluster: fires, severity: warning}
      exp_annotations: {summary: No guard leads; 0 replica(s) are running., command: gputop guard --status, runbook_url: docs/runbooks.md#gputopguardabsent}
- name: GputopGuardPolicyStuck
  interval: 1m
  input_series:
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="fires",policy="faults",mode="act"}', values: 1860x5}
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="fires",policy="idle",mode="report"}', values: 9000x5}
  - {series: 'gputop_guard_breaker_open{cluster="fires"}', values: '0x5'}
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="quiet-1",policy="faults",mode="act"}', values: 1700x5}
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="quiet-1",policy="idle",mode="report"}', values: 9000x5}
  - {series: 'gputop_guard_breaker_open{cluster="quiet-1"}', values: '0x5'}
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="quiet-2",policy="faults",mode="act"}', values: 1860x5}
  - {series: 'gputop_guard_policy_stuck_seconds{cluster="quiet-2",policy="idle",mode="report"}', values: 9000x5}
  - {series: 'gputop_guard_breaker_open{cluster="quiet-2"}', values: 1x5}
  alert_rule_test:
  - eval_time: 5m
    alertname: GputopGuardPolicyStuck
    exp_alerts:
    - exp_labels: {cluster: fires, policy: faults, severity: warning}
      exp_annotations: {summary: The guard's faults policy has been unable to do its work for 31m 0s., command: gputop guard --status, runbook_url: docs/runbooks.md#gputopguardpolicystuck}
- name: GputopProcessListBlind
  interval: 1m
  input_series:
  - {series: 'gputop_gpu_process_list_blind{cluster="fires",node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x20}
  - {series: 'gputop_gpu_process_list_blind{cluster="quiet-1",node="gpu-1",gpu="0",uuid="GPU-a"}', values: '0x20'}
  alert_rule_test:
  - eval_time: 20m
    alertname: GputopProcessListBlind
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: The exporter on gpu-1 cannot see the processes on 1 busy GPU(s)., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopprocesslistblind}
- name: GputopWorkloadLabelsLost
  interval: 1m
  input_series:
  - {series: 'gputop_pod_info{cluster="fires",node="gpu-1",job="pods",namespace="gputop",pod="gputop-x",exported_namespace="vdi",exported_pod="desk"}', values: 1x15}
  - {series: 'gputop_pod_info{cluster="quiet-1",node="gpu-1",job="pods",namespace="vdi",pod="desk"}', values: 1x15}
  alert_rule_test:
  - eval_time: 15m
    alertname: GputopWorkloadLabelsLost
    exp_alerts:
    - exp_labels: {cluster: fires, job: pods, severity: warning}
      exp_annotations: {summary: Job pods overwrites or drops the name or namespace of 1 GPU pod(s)., command: gputop doctor, runbook_url: docs/runbooks.md#gputopworkloadlabelslost}
- name: GputopDriverChangeStuck
  interval: 1m
  input_series:
  - {series: 'gputop_node_driver_changing{cluster="fires",node="gpu-1"}', values: 0x9 1x130}
  - {series: 'gputop_node_driver_changing{cluster="quiet-1",node="gpu-1"}', values: 0x19 1x120}
  - {series: 'gputop_node_driver_changing{cluster="quiet-2",node="gpu-1"}', values: 0x9 1x120 0x9}
  alert_rule_test:
  - eval_time: 140m
    alertname: GputopDriverChangeStuck
    exp_alerts:
    - exp_labels: {cluster: fires, node: gpu-1, severity: warning}
      exp_annotations: {summary: gpu-1 has been changing its driver or MIG layout for over 2h 0m 0s., command: gputop doctor gpu-1, runbook_url: docs/runbooks.md#gputopdriverchangestuck}
