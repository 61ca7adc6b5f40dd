//! What a bucket and the Kubernetes API must both do, as they share one adapter.

use std::sync::atomic::{AtomicUsize, Ordering};

use cronlock::store::{Change, MAX_ENTRIES_PER_CALL};

use super::state;
use crate::servers::{Backend, LOOPBACK, s3};
use crate::support::cli::Site;
use crate::support::http::{Answer, HttpMock};
use crate::support::process::{free_port, output_of};
use crate::support::store::{open, patiently, read, scan, write};
use crate::support::{block_on, unique};

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        crate::on_backends!(@server minio, s3::single, $($test)*);
        crate::on_backends!(@server kube_apiserver, kubernetes::single, $($test)*);
    };
}

on_both!(
    a_run_takes_six_requests_at_most_and_a_skip_two,
    a_busy_server_is_asked_again,
    a_whole_call_of_output_is_kept_and_erased,
    a_scan_reads_a_listing_to_its_end,
    it_votes_in_a_quorum,
    init_accepts_it,
);

fn behind_a_mock(
    backend: &Backend,
    answer: impl Fn(&str) -> Option<Answer> + Send + Sync + 'static,
) -> (HttpMock, Site) {
    let (url, port) = backend.in_clear.clone().unwrap_or_else(|| (backend.urls[0].clone(), backend.ports[0]));
    let mock = HttpMock::start(Some(port), answer);
    let site = Site::at(&[url.replace(&format!(":{port}"), &format!(":{}", mock.address.port()))]);
    (mock, site)
}

fn a_run_takes_six_requests_at_most_and_a_skip_two(backend: &Backend) {
    let (mock, site) = behind_a_mock(backend, |_| None);
    let requests = |id: usize, code: i32| {
        site.call(&format!("run --key k --ttl 10m --connect-timeout 200 --id {id} -- true")).exits(code);
        mock.take_requests()
    };
    // A key's first run also puts the server to the test.
    requests(0, 0);
    let mut has_pages = false;
    for id in 1..30 {
        let (run, skip) = (requests(id, 0), requests(id / 2, 75));
        assert!(run.len() <= 6 && skip.len() <= 2, "{run:#?} {skip:#?}");
        assert!(!run.iter().any(|request| request.contains("/trial")), "{run:#?}");
        has_pages |= run.iter().any(|request| request.starts_with("DELETE"));
    }
    assert!(has_pages && site.runs().len() == 30);
}

fn a_busy_server_is_asked_again(backend: &Backend) {
    let (is_s3, writes) = (backend.urls[0].starts_with("s3"), AtomicUsize::new(0));
    let (_mock, site) = behind_a_mock(backend, move |request| {
        let is_write = !request.starts_with("GET") && !request.contains("/trial");
        let (status, code) = match is_write.then(|| writes.fetch_add(1, Ordering::Relaxed))? {
            0 | 4 if is_s3 => (409, "ConditionalRequestConflict"),
            0 | 1 | 4 | 5 => (429, "TooManyRequests"),
            2 | 6 => (503, "SlowDown"),
            _ => return None,
        };
        Some((status, format!("<Error><Code>{code}</Code></Error>")))
    });
    let line = "run --key k --connect-timeout 60 --id once -- echo ran";
    assert_eq!(site.call(line).ok(), "ran\n");
    site.call(line).says(75, "already run");
}

fn a_whole_call_of_output_is_kept_and_erased(backend: &Backend) {
    let (key, namespace) = ("\u{1}hosts/a", unique());
    let text = |n: usize| match n {
        // As a record spells 64 KiB of control characters.
        0 => "\\u0001".repeat(64 << 10),
        _ => unique().repeat((64 << 10) / 33),
    };
    let put: Vec<_> = (0..MAX_ENTRIES_PER_CALL).map(|n| (format!("output-{n}"), text(n))).collect();
    let names: Vec<_> = put.iter().map(|(name, _)| name.as_str()).collect();
    block_on(async {
        let (writer, reader) =
            (&mut *open(&backend.urls[0], &namespace), &mut *open(&backend.urls[0], &namespace));
        let version = write(writer, key, Change { put: put.clone(), ..state("{}") }).await;
        assert!(read(reader, key, &names).await.entries == put.iter().cloned().collect());
        assert_eq!(scan(reader).await[0].0, key);
        assert!(patiently(async || reader.erase(key, version).await).await.unwrap());
        assert!(read(writer, key, &names).await.entries.is_empty());
    });
}

fn a_scan_reads_a_listing_to_its_end(backend: &Backend) {
    let namespace = unique();
    // One answer lists 200 Leases, or 1,000 objects. These are what forgotten keys leave, and they come first.
    let count = if backend.urls[0].starts_with("s3") {
        let forgotten = format!("{}/cronlock/{namespace}/keys/a[1-1000]", s3::BUCKET);
        let mut request = s3::curl((LOOPBACK, backend.ports[0]).into(), "s3", "PUT", &forgotten);
        output_of(request.args(["--data", ""]));
        20
    } else {
        205
    };
    block_on(async {
        let store = &mut *open(&backend.urls[0], &namespace);
        for n in 0..count {
            write(store, &format!("k{n}"), state("{}")).await;
        }
        assert_eq!(scan(store).await.len(), count);
    });
}

fn it_votes_in_a_quorum(backend: &Backend) {
    let mut site = Site::local();
    // With the third member away, no majority can do without this one.
    site.urls.extend([backend.urls[0].clone(), format!("redis://127.0.0.1:{}", free_port())]);
    let holder = site.start_worker("a", "--ttl 6 --id once");
    site.call("run --key k --wait=3s -- true").says(75, "held by a");
    site.end_worker("a");
    holder.wait().ok();
    site.call("run --key k --id once -- true").says(75, "taken by a");
}

fn init_accepts_it(backend: &Backend) {
    let site = Site::on(backend);
    let output = site
        .call(&format!("init --config config.toml --namespace {} '{}'", site.namespace, backend.urls[0]))
        .exits(0);
    assert!(output.stdout.contains("works") && output.stderr.lines().count() <= 1, "{output:?}");
    site.shell("unset CRONLOCK_BACKEND; cronlock run --config config.toml --key k -- true").ok();
    assert_eq!(site.runs().len(), 1);
}
