SELECT name || ' is off, so a power cut can lose locks and claims', 'set ' || name || ' = on'
FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
UNION ALL
SELECT 'replication is asynchronous, so a failover can lose locks and claims',
       'set synchronous_standby_names, and promote only a synchronous standby'
WHERE current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)
UNION ALL
SELECT relname || ' is unlogged, so a crash empties it', 'run ALTER TABLE ' || relname || ' SET LOGGED'
FROM pg_class
WHERE oid IN (to_regclass('cronlock_keys'), to_regclass('cronlock_entries'), to_regclass('cronlock_leases'))
  AND relpersistence <> 'p'
