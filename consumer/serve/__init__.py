"""Answers requests for a selection from snapshots in memory.

A request passes through:

    loop, backlog, responder    read it from pub/sub and decode it (`consumer.api` does so for HTTP)
    dispatcher, queues          answer it at once, or queue it
    snapshot, segmented         draw its ads

`threads` starts the work that goes on beside that:

    notifications               hears from Redis that a campaign was counted or edited
    refresher                   reads it again, when `refresh_schedule` says so
    builder, background_loader  put its new snapshot in the `cache`
    reviewer, context_reporter, exhaustion    write to Redis what serving has seen
"""
