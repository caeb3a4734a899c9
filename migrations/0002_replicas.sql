-- The lease. Every writing transaction raises `beat` first, and only in its own term, so a deposed leader stores nothing.
ALTER TABLE fleet ADD COLUMN term BIGINT NOT NULL DEFAULT 0;
ALTER TABLE fleet ADD COLUMN beat BIGINT NOT NULL DEFAULT 0;
-- Null while nobody leads.
ALTER TABLE fleet ADD COLUMN leader TEXT;
ALTER TABLE fleet ADD COLUMN leader_address TEXT;
-- The parts' certificate authority, in PEM. The key is sealed.
ALTER TABLE fleet ADD COLUMN authority TEXT;
ALTER TABLE fleet ADD COLUMN authority_key TEXT;

CREATE TABLE access_tokens (
    id            TEXT PRIMARY KEY,
    hash          TEXT NOT NULL,
    role          TEXT NOT NULL,
    -- The tenant that it acts as, or else the host or gateway that it is for.
    tenant        BIGINT REFERENCES tenants (seq),
    part          TEXT,
    gateway_group TEXT,
    note          TEXT NOT NULL,
    created_ms    BIGINT NOT NULL,
    expires_ms    BIGINT,
    -- When a part joined with it, and the hash of that part's key.
    joined_ms     BIGINT,
    key_hash      TEXT,
    -- Only an operator.token is kept once it is revoked, so that its file does not bring it back.
    revoked       BIGINT NOT NULL
);
-- An operator's comes back from its file.
INSERT INTO access_tokens (id, hash, role, tenant, note, created_ms, revoked)
    SELECT 'tk_0' || CAST(tenant AS TEXT), hash, role, tenant, 'made with the tenant', created_ms, 0
    FROM tokens WHERE role = 'tenant';
DROP TABLE tokens;

CREATE TABLE audit (
    seq         BIGINT PRIMARY KEY,
    at_ms       BIGINT NOT NULL,
    token       TEXT NOT NULL,
    role        TEXT NOT NULL,
    tenant      BIGINT,
    address     TEXT NOT NULL,
    method      TEXT NOT NULL,
    path        TEXT NOT NULL,
    request     TEXT
);
CREATE INDEX audit_by_tenant ON audit (tenant, seq);

-- `asked` while the fencing command has yet to succeed, and then who or what fenced it.
ALTER TABLE hosts ADD COLUMN fence TEXT;
-- The run of its agent that is to start its program again, and since when.
ALTER TABLE hosts ADD COLUMN upgrade_run BIGINT;
ALTER TABLE hosts ADD COLUMN upgrade_ms BIGINT;
-- The state comes from a backup, and the host has yet to say what it has that is newer.
ALTER TABLE hosts ADD COLUMN recounts BIGINT NOT NULL DEFAULT 0;

-- A group may have several. Each reports its switchboard again.
DROP TABLE gateways;
CREATE TABLE gateways (
    id            TEXT PRIMARY KEY,
    gateway_group TEXT NOT NULL,
    -- JSON.
    switchboard   TEXT NOT NULL
);

-- The leader has these in memory.
DROP INDEX placements_by_host;
DROP INDEX clusters_by_tenant;
-- Ids rise with time, so a new instance's entry is written at the end.
DROP INDEX open_usage;
CREATE UNIQUE INDEX open_usage ON usage_spans (instance, host) WHERE end_ms IS NULL;
CREATE INDEX usage_by_end ON usage_spans (end_ms) WHERE end_ms IS NOT NULL;
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_ms);
CREATE INDEX certificates_by_host ON certificates (host);
