# Example Prometheus rules for `cronlock serve` or `cronlock status --prometheus`.
# Every host reports the whole fleet, so `max by (key)` makes one alert of their copies.
groups:
  - name: cronlock
    rules:
      - alert: CronlockBackendDown
        expr: cronlock_backend_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use cronlock's backend, so jobs may not be starting"

      - alert: CronlockMetricsMissing
        expr: absent(cronlock_backend_up)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Nothing reports cronlock's metrics, so none of these alerts can fire"

      # The line that writes a textfile has stopped, and the file goes on saying that all is well.
      - alert: CronlockMetricsStale
        expr: time() - cronlock_scrape_timestamp_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: "cronlock's metrics on {{ $labels.instance }} are {{ $value | humanizeDuration }} old"

      - alert: CronlockHostSilent
        expr: max by (kind) (cronlock_problems{kind="host_silent"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A host has stopped coming: it is down, or uses another backend; see `cronlock hosts`"

      - alert: CronlockJobNeedsAttention
        expr: max by (key, kind) (cronlock_attention{kind=~"drift|one_host_left|never_run|slow"}) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.key }} needs attention ({{ $labels.kind }}); see `cronlock status --check`"

      # It has no time of a last success, so CronlockNoRecentSuccess cannot see it.
      - alert: CronlockJobNeverSucceeded
        expr: max by (key) (cronlock_never_succeeded) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.key }} has been tried, and has never succeeded"

      - alert: CronlockJobOverdue
        expr: max by (key) (cronlock_overdue) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No host has started the latest firing of {{ $labels.key }}"

      - alert: CronlockJobFailing
        expr: max by (key) (cronlock_attention{kind=~"failing|died|blocked"}) == 1
        labels: { severity: warning }
        annotations:
          summary: "The last run of {{ $labels.key }} went wrong; see `cronlock history`"

      # Also sees a failed shard or attempt that a later success has followed.
      - alert: CronlockRunFailed
        expr: max by (key) (increase(cronlock_runs_total{outcome=~"failed|timed_out"}[1h])) > 0
        labels: { severity: info }
        annotations:
          summary: "A run of {{ $labels.key }} failed in the last hour; see `cronlock history --failed`"

      # For a job whose schedule is not known, which is never overdue. Set the key and its period.
      - alert: CronlockNoRecentSuccess
        expr: time() - max by (key) (cronlock_last_success_timestamp_seconds{key="report"}) > 26 * 3600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.key }} last succeeded {{ $value | humanizeDuration }} ago"

      - alert: CronlockLockLost
        expr: max by (key) (increase(cronlock_runs_total{outcome=~"lost|died"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A run of {{ $labels.key }} lost its lock or its host"

      - alert: CronlockFiringMissed
        expr: max by (key) (increase(cronlock_runs_total{outcome=~"missed|too_late|blocked|absent"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.key }} missed a firing; `cronlock history --failed` says why"

      - alert: CronlockQueueLong
        expr: max by (key) (cronlock_waiters) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} runs are waiting for {{ $labels.key }}"

      - alert: CronlockPausedForADay
        expr: max by (key) (cronlock_paused) == 1
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.key }} is still paused; `cronlock resume` lifts that"

      - alert: CronlockRecordUnreadable
        expr: max by (key) (cronlock_unreadable) == 1
        labels: { severity: critical }
        annotations:
          summary: "The record of {{ $labels.key }} cannot be read; `cronlock status` says why"
