WITH ours AS (SELECT to_regclass($1 || 'cronlock_' || name)::oid FROM unnest(ARRAY['keys', 'entries', 'leases']) name)
SELECT name || ' is off, so a power cut can lose locks and claims', 'set ' || name || ' = on'
FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
UNION ALL
SELECT 'replication is asynchronous, so a failover can lose locks and claims',
       'set synchronous_standby_names, and promote only a synchronous standby'
WHERE current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)
UNION ALL
SELECT relname || ' is unlogged, so a crash empties it', 'run ALTER TABLE ' || relname || ' SET LOGGED'
FROM pg_class
WHERE oid IN (TABLE ours)
  AND relpersistence <> 'p'
UNION ALL
SELECT relname || ' is open to ' || rolname || ', a role of the web API, so anyone may read or change it',
       'run REVOKE ALL ON ' || relname || ' FROM PUBLIC, ' || rolname
FROM pg_class, pg_roles
WHERE pg_class.oid IN (TABLE ours) AND NOT relrowsecurity
  AND rolname IN ('anon', 'authenticated') AND rolname <> current_user
  AND has_table_privilege(pg_roles.oid, pg_class.oid, 'SELECT, INSERT, UPDATE, DELETE')
