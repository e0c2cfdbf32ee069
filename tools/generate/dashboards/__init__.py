"""The source of the dashboards. `make generate` writes them to grafana/dashboards."""
