//! The Kubernetes API: logins, what kubectl shows, and what errors say.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cronlock::store::Commit;

use super::{assert_rejected, state};
use crate::servers::LOOPBACK;
use crate::servers::kubernetes::{Kubernetes, NAMESPACE};
use crate::support::cli::Site;
use crate::support::http::HttpMock;
use crate::support::store::{assert_refused, open, write};
use crate::support::{block_on, wait_until};

const RUN: &str = "run --key k -- echo ran";

#[test]
fn a_bad_url_or_kubeconfig_is_rejected() {
    let site = Site::local();
    let token = site.write("token", "dummy");
    for (url, cause) in [
        ("kubernetes://?server=http://h", "names one namespace"),
        ("kubernetes://h:6443?server=http://h", "names one namespace"),
        ("kubernetes://Jobs?server=http://h", "names one namespace"),
        ("kubernetes://jobs/more?server=http://h", "names one namespace"),
        ("kubernetes://jobs?server=h:6443", "must be https://HOST"),
        ("kubernetes://jobs?server=http://h&context=c", "either"),
        ("kubernetes://jobs?server=http://h&tokn=t", "no option `tokn`"),
        ("kubernetes://me:pw@jobs?server=http://h", "no user or password"),
        ("kubernetes://jobs?kubeconfig=/dev/null&token_file=t", "needs `server`"),
        ("kubernetes://jobs?kubeconfig=/dev/zero", "over 4 MiB"),
        (
            &format!("kubernetes://jobs?server=http://h&token_file={}", token.display()),
            "never sent unencrypted",
        ),
    ] {
        assert_rejected(url, cause);
    }
    let one =
        "contexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://h'";
    for (text, cause) in [
        ("", "empty"),
        ("- a", "no context"),
        ("a: [", "not valid YAML"),
        ("current-context: a\ncontexts: [{name: a}, {name: b}]", "several contexts"),
        ("contexts: [{name: a, context: {cluster: c}}]", "no cluster named"),
        (&format!("{one}, proxy-url: x}}}}]"), "does not support `proxy-url`"),
        (&format!("{one}, certificate-authority-data: '!'}}}}]"), "not base64"),
    ] {
        assert_rejected(
            &format!("kubernetes://jobs?kubeconfig={}", site.write("config", text).display()),
            cause,
        );
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn each_mistake_is_named_with_its_remedy() {
    let (cluster, site) = (Kubernetes::start_on(LOOPBACK), Site::local());
    let with_token = |namespace: &str, token: &str| cluster.url_for(namespace, &site.write("token", token));
    assert_refused(&with_token(NAMESPACE, "wrong"), "wrong or has expired");
    assert_refused(&with_token(NAMESPACE, &cluster.new_account("stranger")), "bind this account");
    assert_refused(&cluster.url_for("default", &cluster.token_file()), "check the namespace");
    assert_refused(&with_token("missing", "admintoken"), "create the namespace");
    assert_refused(cluster.url().split("&sslrootcert").next().unwrap(), "sslrootcert");
    assert_refused(&format!("kubernetes://jobs?server=http://{}", cluster.address), "check its scheme");
    // A 404 from something else must not pass for a key that is free.
    let web = HttpMock::start(None, |_| Some((404, "{}".into())));
    assert_refused(&format!("kubernetes://jobs?server=http://{}", web.address), "not as Kubernetes does");

    // Runs need no ConfigMap at first, so the doctor must try them.
    let site = Site::at(&[cluster.url()]);
    assert!(site.call("doctor").stdout.contains("no unsafe setting found"));
    cluster.kubectl(&format!(
        r#"patch role cronlock -n {NAMESPACE} --type json -p [{{"op":"remove","path":"/rules/1"}}]"#
    ));
    wait_until("the doctor to notice", || {
        let output = site.call("doctor");
        (output.stdout + &output.stderr).contains(r#"resource "configmaps""#)
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn kubectl_shows_who_holds_what_and_forgetting_leaves_nothing() {
    let cluster = Kubernetes::start_on(LOOPBACK);
    let site = Site::at(&[cluster.url()]);
    let get = |what: &str| cluster.kubectl(&format!("get {what} --namespace {NAMESPACE} --no-headers"));
    let holder = site.start_worker("web-1", "");
    let row = get("leases");
    assert!(row.starts_with("cronlock-k-") && row.split_whitespace().nth(1) == Some("web-1"), "{row}");
    site.end_worker("web-1");
    holder.wait().ok();
    assert!(!get("leases").contains("web-1"));

    site.call("run --key k --capture -- seq 20000").ok();
    assert!(get("configmaps").starts_with("cronlock-k-"));
    site.call("forget k").ok();
    assert_eq!(get("leases,configmaps"), "");

    // An update of a Lease that is gone would create it, if we did not guard against that.
    block_on(async {
        let store = &mut *open(&cluster.url(), "n");
        let version = write(store, "k", state("1")).await;
        cluster.kubectl(&format!("delete leases --all --namespace {NAMESPACE}"));
        assert_eq!(store.commit("k", version, &state("2")).await, Ok(Commit::Conflict));
    });
}

#[test]
#[ignore = "needs root and a server: see tests/run.sh"]
fn it_logs_in_from_a_kubeconfig_and_from_a_pod() {
    let cluster = Kubernetes::start_on(LOOPBACK);
    let token = fs::read_to_string(cluster.token_file()).unwrap().trim().to_owned();
    let inline = |path| STANDARD.encode(fs::read(path).unwrap());
    let client = cluster.authority.issue(Some("system:serviceaccount:default:jobs"), &[]);
    let site = Site::at(&[format!("kubernetes://{NAMESPACE}?kubeconfig=.kube/config&context=ours")]);
    site.write(".kube/token", &token);
    site.write("answer", format!(r#"{{"status": {{"token": "{token}"}}}}"#));
    let kubeconfig = |contexts: &str, user: &str| {
        let (server, authority) = (cluster.address, inline(&cluster.authority.cert));
        site.write(".kube/config", format!(
            "clusters:\n- name: c\n  cluster:\n    server: https://{server}\n    certificate-authority-data: {authority}\n\
             contexts:\n{contexts}- name: ours\n  context: {{cluster: c, user: u}}\nusers:\n- name: u\n  user: {{{user}}}\n"
        ))
    };
    for user in [
        format!("token: {token}"),
        "tokenFile: token".into(),
        format!(
            "client-certificate-data: {}, client-key-data: {}",
            inline(&client.cert),
            inline(&client.key)
        ),
        format!("client-certificate: {}, client-key: {}", client.cert.display(), client.key.display()),
        "exec: {apiVersion: v1, command: sh, args: [-c, 'cat $FILE'], env: [{name: FILE, value: answer}]}"
            .into(),
    ] {
        kubeconfig("- name: other\n  context: {cluster: none}\n", &user);
        assert_eq!(site.call(RUN).ok(), "ran\n", "{user}");
    }

    // With a /run of its own, the test alone decides whether there is a pod's account.
    let in_private = |script: &str| {
        let mut command = site.program("unshare");
        command.args(["--mount", "sh", "-ec", &format!("mount -t tmpfs none /var/run/; {script}")]);
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", cluster.address.port().to_string());
        site.spawn(&mut command).wait()
    };
    kubeconfig("", "tokenFile: token");
    assert_eq!(
        in_private(&format!("CRONLOCK_BACKEND=kubernetes://{NAMESPACE} cronlock {RUN}")).ok(),
        "ran\n"
    );
    fs::remove_file(site.path(".kube/config")).unwrap();
    in_private(&format!("CRONLOCK_BACKEND=kubernetes://{NAMESPACE} cronlock {RUN}"))
        .says(78, "no pod's token");

    // The job rotates the token, as the kubelet does. The release must use the new one.
    site.write("wrong", "wrong");
    let pod = |job: &str| {
        in_private(&format!(
            "export A=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $A; cp .kube/token $A; \
             cp {} $A/ca.crt; printf {NAMESPACE} > $A/namespace; CRONLOCK_BACKEND=kubernetes:// cronlock run --key k -c '{job}'",
            cluster.authority.cert.display()
        ))
    };
    assert_eq!(pod("echo ran").ok(), "ran\n");
    pod("cp wrong $A/token").says(0, "wrong or has expired");
}
