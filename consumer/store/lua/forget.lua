-- Deletes all that a shard remembers for the sake of conversions. What they counted stays.

drop_tables()
