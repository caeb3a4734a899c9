-- Runs on SQLite and on PostgreSQL, so columns are only BIGINT, TEXT and DOUBLE PRECISION.
-- Times are milliseconds since 1970, capacities are milli-ACU, and flags are 0 or 1.
-- A released migration never changes: add another file.

-- One row. Every writing transaction updates it first, which puts writers in order.
CREATE TABLE fleet (
    id               TEXT PRIMARY KEY,
    acu_memory_bytes BIGINT NOT NULL,
    acu_cpu          DOUBLE PRECISION NOT NULL,
    acu_network      BIGINT NOT NULL,
    acu_disk         BIGINT NOT NULL,
    first_uid        BIGINT NOT NULL,
    -- The source of every seq and generation.
    last_number      BIGINT NOT NULL
);

-- What tenants asked for.

CREATE TABLE tenants (
    seq         BIGINT PRIMARY KEY,
    name        TEXT NOT NULL,
    lower_name  TEXT NOT NULL UNIQUE,
    quota_milli BIGINT,
    created_ms  BIGINT NOT NULL
);

CREATE TABLE tokens (
    hash       TEXT PRIMARY KEY,
    tenant     BIGINT NOT NULL REFERENCES tenants (seq),
    role       TEXT NOT NULL,
    created_ms BIGINT NOT NULL
);

CREATE TABLE clusters (
    id                     TEXT PRIMARY KEY,
    seq                    BIGINT NOT NULL UNIQUE,
    tenant                 BIGINT NOT NULL REFERENCES tenants (seq),
    name                   TEXT NOT NULL,
    -- Lower case. Null once deleted, which frees the name.
    live_name              TEXT,
    engine                 TEXT NOT NULL,
    -- The major version. Null until a host has the engine.
    engine_version         TEXT,
    min_milli              BIGINT NOT NULL,
    max_milli              BIGINT NOT NULL,
    auto_pause_seconds     BIGINT,
    readers                BIGINT NOT NULL,
    synchronous            BIGINT NOT NULL,
    max_reader_lag_seconds BIGINT NOT NULL,
    storage_limit          BIGINT NOT NULL,
    -- Null without a schedule.
    backup_interval_seconds BIGINT,
    backups_kept           BIGINT NOT NULL,
    restored_from          TEXT,
    deletion_protection    BIGINT NOT NULL,
    allow_disruptive_moves BIGINT NOT NULL,
    database_name          TEXT NOT NULL,
    username               TEXT NOT NULL,
    password_hash          TEXT NOT NULL,
    gateway_group          TEXT NOT NULL,
    port                   BIGINT NOT NULL,
    -- Kept from its first reader on.
    reader_port            BIGINT,
    writer                 TEXT NOT NULL,
    -- Rises with each change. The next two are those at which a new password and a restart were last asked for.
    revision               BIGINT NOT NULL,
    password_revision      BIGINT NOT NULL,
    restart_revision       BIGINT NOT NULL,
    -- JSON: how far synchronous replication has got.
    synchrony              TEXT NOT NULL,
    lifecycle              TEXT NOT NULL,
    created_ms             BIGINT NOT NULL,
    purge_after_ms         BIGINT,
    UNIQUE (tenant, live_name)
);
CREATE INDEX clusters_by_tenant ON clusters (tenant, seq);
-- A deleted cluster keeps its port for as long as it can be restored.
CREATE UNIQUE INDEX clusters_by_port ON clusters (gateway_group, port) WHERE lifecycle <> 'purged';

-- In PEM. The keys are sealed.
CREATE TABLE certificates (
    cluster       TEXT PRIMARY KEY REFERENCES clusters (id),
    authority     TEXT NOT NULL,
    authority_key TEXT NOT NULL,
    host          TEXT NOT NULL,
    leaf          TEXT NOT NULL,
    leaf_key      TEXT NOT NULL
);

