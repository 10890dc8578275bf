apiVersion: 1
providers:
  - name: oodgate
    type: file
    options: {path: /etc/grafana/dashboards}
