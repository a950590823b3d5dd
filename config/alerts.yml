# Prometheus alerting rules for remote-slurm. They expect a scrape job named remote-slurm.
groups:
  - name: remote-slurm
    rules:
      - alert: RemoteSlurmDown
        expr: up{job="remote-slurm"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller at {{ $labels.instance }} is not answering.
          description: Nothing is published or recovered. Read its journal.

      - alert: RemoteSlurmStale
        expr: remote_slurm_last_good_poll_age_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.cluster }} has stopped answering polls.
          description: The dashboard gives the cause. Run `remote-slurm doctor`.

      - alert: RemoteSlurmBreakerOpen
        expr: remote_slurm_breaker_open == 1
        labels: {severity: critical}
        annotations:
          summary: So many jobs failed on {{ $labels.cluster }} that recovery has stopped.
          description: Look for a cause that they share, such as a file system.

      - alert: RemoteSlurmDeliveryBehind
        expr: remote_slurm_outbox_lag_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: Events have waited over 15 minutes for {{ $labels.destination }}.
          description: Nothing is lost. `remote-slurm events --destinations` gives the cause.

      - alert: RemoteSlurmAccountingStale
        expr: remote_slurm_stale{source="accounting"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Accounting on {{ $labels.cluster }} is not answering.
          description: Jobs that leave the queue between two polls stay unknown until it does.

      - alert: RemoteSlurmJobsSetAside
        expr: remote_slurm_jobs_set_aside > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.cluster }} have values that cannot be read.
          description: They are neither published nor recovered. `remote-slurm attempts` lists them.

      - alert: RemoteSlurmUnknownOutcomes
        expr: increase(remote_slurm_verdicts_total{verdict="unknown"}[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Commands to {{ $labels.cluster }} keep being cut off.
          description: Check the network and the login node's load.

      - alert: RemoteSlurmFrequentLogins
        expr: increase(remote_slurm_logins_total[1h]) > 30
        labels: {severity: warning}
        annotations:
          summary: The controller keeps logging in to {{ $labels.cluster }}.
          description: Something closes its connection, and the site may ban this address.

      - alert: RemoteSlurmSlowTicks
        expr: remote_slurm_tick_seconds > 15
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A tick on {{ $labels.cluster }} takes longer than the default poll interval.
          description: slurmctld may be overloaded. Raise controller.poll_interval.

      - alert: RemoteSlurmLeftPaused
        expr: remote_slurm_paused == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Recovery on {{ $labels.cluster }} has been paused for 12 hours.
          description: Run `remote-slurm resume`, unless that is meant.
