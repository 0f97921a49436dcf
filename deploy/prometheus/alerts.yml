# Example alerts for one cluster, whose servers are scraped as the job "torsion".
# Name this file under rule_files in prometheus.yml, and fit the thresholds to your site.
groups:
  - name: torsion
    rules:
      - alert: TorsionHasNoLeader
        expr: absent(torsion_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No server leads, so no job is taken or started. Running jobs go on.
          action: Run `torsion servers`, and read the servers' logs.

      - alert: TorsionServerDown
        expr: up{job="torsion"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The server at {{ $labels.instance }} does not answer."

      - alert: TorsionLeaderKeepsChanging
        expr: changes(torsion_leader[30m]) > 4
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps winning and losing the lead."
          action: Look for a slow disk, or for losses on the network between the servers.

      - alert: TorsionDiskFull
        expr: torsion_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, so it takes no changes."
          action: Free some space; the server goes on by itself.

      - alert: TorsionSchedulingOff
        expr: torsion_scheduling == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Scheduling has been off for an hour.
          action: "`schedctl -r` turns it on."

      - alert: TorsionNodesDown
        expr: torsion_nodes{state="down"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes are down."
          action: "`pbsnodes -ln` names them. One that is set offline no longer counts."

      - alert: TorsionMuchCapacityLost
        expr: sum(torsion_cores{state="unavailable"}) / sum(torsion_cores) > 0.25
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of all cores are on nodes that take no jobs."

      - alert: TorsionIdleWhileJobsWait
        expr: >
          sum(torsion_cores{state="free"}) / sum(torsion_cores) > 0.5
          and sum(torsion_jobs{state="queued"}) > 0
          and sum(increase(torsion_job_wait_seconds_count[30m])) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Jobs are queued and most cores are free, but nothing starts.
          action: "`checkjob` says what stops a job."

      - alert: TorsionLongWaits
        expr: >
          histogram_quantile(0.5, sum by (queue, le) (rate(torsion_job_wait_seconds_bucket[6h]))) > 12 * 3600
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Half of the jobs that start in {{ $labels.queue }} have waited over 12 hours."

      - alert: TorsionJobsAborted
        expr: sum by (queue) (increase(torsion_runs_ended_total{outcome="aborted"}[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Jobs in {{ $labels.queue }} cannot start, or lose their nodes."
          action: Their comments, in `qstat -f`, name the cause.

      - alert: TorsionManyPreemptions
        expr: sum(increase(torsion_preemptions_total{method=~"requeue|cancel"}[1h])) > 100
        labels: { severity: info }
        annotations:
          summary: Preemption has thrown away the work of over 100 jobs in an hour.

      - alert: TorsionSlowCommits
        expr: histogram_quantile(0.99, rate(torsion_commit_seconds_bucket[10m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Commits on {{ $labels.instance }} take over a second, and every qsub waits for one."
          action: Look at the disk under server_priv.

      - alert: TorsionSlowScheduling
        expr: histogram_quantile(0.99, rate(torsion_pass_seconds_bucket[10m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Scheduling passes on {{ $labels.instance }} take over a second."
