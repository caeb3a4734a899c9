# An example, for the fleet of docs/deployment.md. docs/monitoring.md makes the files that it names.
# The alerts and the dashboard go by the names of these jobs, and by the labels `fleet`, `host` and `gateway`.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - prometheus-alerts.yml

#alerting:
#  alertmanagers:
#    - static_configs:
#        - targets: [localhost:9093]

scrape_configs:
  # Each answers with the leader's metrics, so any one of them is enough.
  - job_name: tidepool-fleet-manager
    scheme: https
    authorization:
      credentials_file: tidepool/token
    tls_config:
      # With `api.certificate`, name that certificate's authority here, or none.
      ca_file: tidepool/authority.pem
    static_configs:
      - targets: [192.0.2.11:7400, 192.0.2.12:7400, 192.0.2.13:7400]
        labels: {fleet: main}

  - job_name: tidepool-host-agent
    scheme: https
    authorization:
      credentials_file: tidepool/token
    tls_config:
      ca_file: tidepool/authority.pem
    # Hosts come and go, and Prometheus notices when this file changes.
    file_sd_configs:
      - files: [tidepool/hosts.json]

  - job_name: tidepool-gateway
    scheme: https
    authorization:
      credentials_file: tidepool/token
    tls_config:
      ca_file: tidepool/authority.pem
    static_configs:
      - targets: [192.0.2.31:7401]
        labels: {fleet: main, gateway: gateway-1}
      - targets: [192.0.2.32:7401]
        labels: {fleet: main, gateway: gateway-2}
