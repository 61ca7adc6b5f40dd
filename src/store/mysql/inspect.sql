SELECT 'innodb_flush_log_at_trx_commit is not 1, so a crash can lose locks and claims',
       'set innodb_flush_log_at_trx_commit = 1'
FROM DUAL WHERE @@global.innodb_flush_log_at_trx_commit IN (0, 2);

SELECT 'the binary log is not synced at each commit, so a power cut can lose locks and claims',
       'set sync_binlog = 1'
FROM DUAL WHERE @@global.log_bin AND @@global.sync_binlog <> 1
