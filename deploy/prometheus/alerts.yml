# Three labels tell deployments apart, so every aggregation keeps them: `job`, Kubernetes's
# `namespace` where there is one, and `store`, which the workers export.
# `critical` should page; `warning` can wait for the day.
# Each runbook_url is a path in the repository: put the address of your copy in front.
groups:
  - name: adlever-service
    rules:
      # A worker that is gone exports nothing, so this remembers a deployment for a day.
      - record: job:adlever_seen:max1d
        expr: max by (job, namespace, store) (max_over_time(adlever_build_info{store!=""}[1d]))

      # A worker that has lost a server goes on exporting the lag that it last saw.
      - record: job_topic_partition:adlever_lag_records:max
        expr: |
          max by (job, namespace, store, topic, partition) (
            adlever_lag_records
            unless on (job, instance) adlever_dependency_up{role="ingest"} == 0
          )

      - alert: AdleverAbsent
        expr: absent(job:adlever_seen:max1d)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has seen no adlever worker for a day, or never has.
          runbook_url: docs/runbook.md#adleverabsent

      - alert: AdleverNobodyServing
        expr: |
          job:adlever_seen:max1d
          unless on (job, namespace, store) adlever_ready{role="serve"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker answers requests, so pages show their fallback ad.
          runbook_url: docs/runbook.md#adlevernobodyserving

      - alert: AdleverSelectionsFailing
        expr: |
          sum by (job, namespace, store, code) (rate(adlever_selection_errors_total[5m]))
          > on (job, namespace, store) group_left
          0.05 * sum by (job, namespace, store) (rate(adlever_selection_latency_seconds_count[5m]))
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of requests fail with {{ $labels.code }}."
          runbook_url: docs/runbook.md#adleverselectionsfailing

      - alert: AdleverCountsStale
        expr: |
          max by (job, namespace, store, instance) (
            max_over_time(adlever_served_counts_age_seconds[1m])
          ) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} selects from counts that are over 10 s out of date."
          runbook_url: docs/runbook.md#adlevercountsstale

      - alert: AdleverWorkerUnwell
        expr: |
          max by (job, namespace, store, instance, role) (adlever_ready) == 0
          or sum by (job, namespace, store, instance, role) (
            increase(adlever_process_restarts_total[30m])
          ) > 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} role of {{ $labels.instance }} is not ready, or keeps crashing."
          runbook_url: docs/runbook.md#adleverworkerunwell

      - alert: AdleverIngestStalled
        expr: |
          (
            job:adlever_seen:max1d
            unless on (job, namespace, store) adlever_ready{role="ingest"} == 1
          ) or (
            sum by (job, namespace, store) (job_topic_partition:adlever_lag_records:max) > 0
            and sum by (job, namespace, store) (rate(adlever_events_total[2m])) == 0
          )
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Nothing is being counted, so selections no longer learn.
          runbook_url: docs/runbook.md#adleveringeststalled

      - alert: AdleverIngestLagging
        expr: |
          max by (job, namespace, store, topic) (
            adlever_lag_seconds
            unless on (job, instance) adlever_dependency_up{role="ingest"} == 0
          ) > 120
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.topic }} wait over 2 minutes to be counted."
          runbook_url: docs/runbook.md#adleveringestlagging

      - alert: AdleverDataGap
        expr: max by (job, namespace, store, cause) (adlever_alarm) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Counts are stuck, or cannot be exact, until an operator acts: {{ $labels.cause }}."
          runbook_url: docs/runbook.md#adleverdatagap

      - alert: AdleverRedisNearlyFull
        expr: |
          max by (job, namespace, store, shard) (
            adlever_redis_used_bytes / (adlever_redis_max_bytes > 0)
          ) > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis is {{ $value | humanizePercentage }} full at shard {{ $labels.shard }}."
          runbook_url: docs/runbook.md#adleverredisnearlyfull

  - name: adlever-traffic
    rules:
      - record: job_campaign:adlever_impressions:rate5m
        expr: sum by (job, namespace, store, campaign) (rate(adlever_impressions_total[5m]))

      - record: job_campaign:adlever_clicks:rate5m
        expr: sum by (job, namespace, store, campaign) (rate(adlever_clicks_total[5m]))

      - alert: AdleverDeadLetters
        expr: |
          sum by (job, namespace, store, reason) (rate(adlever_dead_letters_total[15m]))
          > on (job, namespace, store) group_left
          0.001 * sum by (job, namespace, store) (rate(adlever_events_total[15m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 0.1% of records are refused as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#adleverdeadletters

      # Chance alone gives no click where 20 were due about twice in a billion times.
      - alert: AdleverClicksStopped
        expr: |
          avg_over_time(job_campaign:adlever_impressions:rate5m[15m]) * 900
            * max by (job, namespace, store, campaign) (adlever_campaign_reward_rate) > 20
          unless max_over_time(job_campaign:adlever_clicks:rate5m[15m]) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Campaign {{ $labels.campaign }} has impressions, but no clicks are credited."
          runbook_url: docs/runbook.md#adleverclicksstopped

      # The rule above needs a rate to expect clicks by, which this campaign has never had.
      - alert: AdleverNoClickEver
        expr: |
          sum by (job, namespace, store, campaign) (increase(adlever_impressions_total[6h])) > 10000
          and max by (job, namespace, store, campaign) (adlever_campaign_reward_rate) == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Campaign {{ $labels.campaign }} has impressions, and has never had a click."
          runbook_url: docs/runbook.md#adlevernoclickever

      - alert: AdleverAdUnseen
        expr: max by (job, namespace, store, campaign) (adlever_unseen_ads) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An ad of campaign {{ $labels.campaign }} is selected, but never seen."
          runbook_url: docs/runbook.md#adleveradunseen

      - alert: AdleverUnlistedTraffic
        expr: |
          max by (job, namespace, store, campaign) (delta(adlever_unlisted_impressions[30m])) > 100
          > 0.2 * sum by (job, namespace, store, campaign) (
            increase(adlever_impressions_total[30m])
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 20% of the impressions of {{ $labels.campaign }} name ads that are not listed."
          runbook_url: docs/runbook.md#adleverunlistedtraffic

      - alert: AdleverGoalWithoutEvidence
        expr: max by (job, namespace, store, campaign, goal) (adlever_goal_without_evidence) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Campaign {{ $labels.campaign }} is ranked by clicks, not by {{ $labels.goal }}."
          runbook_url: docs/runbook.md#adlevergoalwithoutevidence

      - alert: AdleverFeaturePooled
        expr: max by (job, namespace, store, campaign, feature) (adlever_feature_pooled) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ if $labels.feature }}The feature {{ $labels.feature }} of {{ $labels.campaign }} has too many
            values{{ else }}A shard has no room for cells{{ end }}, so new ones count as missing.
          runbook_url: docs/runbook.md#adleverfeaturepooled

      # `ignore` is rightly rare.
      - alert: AdleverFieldMissing
        expr: |
          sum by (job, namespace, store, field) (
            increase(adlever_mapped_fields_total{present="false", field!~".*ignore"}[30m])
          ) > 100
          unless sum by (job, namespace, store, field) (
            increase(adlever_mapped_fields_total{present="true"}[30m])
          ) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No record has the field that ADLEVER_FIELDS gives for {{ $labels.field }}."
          runbook_url: docs/runbook.md#adleverfieldmissing

      - alert: AdleverClicksUnmatched
        expr: |
          sum by (job, namespace, store) (
            increase(adlever_events_total{kind="click", outcome=~"unmatched|late"}[30m])
          ) > 20
          > 0.2 * sum by (job, namespace, store) (
            increase(adlever_events_total{kind="click"}[30m])
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 20% of clicks find no impression within the window.
          runbook_url: docs/runbook.md#adleverclicksunmatched

      # Half of the clicks that the hour should have had, at the rate of the day before it.
      # The rule waits for 100 to be due, so that half of them cannot be missing by chance.
      - alert: AdleverRewardRateCollapsed
        expr: |
          avg_over_time(job_campaign:adlever_clicks:rate5m[1h]) * 3600
          < 0.5 * (
            avg_over_time(job_campaign:adlever_impressions:rate5m[1h]) * 3600
              * sum_over_time(job_campaign:adlever_clicks:rate5m[1d] offset 1h)
              / sum_over_time(job_campaign:adlever_impressions:rate5m[1d] offset 1h)
            > 100
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Campaign {{ $labels.campaign }} earns under half of the past day's reward rate."
          runbook_url: docs/runbook.md#adleverrewardratecollapsed

  # Conversions are rare and slow, and may come in a nightly batch, so these rules look at a day.
  - name: adlever-conversions
    rules:
      - record: job_campaign:adlever_conversions:rate5m
        expr: sum by (job, namespace, store, campaign) (rate(adlever_conversions_total[5m]))

      - record: job_campaign:adlever_conversion_value:rate5m
        expr: sum by (job, namespace, store, campaign) (rate(adlever_conversion_value_total[5m]))

      - alert: AdleverConversionsStopped
        expr: |
          avg_over_time(job_campaign:adlever_clicks:rate5m[1d]) * 86400
            * max by (job, namespace, store, campaign) (adlever_campaign_conversions_per_click) > 20
          and max_over_time(job_campaign:adlever_conversions:rate5m[1d]) == 0
          and job_campaign:adlever_conversions:rate5m offset 1d
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Campaign {{ $labels.campaign }} has clicks, but no conversion for a day."
          runbook_url: docs/runbook.md#adleverconversionsstopped

      # The rule above needs a rate to expect conversions by. Some campaigns rightly have none.
      - alert: AdleverNoConversionEver
        expr: |
          max by (job, namespace, store) (adlever_join_clicked_ids offset 1d) > 1000
          and max by (job, namespace, store) (adlever_campaign_conversions) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Conversions are on and clicks come, but no campaign has a conversion.
          runbook_url: docs/runbook.md#adlevernoconversionever

      # One that matches nothing waits for a whole window, so those that wait count too.
      # A shop may well send every order, and not only those that follow a click.
      - alert: AdleverConversionsUnmatched
        expr: |
          sum by (job, namespace, store) (
            increase(adlever_events_total{kind="conversion", outcome=~"unmatched|late"}[6h])
          ) + max by (job, namespace, store) (delta(adlever_join_waiting_conversions[6h])) > 50
          > 20 * sum by (job, namespace, store) (
            increase(adlever_events_total{kind="conversion", outcome="counted"}[6h])
          )
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Over 95% of conversions find no clicked impression.
          runbook_url: docs/runbook.md#adleverconversionsunmatched

      - alert: AdleverValueStopped
        expr: |
          avg_over_time(job_campaign:adlever_conversions:rate5m[1d]) * 86400 > 20
          and max_over_time(job_campaign:adlever_conversion_value:rate5m[1d]) == 0
          and max_over_time(job_campaign:adlever_conversion_value:rate5m[7d]) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The conversions of {{ $labels.campaign }} have had no value for a day."
          runbook_url: docs/runbook.md#adlevervaluestopped
