CREATE TABLE IF NOT EXISTS cronlock_keys (
    namespace VARBINARY(64) NOT NULL,
    lock_key  VARBINARY(200) NOT NULL,
    version   BIGINT NOT NULL,
    state     LONGBLOB NOT NULL,
    PRIMARY KEY (namespace, lock_key)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS cronlock_entries (
    namespace VARBINARY(64) NOT NULL,
    lock_key  VARBINARY(200) NOT NULL,
    name      VARBINARY(100) NOT NULL,
    value     LONGBLOB NOT NULL,
    PRIMARY KEY (namespace, lock_key, name)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS cronlock_leases (
    namespace VARBINARY(64) NOT NULL,
    lock_key  VARBINARY(200) NOT NULL,
    id        VARBINARY(36) NOT NULL,
    expiry    DATETIME(6) NOT NULL COMMENT 'UTC',
    PRIMARY KEY (namespace, lock_key, id)
) ENGINE = InnoDB
