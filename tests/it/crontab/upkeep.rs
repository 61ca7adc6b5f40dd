//! Which lines `wrap --all` takes for upkeep of the host.

use super::crontab;
use crate::support::cli::Site;
use crate::support::root::isolated;

#[test]
fn a_doubtful_line_is_left_with_its_reason_and_status_1() {
    let site = Site::local();
    for (command, reason) in [
        ("if [ -x /usr/share/raid/check ]; then /usr/share/raid/check --all; fi", "system package"),
        ("test -e /run/on || MODE=1 /usr/lib/fs/scrub_cron", "system package"),
        ("[ -x /usr/sbin/spool ] && /usr/sbin/spool -q", "sbin"),
        ("nice -n 10 bash /usr/local/sbin/tidy.sh", "sbin"),
        ("docker system prune -af", "`docker` acts on the host"),
        ("/usr/bin/journalctl --vacuum-time=7d", "`journalctl` acts"),
        ("sudo -u root systemctl restart app", "`systemctl` acts"),
        ("su app -c 'cd /w && git pull'", "`git` acts"),
        ("pgrep worker > /dev/null || /w/start", "`pgrep` acts"),
        ("[ -S /w/app.sock ] || /w/bin/start", "starts a service"),
        ("/w/bin/appctl restart", "starts a service"),
        ("test -x /usr/bin/graphs && /usr/bin/graphs", "a system package's line"),
        ("[ -d /run/systemd/system ] || /w/tidy", "a system package's line"),
        ("grep ERROR /var/log/app.log | mail ops", "this host's /var/log"),
        ("cd /var/log/app && /w/compress", "this host's /var/log"),
        ("/opt/tls/renew", "named like upkeep"),
        ("/w/restart-worker.sh", "named like upkeep"),
        ("find /tmp -mtime +7 -delete", "this host's /tmp"),
        ("flock -n /run/l /w/tidy /var/log/app", "this host's /var/log"),
        ("aws s3 sync /var/log s3://logs", "this host's /var/log"),
        ("echo 3 > /proc/sys/vm/drop_caches", "this host's /proc"),
        ("cd /w/cache && rm -rf *", "only handles files"),
        ("truncate -s 0 /w/app.log", "only handles files"),
        ("cat /dev/null > /w/app.log", "only handles files"),
        ("curl -fsS http://127.0.0.1:8080/flush", "a service on this host"),
        ("/w/stats > /w/textfile/app.prom", "metrics"),
        ("/w/report --from $(hostname -s)", "the host's name"),
        ("bash -c '/w/report > /w/$HOSTNAME'", "the host's name"),
    ] {
        let text = format!("@daily {command}\n");
        let left = crontab(&site, "wrap --all", &text).exits(1);
        assert!(left.stdout == text && left.stderr.contains(reason), "{command}: {left:?}");

        // The comment that it offers gives the key that naming the line gives.
        let offered = left.stderr.split('`').find(|part| part.starts_with("# cronlock: key=")).unwrap();
        let named = crontab(&site, "wrap --line 1", &text).exits(0).stdout;
        let directed = crontab(&site, "wrap --all", format!("{offered}\n{text}")).exits(0).stdout;
        assert_eq!(directed, format!("{offered}\n{named}"));
    }
}

#[test]
fn an_applications_job_is_wrapped_though_it_touches_the_host() {
    let commands = [
        "/w/report >> /var/log/report.log 2>&1",
        "/w/report > /proc/1/fd/1 2>/proc/1/fd/2",
        "/w/report --config /etc/app/report.conf --cache /var/cache/app",
        "flock -n /tmp/report /usr/bin/python3 /usr/src/app/report.py",
        "pg_dump shop > /tmp/dump && aws s3 cp /tmp/dump s3://dumps/ && rm /tmp/dump",
        "mysqldump shop | gzip > /w/shop.gz",
        "/usr/bin/curl -fsS https://shop.example/tick | logger -t tick",
        "/w/report | /usr/sbin/sendmail ops",
        "docker exec app rake cache:prune",
        "ssh db systemctl restart replica",
        "find /mnt/shared/exports -mtime +30 -delete",
        "php /usr/share/nginx/html/report.php",
        "/w/report --hostname db # not $(hostname)",
    ];
    let text: String = commands.iter().map(|command| format!("@daily {command}\n")).collect();
    let wrapped = crontab(&Site::local(), "wrap --all", text).exits(0);
    assert_eq!(wrapped.stdout.matches(" run --key ").count(), commands.len(), "{}", wrapped.stderr);
}

#[test]
#[ignore = "needs root and Debian's cron: see tests/run.sh"]
fn the_package_database_is_asked_about_crontabs_and_programs() {
    // e2fsprogs owns the first path, and coreutils owns nproc.
    let script = r#"
        echo '@daily root /w/report' | tee /etc/cron.d/e2scrub_all /etc/crontab > /etc/cron.d/own
        echo '@daily root nproc' > /etc/cron.d/cores
        for file in cron.d/e2scrub_all cron.d/own cron.d/cores crontab; do
            cronlock crontab wrap --all /etc/$file > /dev/null && echo 0 || echo $?
        done"#;
    let site = Site::local();
    let output = isolated(&site, script).wait().exits(0);
    assert_eq!(output.stdout, "1\n0\n1\n0\n", "{}", output.stderr);
    for reason in ["its crontab belongs to a system package", "`nproc` belongs to a system package"] {
        assert!(output.stderr.contains(reason), "{}", output.stderr);
    }
}
