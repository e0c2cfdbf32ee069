apiVersion: v2
name: gputop
description: Exporters, alerts and dashboards for NVIDIA GPUs that pods share
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
