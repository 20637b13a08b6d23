apiVersion: 1
providers:
  - name: jagtree
    type: file
    options:
      path: /etc/grafana/dashboards
