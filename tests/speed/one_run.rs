//! What one run of `/bin/true` costs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::servers::{self, Backend, zookeeper};
use crate::support::cli::Site;
use crate::support::relay::Condition;
use crate::{command, etcdctl_lock, interleave, median, processor_time, time};

/// Each round claims a new id, so the guard, the claim and the record are all paid for.
const RUN: &str = "cronlock run --key k --id ROUND -- /bin/true";
const SKIP: &str = "cronlock run -q --key k --id 0 -- /bin/true";

pub fn added_time() {
    let ensemble = zookeeper::Ensemble::start_on(&[servers::LOOPBACK], "forceSync=yes");
    let backends = [
        ("SQLite", servers::sqlite()),
        ("Redis", servers::redis::single()),
        ("Redis Sentinel", servers::redis::sentinel()),
        ("Redis Cluster", servers::redis::cluster()),
        ("PostgreSQL", servers::postgres::direct()),
        ("pgbouncer", servers::postgres::pooled()),
        ("MariaDB", servers::mysql::single()),
        ("ZooKeeper", Backend::new(ensemble.url(), ensemble.ports(), ensemble)),
        ("etcd", servers::etcd::single()),
    ];
    let backend = |wanted: &str| &backends.iter().find(|(name, _)| *name == wanted).unwrap().1;
    let redlock = [(); 3].map(|()| servers::redis::single());
    let mut sites: Vec<_> = backends.iter().map(|(name, backend)| (*name, Site::on(backend))).collect();
    sites.push(("quorum of 3 Redis", Site::at(&redlock.each_ref().map(|member| member.urls[0].clone()))));

    let (sqlite, postgres) = (&sites[0].1, &Site::on(backend("PostgreSQL")));
    let mut cases = vec![
        ("/bin/true".to_owned(), sqlite, "/bin/true".to_owned(), 0),
        ("flock".into(), sqlite, "/usr/bin/flock file /bin/true".into(), 0),
        ("etcdctl lock".into(), sqlite, format!("{} /bin/true", etcdctl_lock(backend("etcd"), "k")), 0),
        ("flock, no locale".into(), sqlite, "/usr/bin/flock file /bin/true".into(), 0),
        ("SQLite, no claim".into(), sqlite, "cronlock run --key plain -- /bin/true".into(), 0),
        ("start-up alone".into(), sqlite, "cronlock --version".into(), 0),
    ];
    for (name, site) in &sites {
        time(&mut command(site, SKIP), 0);
        cases.extend([
            (name.to_string(), site, RUN.replace("ROUND", "rROUND"), 0),
            (format!("{name}, skip"), site, SKIP.into(), 75),
        ]);
    }
    let redis = &sites[1].1;
    redis.write("config", format!("backend = {:?}\n[jobs.k]\ntimeout = '1h'\n", redis.urls[0]));
    cases.push(("Redis, config file".into(), redis, RUN.replace("ROUND", "cROUND"), 0));
    if let Ok(dislock) = std::env::var("DISLOCK") {
        let table = "CREATE TABLE key_value (key text PRIMARY KEY, value text NOT NULL, expire_at timestamptz NOT NULL)";
        postgres.shell(&format!("psql -qc '{table}' $CRONLOCK_BACKEND")).ok();
        let line =
            format!("/usr/bin/env LOCK_KEY=k LOCK_STRATEGY=lease {dislock} CRONLOCK_BACKEND /bin/true");
        cases.push(("dislock".into(), postgres, line, 0));
    }
    let mut work = BTreeMap::<String, Vec<f64>>::new();
    let medians = interleave(101, &cases, |(name, site, line, code), round| {
        let mut command = command(site, &line.replace("ROUND", &round.to_string()));
        match &**name {
            // Half of flock's cost is loading the locale.
            "flock, no locale" => command.env_remove("LANG"),
            "Redis, config file" => command.env_remove("CRONLOCK_BACKEND").env("CRONLOCK_CONFIG", "config"),
            _ => &mut command,
        };
        let (before, taken) = (processor_time(), time(&mut command, *code));
        work.entry(name.clone()).or_default().push(processor_time() - before);
        taken
    });
    let work_of = |name: &str| median(work[name].iter().copied()) - median(work["/bin/true"].iter().copied());
    let added = |case: usize| medians[case] - medians[0];
    println!("{:<26}{:>9}{:>9}{:>9}{:>11}{:>11}", "", "ms", "added", "x flock", "x etcdctl", "added CPU");
    for (case, (name, ..)) in cases.iter().enumerate() {
        println!(
            "{name:<26}{:>9.2}{:>9.2}{:>9.2}{:>11.2}{:>11.2}",
            medians[case],
            added(case),
            added(case) / added(1),
            added(case) / added(2),
            work_of(name)
        );
    }
}

pub fn over_a_slow_link() {
    const ROUND_TRIP: Duration = Duration::from_millis(20);
    let starts = [
        ("Redis", servers::redis::single as fn() -> _),
        ("PostgreSQL", servers::postgres::direct),
        ("MariaDB", servers::mysql::single),
    ];
    for (name, start) in starts {
        let backend = start();
        let (relay, urls) = backend.relayed();
        let site = Site::at(&urls);
        time(&mut command(&site, SKIP), 0);
        relay.set(Condition::Slow(ROUND_TRIP / 2));
        let cases = [(RUN.replace("ROUND", "rROUND"), 0), (SKIP.into(), 75)];
        let medians = interleave(11, &cases, |(line, code), round| {
            time(&mut command(&site, &line.replace("ROUND", &round.to_string())), *code)
        });
        println!(
            "{name}, {ROUND_TRIP:?} away: a run takes {:.0} ms, and a skip (login and one read) {:.0} ms",
            medians[0], medians[1]
        );
    }
}
