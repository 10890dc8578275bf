global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: oodgate
    static_configs:
      - targets: ["replica-1:8000", "replica-2:8000"]
