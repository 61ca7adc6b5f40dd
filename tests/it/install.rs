//! install.sh.

use crate::support::cli::{BINARY, Site};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh");

#[test]
fn what_is_installed_runs_a_job_and_is_all_removed_again() {
    let site = Site::local();
    let install = |flags: &str| site.shell(&format!("umask 077; '{SCRIPT}' --prefix 'my prefix' {flags}"));
    assert!(install(&format!("--binary='{BINARY}'")).ok().contains("not on cron's PATH"));
    let files = site.shell("cd 'my prefix' && find . -type f -perm -o=r").ok();
    for file in [
        "bin/cronlock",
        "share/man/man1/cronlock-crontab-wrap.1",
        "share/man/man5/cronlock.toml.5",
        "share/bash-completion/completions/cronlock",
        "share/zsh/site-functions/_cronlock",
        "share/fish/vendor_completions.d/cronlock.fish",
    ] {
        assert!(files.contains(&format!("./{file}\n")), "{file}: {files}");
    }
    let line = site
        .shell("echo '@daily echo it ran' | 'my prefix/bin/cronlock' crontab wrap --all -")
        .exits(0)
        .stdout;
    assert!(line.contains("/my prefix/bin/cronlock' run"), "{line}");
    assert_eq!(site.shell(line.trim_start_matches("@daily")).ok(), "it ran\n");

    site.write("my prefix/bin/other", "");
    install("--uninstall").ok();
    assert_eq!(site.shell("find 'my prefix' -type f").ok(), "my prefix/bin/other\n");
    install("--binary none").says(1, "not an executable");
    install("--prefix").says(64, "needs a value");
    install("--force").says(64, "unknown argument");
}

#[test]
fn it_builds_in_the_target_folder_that_is_asked_for() {
    let site = Site::local();
    site.write(
        "mock/cargo",
        format!("#!/bin/sh\nmkdir -p \"$5/release\" && ln -s '{BINARY}' \"$5/release\"\n"),
    );
    let script = format!(
        "chmod +x mock/cargo; PATH=$PWD/mock:$PATH CARGO_TARGET_DIR=out DESTDIR=stage '{SCRIPT}' --prefix /usr"
    );
    assert!(!site.shell(&script).ok().contains("cron's PATH"));
    assert!(site.path("out/release/cronlock").exists() && site.path("stage/usr/bin/cronlock").exists());
}
