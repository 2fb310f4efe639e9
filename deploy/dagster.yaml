# Dagster's configuration for multiple workers. Put it in the DAGSTER_HOME of every machine.
telemetry:
  enabled: false
nux:
  enabled: false
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL # postgresql+psycopg2://user:password@host:port/database
# A run's events are in Postgres. Its stdout would be stored on a worker, where the UI cannot read it.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker:
      env: CELERY_BROKER_URL # redis://:password@host:port/0
    backend:
      env: CELERY_RESULT_BACKEND
concurrency:
  runs:
    max_concurrent_runs: 2 # the number of workers
    tag_concurrency_limits:
      # Two runs of one month would duplicate work.
      - key: dagster/partition
        value:
          applyLimitPerUniqueValue: true
        limit: 1
      # Stale features and folds are rebuilt oldest first, so that each month needs one run.
      - key: taxi-assets/in-order
        limit: 1
run_queue:
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
  poll_interval_seconds: 5
  # Celery detects a killed run process, but not a lost machine. These two timeouts fail such a
  # run. Keep them above the build time of your slowest month.
  start_timeout_seconds: 600
  max_runtime_seconds: 600
run_retries:
  enabled: true
  max_retries: 3
