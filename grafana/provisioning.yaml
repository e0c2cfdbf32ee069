# Put this in Grafana's provisioning/dashboards folder, and the files of dashboards/ at the path below.
apiVersion: 1
providers:
  - name: gputop
    folder: gputop
    type: file
    options:
      path: /var/lib/grafana/dashboards/gputop