CREATE TABLE idempotency_keys (
    tenant        BIGINT NOT NULL REFERENCES tenants (seq),
    key_hash      TEXT NOT NULL,
    request_hash  TEXT NOT NULL,
    sealed_answer TEXT NOT NULL,
    created_ms    BIGINT NOT NULL,
    PRIMARY KEY (tenant, key_hash)
);

-- What the fleet intends. What hosts last reported is kept in memory only.

CREATE TABLE hosts (
    id          TEXT PRIMARY KEY,
    -- JSON: size, domains, engines.
    facts       TEXT NOT NULL,
    schedule    TEXT NOT NULL,
    journal_id  TEXT NOT NULL,
    -- The last journal entry taken in, and the time up to which the journal is complete.
    journal_seq BIGINT NOT NULL,
    metered_ms  BIGINT NOT NULL
);

-- Where each group's switchboard was last reported to be, so that charters are the same after a restart.
CREATE TABLE gateways (
    gateway_group TEXT PRIMARY KEY,
    -- JSON.
    switchboard   TEXT NOT NULL
);

CREATE TABLE instances (
    id             TEXT PRIMARY KEY,
    seq            BIGINT NOT NULL UNIQUE,
    cluster        TEXT NOT NULL REFERENCES clusters (id),
    tier           BIGINT NOT NULL,
    -- Live until it is retired from its cluster, and `lost` if a promotion did that.
    lifecycle      TEXT NOT NULL,
    lost           BIGINT NOT NULL,
    purge_after_ms BIGINT,
    -- Null once its volume is gone.
    user_slot      BIGINT UNIQUE,
    storage_domain TEXT,
    -- The owner of its volume, in this epoch.
    host           TEXT REFERENCES hosts (id),
    epoch          BIGINT NOT NULL,
    has_data       BIGINT NOT NULL,
    host_reason    TEXT,
    -- JSON.
    host_decision  TEXT
);
CREATE INDEX instances_by_cluster ON instances (cluster);

-- What a host is to do for an instance. During a move an instance has two.
CREATE TABLE placements (
    instance    TEXT NOT NULL REFERENCES instances (id),
    host        TEXT NOT NULL REFERENCES hosts (id),
    intent      TEXT NOT NULL,
    generation  BIGINT NOT NULL,
    start_milli BIGINT NOT NULL,
    since_ms    BIGINT NOT NULL,
    PRIMARY KEY (instance, host)
);
CREATE INDEX placements_by_host ON placements (host);

CREATE TABLE migrations (
    seq        BIGINT PRIMARY KEY,
    instance   TEXT NOT NULL REFERENCES instances (id),
    from_host  TEXT NOT NULL,
    to_host    TEXT NOT NULL,
    -- Unless it is a plain restart: bytes a second, whether the volume is copied, whether the engine stops for that,
    -- and the epoch that its handover begins.
    bandwidth  BIGINT,
    mirror     BIGINT NOT NULL,
    cold       BIGINT NOT NULL,
    epoch      BIGINT NOT NULL,
    phase      TEXT NOT NULL,
    reason     TEXT NOT NULL,
    -- JSON.
    decision   TEXT NOT NULL,
    error      TEXT,
    started_ms BIGINT NOT NULL,
    phase_ms   BIGINT NOT NULL,
    ended_ms   BIGINT
);
CREATE UNIQUE INDEX one_move_at_a_time ON migrations (instance) WHERE ended_ms IS NULL;
CREATE INDEX migrations_by_end ON migrations (ended_ms);

