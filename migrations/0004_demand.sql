-- From at_ms until the instance's next row: the most that it needed and had reserved, and whether it had a client.
CREATE TABLE demand_samples (
    seq            BIGINT PRIMARY KEY,
    instance       TEXT NOT NULL,
    at_ms          BIGINT NOT NULL,
    demand_milli   BIGINT NOT NULL,
    reserved_milli BIGINT NOT NULL,
    connected      BIGINT NOT NULL
);
CREATE INDEX demand_by_instance ON demand_samples (instance, at_ms, seq);

-- So that a chart marks only its own instance's pauses and moves.
ALTER TABLE events ADD COLUMN instance TEXT;
