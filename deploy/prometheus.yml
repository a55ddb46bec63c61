# Scrapes Régie with a monitor key: regie keys create --tenant ops --monitor > monitor.key
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: regie
    authorization:
      credentials_file: monitor.key
    # Every gateway reports the whole fleet, so the proxy's address is enough.
    static_configs:
      - targets: ["127.0.0.1:8000"]
