-- JSON: what the tenant may run on lent capacity. Null unless it may.
ALTER TABLE tenants ADD COLUMN harvest TEXT;

-- The leader reads these three whole, and never searches them, so each row's `record` is JSON.

CREATE TABLE frameworks (
    seq    BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE jobs (
    seq    BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

-- A task has a row once it has left the queue for the first time.
CREATE TABLE tasks (
    job    BIGINT NOT NULL,
    number BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (job, number)
);
