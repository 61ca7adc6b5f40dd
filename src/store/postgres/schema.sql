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

-- Supabase grants every new table to the roles of its public web API.
DO $$
DECLARE
    api_role name;
BEGIN
    FOR api_role IN SELECT rolname FROM pg_roles WHERE rolname IN ('anon', 'authenticated') AND rolname <> current_user
    LOOP
        EXECUTE format('REVOKE ALL ON cronlock_keys, cronlock_entries, cronlock_leases FROM %I', api_role);
    END LOOP;
END $$;
