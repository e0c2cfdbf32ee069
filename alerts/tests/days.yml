# Made by `make generate` from tests/alerts. Run with `promtool test rules`.
rule_files: [../rules/guard.yml, ../rules/hardware.yml, ../rules/monitoring.yml, ../rules/recording.yml, ../rules/sharing.yml, ../rules/streaming.yml, ../rules/targets.yml]
group_eval_order: [gputop.cards, gputop.fleet, gputop.maintenance, gputop.driver, gputop.guard, gputop.hardware, gputop.monitoring, gputop.sharing, gputop.streaming, gputop.targets]
evaluation_interval: 1m
tests:
- name: a busy day
  interval: 1m
  input_series:
  - {series: 'gputop_build_info{role="cluster"}', values: 1x180}
  - {series: 'gputop_cluster_threshold{name="oom",bound="max"}', values: '0x180'}
  - {series: 'gputop_cluster_threshold{name="scheduling",bound="max"}', values: 5x180}
  - {series: 'gputop_gpu_info{node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x180}
  - {series: 'gputop_gpu_up{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x180}
  - {series: 'gputop_gpu_memory_total_bytes{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1000x180}
  - {series: 'gputop_gpu_ecc_errors_total{node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 1x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="utilization",bound="min"}', values: 0.8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_saturated",bound="max"}', values: 0.9x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="temperature",bound="max"}', values: 85x180}
  - {series: 'gputop_gpu_info{node="gpu-1",gpu="1",uuid="GPU-b",sharing="none"}', values: 1x180}
  - {series: 'gputop_gpu_up{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1x180}
  - {series: 'gputop_gpu_memory_total_bytes{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1000x180}
  - {series: 'gputop_gpu_ecc_errors_total{node="gpu-1",gpu="1",uuid="GPU-b",kind="uncorrected"}', values: 1x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="utilization",bound="min"}', values: 0.8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="sessions",bound="max"}', values: 8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="memory_full",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="saturated",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="encoder_saturated",bound="max"}', values: 0.9x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="temperature",bound="max"}', values: 85x180}
  - {series: 'gputop_node_ready{node="gpu-1"}', values: 1x180}
  - {series: 'gputop_node_unschedulable{node="gpu-1"}', values: '0x180'}
  - {series: 'gputop_node_gpus_expected{node="gpu-1"}', values: 2x180}
  - {series: 'gputop_node_exporter_info{node="gpu-1"}', values: 1x180}
  - {series: 'gputop_source_up{node="gpu-1",role="node",source="nvml"}', values: 1x180}
  - {series: 'gputop_gpu_utilization_ratio{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.99x180}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="0",uuid="GPU-a",target="utilization"}', values: 0.97x180}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 8x180}
  - {series: 'gputop_gpu_memory_used_bytes{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 900x180}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{node="gpu-1",gpu="0",uuid="GPU-a"}', values: _x30 300 240 stale}
  - {series: 'gputop_gpu_encoder_utilization_ratio{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 0.7x59 0.97x29 0.7x90}
  - {series: 'gputop_gpu_temperature_celsius{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 83x180}
  - {series: 'gputop_gpu_throttled{node="gpu-1",gpu="0",uuid="GPU-a",reason="power_cap"}', values: 1x180}
  - {series: 'gputop_gpu_xid_last_timestamp_seconds{node="gpu-1",gpu="0",uuid="GPU-a",xid="13",class="application"}', values: _x40 2400x140}
  - {series: 'gputop_gpu_ecc_errors_total{node="gpu-1",gpu="0",uuid="GPU-a",kind="corrected"}', values: 0+1x180}
  - {series: 'gputop_pod_gpu_slices{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x180}
  - {series: 'gputop_pod_gpu_memory_used_bytes{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 500x180}
  - {series: 'gputop_pod_gpu_memory_budget_bytes{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk",kind="fair_share"}', values: 125x180}
  - {series: 'gputop_pod_gpu_utilization_ratio{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 0.6x180}
  - {series: 'gputop_pod_gpu_idle{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: '0x180'}
  - {series: 'gputop_pod_gpu_slices{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x180'}
  - {series: 'gputop_pod_gpu_allowed_without_slice{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 1x180}
  - {series: 'gputop_pod_gpu_utilization_ratio{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: 0.39x180}
  - {series: 'gputop_pod_gpu_idle{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="other"}', values: '0x180'}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="1",uuid="GPU-b",target="utilization"}', values: 1x180}
  - {series: 'gputop_gpu_memory_used_bytes{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 0+99x10 990x169}
  - {series: 'gputop_gpu_memory_time_to_full_seconds{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 600-60x9 stale}
  - {series: 'gputop_pod_gpu_slices{node="gpu-1",gpu="1",uuid="GPU-b",namespace="ml",pod="train"}', values: 1x180}
  - {series: 'gputop_cluster_target_value{target="scheduling"}', values: 2x59 40x59 2x60}
  - {series: 'gputop_cluster_target_value{target="oom"}', values: 0x89 1x90}
  - {series: 'gputop_pod_last_oom_kill_timestamp_seconds{node="gpu-1",namespace="vdi",pod="desk",container="app"}', values: _x90 5400x90}
  promql_expr_test:
  - expr: group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[180m]))
    eval_time: 180m
    exp_samples:
    - {labels: '{alertname="GputopEncoderSaturated"}', value: 1}
    - {labels: '{alertname="GputopOomTargetMissed"}', value: 1}
    - {labels: '{alertname="GputopPodOomKilled"}', value: 1}
    - {labels: '{alertname="GputopSchedulingSlow"}', value: 1}
    - {labels: '{alertname="GputopXidApplication"}', value: 1}
- name: a quiet night, with a node scaled away
  interval: 1m
  input_series:
  - {series: 'gputop_build_info{role="cluster"}', values: 1x180}
  - {series: 'gputop_cluster_threshold{name="oom",bound="max"}', values: '0x180'}
  - {series: 'gputop_cluster_threshold{name="scheduling",bound="max"}', values: 5x180}
  - {series: 'gputop_gpu_info{node="gpu-1",gpu="0",uuid="GPU-a",sharing="time-slicing"}', values: 1x180}
  - {series: 'gputop_gpu_up{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1x180}
  - {series: 'gputop_gpu_memory_total_bytes{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 1000x180}
  - {series: 'gputop_gpu_ecc_errors_total{node="gpu-1",gpu="0",uuid="GPU-a",kind="uncorrected"}', values: 1x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="utilization",bound="min"}', values: 0.8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="sessions",bound="max"}', values: 8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="memory_full",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="saturated",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="encoder_saturated",bound="max"}', values: 0.9x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="0",uuid="GPU-a",name="temperature",bound="max"}', values: 85x180}
  - {series: 'gputop_gpu_info{node="gpu-1",gpu="1",uuid="GPU-b",sharing="none"}', values: 1x180}
  - {series: 'gputop_gpu_up{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1x180}
  - {series: 'gputop_gpu_memory_total_bytes{node="gpu-1",gpu="1",uuid="GPU-b"}', values: 1000x180}
  - {series: 'gputop_gpu_ecc_errors_total{node="gpu-1",gpu="1",uuid="GPU-b",kind="uncorrected"}', values: 1x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="utilization",bound="min"}', values: 0.8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="sessions",bound="max"}', values: 8x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="memory_full",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="saturated",bound="max"}', values: 0.95x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="encoder_saturated",bound="max"}', values: 0.9x180}
  - {series: 'gputop_gpu_threshold{node="gpu-1",gpu="1",uuid="GPU-b",name="temperature",bound="max"}', values: 85x180}
  - {series: 'gputop_node_ready{node="gpu-1"}', values: 1x180}
  - {series: 'gputop_node_unschedulable{node="gpu-1"}', values: '0x180'}
  - {series: 'gputop_node_gpus_expected{node="gpu-1"}', values: 2x180}
  - {series: 'gputop_node_exporter_info{node="gpu-1"}', values: 1x180}
  - {series: 'gputop_source_up{node="gpu-1",role="node",source="nvml"}', values: 1x180}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="0",uuid="GPU-a",target="utilization"}', values: '0x180'}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="0",uuid="GPU-a",target="sessions"}', values: 1x180}
  - {series: 'gputop_gpu_target_value{node="gpu-1",gpu="1",uuid="GPU-b",target="utilization"}', values: '0x180'}
  - {series: 'gputop_gpu_memory_used_bytes{node="gpu-1",gpu="0",uuid="GPU-a"}', values: 50x180}
  - {series: 'gputop_gpu_slices{node="gpu-1",gpu="0",uuid="GPU-a",state="free"}', values: 7x180}
  - {series: 'gputop_pod_gpu_slices{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x180}
  - {series: 'gputop_pod_gpu_idle{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 1x180}
  - {series: 'gputop_pod_gpu_quiet_seconds{node="gpu-1",gpu="0",uuid="GPU-a",namespace="vdi",pod="desk"}', values: 600+60x180}
  - {series: 'gputop_node_ready{node="gpu-2"}', values: 1x59 0x2 stale}
  - {series: 'gputop_node_exporter_info{node="gpu-2"}', values: 1x59 stale}
  promql_expr_test:
  - expr: group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[180m]))
    eval_time: 180m
    exp_samples:
    - {labels: '{alertname="GputopIdleHolder"}', value: 1}
    - {labels: '{alertname="GputopUtilizationLow"}', value: 1}
- name: a rolling driver upgrade
  interval: 1m
  input_series:
  - {series: 'gputop_build_info{role="cluster"}', values: 1x180}
  - {series: 'gputop_cluster_threshold{name="oom",bound="max"}', values: '0x180'}
  - {series: 'gputop_cluster_threshold{name="scheduling",bound="max"}', values: 5x180}
  - {series: 'gputop_node_gpus_expected{node="gpu-1"}', values: 1x180}
  - {series: 'gputop_node_driver_changing{node="gpu-1"}', values: 0x9 1x29 0x140}
  - {series: 'gputop_node_unschedulable{node="gpu-1"}', values: 0x10 1x28 0x140}
  - {series: 'gputop_node_ready{node="gpu-1"}', values: 1x17 0x7 1x154}
  - {series: 'gputop_node_slices_allocatable{node="gpu-1",resource="r"}', values: 8x12 0x27 8x139}
  - {series: 'gputop_node_slices_oversubscribed{node="gpu-1",resource="r"}', values: 0x12 2x27 0x139}
  - {series: 'gputop_node_exporter_info{node="gpu-1"}', values: 1x12 stale _x31 1x135}
  - {series: 'gputop_node_driver_released{node="gpu-1"}', values: 0x12 stale _x24 0x142}
  - {series: 'gputop_source_up{node="gpu-1",role="node",source="nvml"}', values: 1x12 stale _x31 1x135}
  - {series: 'gputop_gpu_up{node="gpu-1",gpu="0",uuid="gpu-1"}', values: 1x12 stale _x31 1x135}
  - {series: 'gputop_node_gpus_expected{node="gpu-2"}', values: 1x180}
  - {series: 'gputop_node_driver_changing{node="gpu-2"}', values: 0x39 1x29 0x110}
  - {series: 'gputop_node_unschedulable{node="gpu-2"}', values: 0x40 1x28 0x110}
  - {series: 'gputop_node_ready{node="gpu-2"}', values: 1x47 0x7 1x124}
  - {series: 'gputop_node_slices_allocatable{node="gpu-2",resource="r"}', values: 8x42 0x27 8x109}
  - {series: 'gputop_node_slices_oversubscribed{node="gpu-2",resource="r"}', values: 0x42 2x27 0x109}
  - {series: 'gputop_node_exporter_info{node="gpu-2"}', values: 1x180}
  - {series: 'gputop_node_driver_released{node="gpu-2"}', values: 0x42 1x24 0x112}
  - {series: 'gputop_source_up{node="gpu-2",role="node",source="nvml"}', values: 1x42 0x31 1x105}
  - {series: 'gputop_gpu_up{node="gpu-2",gpu="0",uuid="gpu-2"}', values: 1x42 0x31 1x105}
  - {series: 'gputop_node_gpus_expected{node="gpu-3"}', values: 1x180}
  - {series: 'gputop_node_driver_changing{node="gpu-3"}', values: 0x69 1x29 0x80}
  - {series: 'gputop_node_unschedulable{node="gpu-3"}', values: 0x70 1x28 0x80}
  - {series: 'gputop_node_ready{node="gpu-3"}', values: 1x77 0x7 1x94}
  - {series: 'gputop_node_slices_allocatable{node="gpu-3",resource="r"}', values: 8x72 0x27 8x79}
  - {series: 'gputop_node_slices_oversubscribed{node="gpu-3",resource="r"}', values: 0x72 2x27 0x79}
  - {series: 'gputop_node_exporter_info{node="gpu-3"}', values: 1x72 stale _x31 1x75}
  - {series: 'gputop_node_driver_released{node="gpu-3"}', values: 0x72 stale _x24 0x82}
  - {series: 'gputop_source_up{node="gpu-3",role="node",source="nvml"}', values: 1x72 stale _x31 1x75}
  - {series: 'gputop_gpu_up{node="gpu-3",gpu="0",uuid="gpu-3"}', values: 1x72 stale _x31 1x75}
  promql_expr_test:
  - expr: group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[180m]))
    eval_time: 180m
    exp_samples: []
- name: nothing is scraped
  interval: 1m
  input_series: []
  promql_expr_test:
  - expr: group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[20m]))
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="GputopClusterRoleMissing"}', value: 1}
