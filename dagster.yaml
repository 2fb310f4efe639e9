# For `dagster dev` in this checkout. It is taxi_assets/defs/dagster.yaml, with the history kept
# where the commands keep that of ./data, so that each shows the other's runs.
local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: data/.dagster
run_storage:
  module: dagster._core.storage.runs
  class: SqliteRunStorage
  config:
    base_dir: data/.dagster/history
schedule_storage:
  module: dagster._core.storage.schedules
  class: SqliteScheduleStorage
  config:
    base_dir: data/.dagster/schedules
telemetry:
  enabled: false
nux:
  enabled: false
event_log_storage:
  module: taxi_assets.defs.event_log
  class: EventLog
  config:
    base_dir: data/.dagster/history
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# A run's events are on its page. Without this they also fill the terminal.
python_logs:
  python_log_level: CRITICAL
# A run uses every core, and months that run in order need no second run.
concurrency:
  runs:
    max_concurrent_runs: 1
run_queue:
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
  start_timeout_seconds: 180
  poll_interval_seconds: 60