-- Changes of a cluster's writer.
CREATE TABLE promotions (
    seq           BIGINT PRIMARY KEY,
    cluster       TEXT NOT NULL REFERENCES clusters (id),
    kind          TEXT NOT NULL,
    from_instance TEXT NOT NULL,
    to_instance   TEXT NOT NULL,
    -- An operator has said that the old writer's engine has stopped.
    vouched       BIGINT NOT NULL,
    phase         TEXT NOT NULL,
    -- The cluster's, when the phase began.
    revision      BIGINT NOT NULL,
    reason        TEXT NOT NULL,
    error         TEXT,
    started_ms    BIGINT NOT NULL,
    phase_ms      BIGINT NOT NULL,
    ended_ms      BIGINT
);
CREATE UNIQUE INDEX one_promotion_at_a_time ON promotions (cluster) WHERE ended_ms IS NULL;
CREATE INDEX promotions_by_cluster ON promotions (cluster, seq);

-- The hosts that a provider has been asked for. A row is stored before the provider is called.
CREATE TABLE machines (
    host           TEXT PRIMARY KEY,
    provider_id    TEXT,
    zone           TEXT NOT NULL,
    phase          TEXT NOT NULL,
    reason         TEXT NOT NULL,
    launched_ms    BIGINT NOT NULL,
    phase_ms       BIGINT NOT NULL,
    -- When the loop last began to empty it, and until when it will not try again.
    emptied_ms     BIGINT,
    spared_till_ms BIGINT
);

-- A backup outlives its cluster, so it has its own copy of what it needs from there.
CREATE TABLE backups (
    id             TEXT PRIMARY KEY,
    seq            BIGINT NOT NULL UNIQUE,
    tenant         BIGINT NOT NULL REFERENCES tenants (seq),
    cluster        TEXT NOT NULL,
    cluster_name   TEXT NOT NULL,
    engine         TEXT NOT NULL,
    engine_version TEXT NOT NULL,
    scheduled      BIGINT NOT NULL,
    state          TEXT NOT NULL,
    error          TEXT,
    -- In the store, and as the cluster's storage limit counted it.
    size_bytes     BIGINT,
    data_bytes     BIGINT,
    -- Of its manifest, which has the digests of the rest.
    digest         TEXT,
    created_ms     BIGINT NOT NULL,
    started_ms     BIGINT,
    verified_ms    BIGINT,
    -- When it is next to be made, checked or cleared out of the store. Null if never.
    due_ms         BIGINT
);
CREATE INDEX backups_by_tenant ON backups (tenant, seq);
CREATE INDEX backups_by_cluster ON backups (cluster, seq);
CREATE INDEX backups_by_due ON backups (due_ms);

-- What happened.

-- The most that was reserved in each hour, for the forecast.
CREATE TABLE hourly_peaks (
    hour_ms    BIGINT PRIMARY KEY,
    peak_milli BIGINT NOT NULL
);

CREATE TABLE events (
    seq     BIGINT PRIMARY KEY,
    at_ms   BIGINT NOT NULL,
    tenant  BIGINT,
    cluster TEXT,
    host    TEXT,
    kind    TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX events_by_tenant ON events (tenant, seq);
CREATE INDEX events_by_cluster ON events (cluster, seq);

-- Capacity as hosts journalled it. An open span lasts until its host's metered_ms.
CREATE TABLE usage_spans (
    seq            BIGINT PRIMARY KEY,
    cluster        TEXT NOT NULL,
    instance       TEXT NOT NULL,
    host           TEXT NOT NULL,
    start_ms       BIGINT NOT NULL,
    end_ms         BIGINT,
    capacity_milli BIGINT NOT NULL
);
CREATE INDEX usage_by_cluster ON usage_spans (cluster, start_ms, seq);
CREATE UNIQUE INDEX open_usage ON usage_spans (host, instance) WHERE end_ms IS NULL;

-- Billing is capped by these from the moment of each request, however late a host hears of it.
CREATE TABLE maximum_changes (
    seq       BIGINT PRIMARY KEY,
    cluster   TEXT NOT NULL,
    at_ms     BIGINT NOT NULL,
    max_milli BIGINT NOT NULL
);
CREATE INDEX maximum_changes_by_cluster ON maximum_changes (cluster, seq);
