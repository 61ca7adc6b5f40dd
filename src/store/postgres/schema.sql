CREATE TABLE IF NOT EXISTS cronlock_keys (
    namespace text COLLATE "C",
    lock_key  bytea,
    version   bigint NOT NULL,
    state     bytea NOT NULL,
    PRIMARY KEY (namespace, lock_key)
);
CREATE TABLE IF NOT EXISTS cronlock_entries (
    namespace text COLLATE "C",
    lock_key  bytea,
    name      text COLLATE "C",
    value     bytea NOT NULL,
    PRIMARY KEY (namespace, lock_key, name)
);
CREATE TABLE IF NOT EXISTS cronlock_leases (
    namespace text COLLATE "C",
    lock_key  bytea,
    id        uuid,
    expiry    timestamptz NOT NULL,
    PRIMARY KEY (namespace, lock_key, id)
);
