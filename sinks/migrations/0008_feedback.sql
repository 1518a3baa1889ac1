-- Every field of the contract has a column. Feedback itself is stored as a score.
ALTER TABLE event_rows ADD COLUMN IF NOT EXISTS value Nullable(Float64);
