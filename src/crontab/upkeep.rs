//! Signs that a line looks after the host that it runs on. Under the lock, such a line would stop
//! running on all hosts but one.

use super::bytes::{base_name, contains, is_among};
use super::packages::Packages;
use super::programs::{Invocation, is_dispatcher};
use super::shell::Script;

/// Programs that are never a job for one host.
#[rustfmt::skip]
const UPKEEP: &[&str] = &[
    "acme.sh", "anacron", "apt-get", "certbot", "debian-sa1", "dehydrated", "e2scrub_all", "fstrim",
    "logcheck", "logrotate", "ntpdate", "run-parts", "sa1", "sa2", "sessionclean", "unattended-upgrade",
    "updatedb",
];
/// Programs that act on this host's processes, services, packages, disks or clock. They are named
/// here as a crontab is often wrapped on another machine, where they are not installed.
#[rustfmt::skip]
const HOST_TOOLS: &[&str] = &[
    "aide", "ansible-pull", "apache2ctl", "apachectl", "apk", "apt", "btrfs", "checkarray", "chef-client",
    "chkrootkit", "chronyc", "clamscan", "conntrack", "df", "dma", "dmesg", "dnf", "e2scrub_all_cron", "exim",
    "fail2ban-client", "free", "freshclam", "geoipupdate", "hwclock", "ifup", "invoke-rc.d", "iostat", "ip",
    "iptables", "journalctl", "kill", "killall", "lsof", "lynis", "mdadm", "monit", "mount", "nc", "netstat",
    "nginx", "pacman", "pgrep", "pidof", "ping", "pkill", "pm2", "postqueue", "poweroff", "ps", "puppet",
    "rc-service", "reboot", "renice", "rkhunter", "sa-update", "salt-call", "service", "shutdown", "smartctl",
    "ss", "supervisorctl", "swapoff", "sync", "sysctl", "systemctl", "tmpreaper", "tmpwatch", "top", "uptime",
    "vmstat", "yum", "zfs", "zpool", "zypper",
];
/// Programs that do so with one of these arguments.
const HOST_ACTIONS: [(&[&str], &[&str]); 2] = [
    (
        &["docker", "docker-compose", "podman", "nerdctl", "crictl"],
        &["prune", "--prune", "restart", "start", "stop", "pull", "rm", "rmi", "up", "ps", "kill"],
    ),
    (&["git"], &["pull", "fetch", "gc", "reset"]),
];
/// Words in the name of a script that does so.
#[rustfmt::skip]
const HOST_WORDS: &[&str] = &[
    "ddns", "disk", "diskspace", "duckdns", "dyndns", "keepalive", "letsencrypt", "logrotate", "reboot",
    "restart", "ssl", "tls", "watchdog",
];
#[rustfmt::skip]
const FILE_TOOLS: &[&str] = &[
    "chgrp", "chmod", "chown", "cp", "du", "find", "gzip", "ln", "mv", "rm", "rmdir", "rsync", "savelog", "tar",
    "touch", "truncate", "xz", "zip",
];
/// Commands that do no work of their own.
#[rustfmt::skip]
const HELPERS: &[&str] = &[
    "", ".", ":", "cd", "date", "echo", "exit", "export", "false", "for", "logger", "mkdir", "printf", "pwd",
    "set", "source", "true", "umask",
];
/// Packaged programs whose arguments decide what they work on, so that the package says nothing.
#[rustfmt::skip]
const GENERAL_TOOLS: &[&str] = &[
    "ansible", "ansible-playbook", "awk", "aws", "az", "cat", "celery", "clickhouse-client", "composer", "curl",
    "django-admin", "docker", "docker-compose", "dotnet", "drush", "gcloud", "git", "go", "gpg", "grep", "gsutil",
    "head", "java", "jq", "kubectl", "lftp", "lynx", "mail", "mailx", "make", "mariadb", "mariadb-dump", "mongo",
    "mongodump", "mongosh", "mutt", "mysql", "mysqldump", "npm", "npx", "pg_dump", "pg_dumpall", "php-cgi",
    "pipenv", "podman", "poetry", "psql", "rails", "rake", "rclone", "redis-cli", "Rscript", "s3cmd", "scp", "sed",
    "sendmail", "sftp", "sort", "ssh", "tail", "tee", "tr", "uv", "vacuumdb", "wget", "wp", "yarn",
];
/// Where packages keep their own scripts.
const PACKAGE_FOLDERS: &[&str] = &["/etc", "/lib", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"];
#[rustfmt::skip]
const LOCAL_FOLDERS: &[&str] = &[
    "/boot", "/dev/shm", "/etc", "/run", "/tmp", "/var/cache", "/var/lib", "/var/log", "/var/mail", "/var/run",
    "/var/spool", "/var/tmp",
];
/// Where storage that hosts share is usually mounted.
const SHARED_FOLDERS: &[&str] = &["/mnt", "/net", "/nfs"];

/// The name of a program in it that has to run on every host.
pub fn known_upkeep(script: &Script) -> Option<&str> {
    let words = script.commands().flat_map(|command| command.argv().iter().take(4));
    str::from_utf8(words.map(|word| base_name(&word.value)).find(|name| is_among(UPKEEP, name))?).ok()
}

/// Why it may have to run on every host. `search_path` is the line's PATH.
pub fn sign_of_upkeep(script: &Script, search_path: &[u8], packages: Option<&Packages>) -> Option<String> {
    if uses_host_name(script) {
        return Some("it uses the host's name".into());
    }
    let invocations = Invocation::all_in(&script.items);
    if is_dispatcher(&invocations) {
        return None;
    }
    let workers: Vec<_> = invocations.iter().filter(|one| !one.is_idle).collect();
    let is_packaged = |program: &[u8]| packages.is_some_and(|all| all.own_program(program, search_path));
    let by_program = workers.iter().find_map(|worker| sign_in_program(worker, &is_packaged));
    by_program
        .or_else(|| sign_in_guard(&invocations))
        .or_else(|| sign_in_paths(&workers))
        .or_else(|| only_handles_files(&workers).then(|| "it only handles files".into()))
}

fn uses_host_name(script: &Script) -> bool {
    const FORMS: [&str; 10] = [
        "$(hostname",
        "$( hostname",
        "`hostname",
        "bin/hostname",
        "/etc/hostname",
        "/etc/machine-id",
        "$HOSTNAME",
        "${HOSTNAME",
        "uname -n",
        "uname -a",
    ];
    let text = &script.text[..script.items.last().map_or(0, |last| last.span().end)];
    FORMS.iter().any(|form| contains(text, form.as_bytes()))
        || script.commands().any(|command| command.program() == b"hostname")
}

fn sign_in_program(worker: &Invocation, is_packaged: &dyn Fn(&[u8]) -> bool) -> Option<String> {
    let (program, name) = (&worker.program[..], worker.name());
    let acts_on_host = is_among(UPKEEP, name)
        || is_among(HOST_TOOLS, name)
        || HOST_ACTIONS.iter().any(|(tools, actions)| {
            // After `exec` or `run` the words are those of a command in the container.
            is_among(tools, name) && worker.has_argument(actions) && !worker.has_argument(&["exec", "run"])
        });
    let is_general = [HELPERS, FILE_TOOLS, GENERAL_TOOLS].iter().any(|names| is_among(names, name));
    // The folder may say it too, as in /opt/tls/renew.
    let last_two = program.rsplit(|byte| *byte == b'/').take(2);
    let mut name_parts = last_two.flat_map(|part| part.split(|byte| !byte.is_ascii_alphanumeric()));
    let sign = if acts_on_host {
        "acts on the host that it runs on"
    } else if is_general || worker.is_filter {
        return None;
    } else if contains(program, b"/sbin/") {
        "is in an sbin folder"
    } else if is_package_script(program) {
        "is in a folder for system packages"
    } else if is_packaged(program) {
        "belongs to a system package"
    } else if worker.has_argument(&["restart", "reload"]) || (worker.is_fallback && starts(worker)) {
        "starts a service"
    } else if name_parts.any(|part| is_among(HOST_WORDS, &part.to_ascii_lowercase())) {
        "is named like upkeep of the host"
    } else {
        return None;
    };
    Some(format!("`{:.40}` {sign}", String::from_utf8_lossy(name)))
}

fn starts(worker: &Invocation) -> bool {
    contains(worker.name(), b"start") || worker.has_argument(&["start"])
}

/// Debian keeps a package's crontab when the package is removed, so its lines test that their
/// program is there. Many also give way to a timer if systemd runs.
fn sign_in_guard(invocations: &[Invocation]) -> Option<String> {
    let is_own_program = |path: &Vec<u8>| {
        path.starts_with(b"/usr/bin/")
            && !is_among(GENERAL_TOOLS, base_name(path))
            && invocations.iter().any(|invocation| invocation.program == *path)
    };
    let mut tested = invocations.iter().filter(|one| one.is_idle).flat_map(|test| &test.arguments);
    let is_like_package = tested.any(|path| path == b"/run/systemd/system" || is_own_program(path));
    is_like_package.then(|| "its test is that of a system package's line".into())
}

fn is_package_script(program: &[u8]) -> bool {
    // nginx's folder for sites holds people's own applications.
    folder_of(program, PACKAGE_FOLDERS).is_some() && !program.starts_with(b"/usr/share/nginx/")
}

/// A log, a lock file, a config file or a scratch file is on this host too, but is not what the job
/// works on. So only folders, patterns and logs that it reads count, and not as the value of an option.
fn sign_in_paths(workers: &[&Invocation]) -> Option<String> {
    let is_scratch = |path: &Vec<u8>| workers.iter().any(|worker| worker.redirected.contains(path));
    for worker in workers.iter().filter(|worker| worker.name() != b"ssh") {
        for path in worker.arguments.iter().chain(&worker.redirected) {
            // In a container, /proc/1/fd/1 is the way to its log.
            if let Some(folder) = folder_of(path, &["/proc", "/sys"]).filter(|_| !contains(path, b"/fd/")) {
                return Some(format!("it uses this host's {folder}"));
            }
            if path.ends_with(b".prom") {
                return Some("it writes this host's metrics".into());
            }
            if [&b"://localhost"[..], b"://127.0.0.1", b"://[::1]"].iter().any(|host| contains(path, host))
                || path.starts_with(b"localhost:")
            {
                return Some("it calls a service on this host".into());
            }
        }
        let moves_to_logs = worker.name() == b"cd" && worker.arguments.iter().any(|path| is_log(path));
        if worker.is_filter || (is_among(HELPERS, worker.name()) && !moves_to_logs) {
            continue;
        }
        let mut follows_option = false;
        for path in &worker.arguments {
            let is_one_file = base_name(path).contains(&b'.') && !path.contains(&b'*');
            let is_subject = !follows_option || is_among(FILE_TOOLS, worker.name());
            if let Some(folder) = folder_of(path, LOCAL_FOLDERS)
                && is_subject
                && (!is_one_file || is_log(path))
                && !is_scratch(path)
            {
                return Some(format!("it works on this host's {folder}"));
            }
            follows_option = path.starts_with(b"-");
        }
    }
    None
}

fn only_handles_files(workers: &[&Invocation]) -> bool {
    // `: > FILE` and its like empty a file.
    let empties = |worker: &Invocation| {
        let prints_nothing = matches!(worker.name(), b"" | b":" | b"true" | b"echo" | b"cat")
            && worker.launchers.is_empty()
            && worker.arguments.iter().all(|argument| argument.is_empty() || argument == b"/dev/null");
        prints_nothing && worker.redirected.iter().any(|file| file.len() > 1 && !file.starts_with(b"/dev/"))
    };
    let (mut handles_files, mut paths) = (false, Vec::new());
    for worker in workers.iter().filter(|worker| !worker.is_filter) {
        if is_among(FILE_TOOLS, worker.name()) || empties(worker) {
            handles_files = true;
        } else if !is_among(HELPERS, worker.name()) {
            return false;
        }
        paths.extend(worker.arguments.iter().filter(|argument| argument.starts_with(b"/")));
    }
    let is_shared = !paths.is_empty() && paths.iter().all(|path| folder_of(path, SHARED_FOLDERS).is_some());
    handles_files && !is_shared
}

fn is_log(path: &[u8]) -> bool {
    folder_of(path, &["/var/log"]).is_some()
}

/// The one of `folders` that `path` is, or is in.
fn folder_of(path: &[u8], folders: &[&'static str]) -> Option<&'static str> {
    folders
        .iter()
        .copied()
        .find(|folder| matches!(path.strip_prefix(folder.as_bytes()), Some([] | [b'/', ..])))
}
