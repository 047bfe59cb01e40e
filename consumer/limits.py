"""Every stated limit. docs/limits.md says what happens past each."""

EVENT_BYTES = 256 * 1024
REQUEST_BYTES = 1024 * 1024
DEAD_LETTER_BYTES = 64_000
NESTING = 100
ID_LENGTH = 1024
NAME_LENGTH = 256
COUNT = 100
ADS_PER_CAMPAIGN = 20_000
CAMPAIGNS = 10_000
SHARDS = 256
DELAY_BUCKETS = 24
FEATURES = 8
FEATURE_NAME_LENGTH = 64
FEATURE_VALUE_LENGTH = 64
VALUE = 10**10
VALUE_DECIMALS = 4
TOTAL_VALUE = 9 * 10**14

# These hold for each campaign. Its history always keeps the newest entry, however large.
EXCLUSIONS = 100
MERGES = 1000
CELLS_PER_CAMPAIGN = 200_000
HISTORY_ENTRIES = 500
HISTORY_BYTES = 2 * 1024 * 1024

# These hold for each shard. Listed ads are counted even when there is no room for unlisted ones.
TALLIES = 200_000
CLOSED_TALLIES = 600_000
OPEN_PAGES = 16_384
CLOSED_PAGES = 4096
WINDOWS_AN_ORDER_IS_KEPT = 3
"""A copy may come a window later, and wait another for its click. One more allows for sweeps."""
WAITING_CLICKS_PER_ID = 64
