//! Buckets: servers that cannot be trusted, credentials, and what errors say.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cronlock::store::{Commit, Version};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{assert_rejected, state};
use crate::servers::LOOPBACK;
use crate::servers::s3::{self, ACCESS_KEY, BUCKET, Minio, SECRET, curl};
use crate::support::WITH_CLOCK;
use crate::support::cli::{Output, Site};
use crate::support::http::HttpMock;
use crate::support::process::output_of;
use crate::support::store::{assert_refused, open, read, write};
use crate::support::{block_on, wait_until};

const RUN: &str = "run --key k -- echo ran";

fn without_keys(url: &str) -> String {
    url.replace(&format!("{ACCESS_KEY}:{SECRET}@"), "")
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    text.split_once(before).and_then(|(_, rest)| rest.split_once(after)).unwrap_or_else(|| panic!("{text}")).0
}

/// The IAM policy in the docs.
fn least_policy() -> String {
    between(include_str!("../../../docs/backends/s3.md"), "```json\n", "```")
        .replace("BUCKET", BUCKET)
        .replace("PREFIX", "cronlock")
}

/// An access key, its secret and its session token, which allow no more than `policy`.
fn temporary_keys(minio: &Minio, policy: &str) -> [String; 3] {
    let mut request = curl(minio.address, "sts", "POST", "");
    request.args([
        "--data",
        "Action=AssumeRole&Version=2011-06-15",
        "--data-urlencode",
        &format!("Policy={policy}"),
    ]);
    let answer = output_of(&mut request);
    ["AccessKeyId", "SecretAccessKey", "SessionToken"]
        .map(|tag| between(&answer, &format!("<{tag}>"), "<").into())
}

fn with_keys<'a>(command: &'a mut Command, keys: &[String; 3]) -> &'a mut Command {
    command.envs(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].into_iter().zip(keys))
}

/// As the services of an instance and of a container hand keys out.
fn keys_as_json([id, secret, token]: &[String; 3], seconds: i64) -> String {
    let expiry = format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds));
    json!({"Code": "Success", "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "SessionToken": token, "Expiration": expiry})
        .to_string()
}

#[test]
fn a_bad_url_is_rejected() {
    for (url, cause) in [
        ("s3://", "needs one bucket"),
        ("s3://a,b", "needs one bucket"),
        ("s3://minio:9000/bucket", "`endpoint` option"),
        ("s3://b?endpoint=minio:9000", "must be https://HOST"),
        ("s3://b?endpoint=http://", "must be https://HOST"),
        ("s3://b?endpoint=http://h:99999", "must be https://HOST"),
        ("s3://b?endpoint=http://me:pw@h", "must be https://HOST"),
        ("s3://b?endpoint=http://h&sslrootcert=ca.pem", "not encrypted"),
        ("s3://b/a/../c?endpoint=http://h", "choose a plain one"),
        ("s3://b?endpoint=http://h&region=a.example/", "not a name"),
        ("s3://b?endpoint=http://h&regoin=x&acl=y", "no option `acl` or `regoin`"),
        ("s3://key@b?endpoint=http://h&region=r", "has no secret"),
        ("s3://b?endpoint=http://h,s3://c", "give one URL"),
    ] {
        assert_rejected(url, cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn each_mistake_is_named_with_its_remedy() {
    let minio = Minio::start_on(LOOPBACK, &[("MINIO_SITE_REGION", "us-east-1")]);
    let url = minio.url();
    for (right, wrong, remedy) in [
        ("dummy:", "nobody:", "does not know the access key; check the key"),
        (SECRET, "wrongsecret", "check the secret"),
        ("@locks", "@missing", "no such bucket; create it"),
        ("us-east-1", "eu-west-1", "give the URL region=us-east-1"),
        ("http://", "https://", "TLS failed"),
    ] {
        let output = Site::at(&[url.replace(right, wrong)]).call(RUN).says(69, remedy);
        assert!(
            output.stdout.is_empty()
                && !output.stderr.contains("ysecret")
                && !output.stderr.contains("gsecret")
        );
    }
    let site = Site::at(std::slice::from_ref(&url));
    site.shell(&format!("{WITH_CLOCK} -f +20m cronlock {RUN}")).says(69, "set the clock");

    let site = site.through(without_keys(&url));
    assert_eq!(
        site.call("run --on-unavailable run -- echo ran").says(69, "no AWS credentials were found").stdout,
        ""
    );

    // A 404 from something else must not pass for a key that is free.
    let web = HttpMock::start(None, |_| Some((404, "<html>Not found</html>".into())));
    assert_refused(&s3::url_of(web.address), "not as S3 does");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_documented_policy_is_enough_and_all_of_it_is_needed() {
    let minio = Minio::start_on(LOOPBACK, &[]);
    let site = Site::at(&[without_keys(&minio.url())]);
    let call = |keys: &[String; 3], line: &str| site.spawn(with_keys(&mut site.command(line), keys)).wait();
    let keys = temporary_keys(&minio, &least_policy());
    for _ in 0..3 {
        call(&keys, "run --key k --capture -c 'seq 20000; echo $AWS_SECRET_ACCESS_KEY'").ok();
    }
    assert!(call(&keys, "logs k").exits(0).stdout.ends_with("20000\n***\n"));
    assert!(call(&keys, "doctor").stdout.contains("no unsafe setting found"));
    call(&keys, "forget k").ok();
    let left = output_of(&mut curl(minio.address, "s3", "GET", BUCKET));
    assert!(left.contains("/keys/") && !left.contains("/pages/"), "{left}");

    for permission in ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"] {
        let other =
            if permission == "s3:ListBucket" { "s3:GetBucketPolicy" } else { "s3:AbortMultipartUpload" };
        let Output { stdout, stderr, status } =
            call(&temporary_keys(&minio, &least_policy().replace(permission, other)), "doctor");
        let said = stdout + &stderr;
        assert!(
            !status.success() && said.contains("allow these credentials") && said.contains(permission),
            "{said}"
        );
    }

    let rule = "<LifecycleConfiguration><Rule><Status>Enabled</Status><Filter><Prefix></Prefix></Filter>\
                <Expiration><Days>30</Days></Expiration></Rule></LifecycleConfiguration>";
    let digest = site.shell(&format!("printf %s '{rule}' | openssl md5 -binary | base64")).ok();
    let mut request = curl(minio.address, "s3", "PUT", &format!("{BUCKET}?lifecycle="));
    output_of(request.args(["--header", &format!("content-md5: {}", digest.trim()), "--data", rule]));
    assert!(call(&keys, "doctor").stdout.contains("a lifecycle rule deletes"));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn credentials_come_from_each_usual_source() {
    let minio = Minio::start_on(LOOPBACK, &[]);
    let (url, keys) = (without_keys(&minio.url()), temporary_keys(&minio, &least_policy()));
    let runs = |site: &Site, variables: &[(&str, &str)]| {
        assert_eq!(site.spawn(site.command(RUN).envs(variables.iter().copied())).wait().ok(), "ran\n");
    };
    let [id, secret, token] = &keys;
    let profile =
        format!("aws_access_key_id={id}\naws_secret_access_key={secret}\naws_session_token={token}\n");

    let site = Site::at(std::slice::from_ref(&url));
    site.write(".aws/credentials", format!("[default]\n{profile}"));
    runs(&site, &[]);

    let site = Site::at(&[format!("{url}&profile=locks")]);
    let answer = site.write("keys.json", keys_as_json(&keys, 3600));
    site.write(".aws/config", format!("[profile locks]\ncredential_process = cat {}\n", answer.display()));
    runs(&site, &[("AWS_ACCESS_KEY_ID", "the-jobs"), ("AWS_SECRET_ACCESS_KEY", "the-jobs")]);

    let site = Site::at(&[minio.url().replace(&format!(":{SECRET}"), "") + "&password_file=secret"]);
    site.write("secret", SECRET);
    runs(&site, &[]);

    let (site, answer) = (Site::at(std::slice::from_ref(&url)), keys_as_json(&keys, 3600));
    let container = HttpMock::start(None, move |_| Some((200, answer.clone())));
    runs(&site, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{}/keys", container.address))]);

    let answer = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{token}</SessionToken>\
         <Expiration>2999-01-01T00:00:00Z</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    );
    // Its first answer is an outage, which passes.
    let asked = AtomicUsize::new(0);
    let sts = HttpMock::start(None, move |_| {
        Some((if asked.fetch_add(1, Ordering::Relaxed) == 0 { 503 } else { 200 }, answer.clone()))
    });
    site.write("identity", "dummy");
    runs(
        &site,
        &[
            ("AWS_ENDPOINT_URL_STS", &format!("http://{}", sts.address)),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/dummy"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "identity"),
        ],
    );
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn an_instances_keys_are_renewed_during_a_job() {
    let minio = Minio::start_on(LOOPBACK, &[]);
    let keys = [(); 2].map(|()| temporary_keys(&minio, &least_policy()));
    let (second_id, handed_out) = (keys[1][0].clone(), Arc::new(AtomicUsize::new(0)));
    let count = handed_out.clone();
    let metadata = HttpMock::start(None, move |request| {
        Some((
            200,
            match request.split(' ').nth(1)? {
                "/latest/meta-data/iam/security-credentials/role" => {
                    match count.fetch_add(1, Ordering::Relaxed) {
                        0 => keys_as_json(&keys[0], 14),
                        _ => keys_as_json(&keys[1], 3600),
                    }
                }
                _ => "role".into(),
            },
        ))
    });
    let bucket = HttpMock::start(Some(minio.address.port()), |_| None);
    let site = Site::at(&[without_keys(&s3::url_of(bucket.address))]);
    let mut worker = site.worker("a", "--ttl 12");
    worker.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", format!("http://{}", metadata.address));
    let holder = site.start("a", worker.env_remove("AWS_EC2_METADATA_DISABLED"));
    wait_until("the new keys", || bucket.take_requests().iter().any(|request| request.contains(&second_id)));
    site.end_worker("a");
    holder.wait().ok();
    assert_eq!(handed_out.load(Ordering::Relaxed), 2);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn garage_is_refused_since_it_ignores_conditions() {
    let garage = s3::garage();
    let site = Site::on(&garage);
    for line in [RUN, RUN, "run --on-unavailable run -- echo ran"] {
        assert_eq!(
            site.call(line)
                .says(69, "ignores If-None-Match on writes, so every host would get the lock")
                .stdout,
            ""
        );
    }
}

/// As Google Cloud Storage does. The key was first used on a server that honoured it.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_server_that_ignores_only_if_match_is_refused() {
    let minio = s3::single();
    let site = Site::on(&minio);
    site.call(RUN).ok();
    let careless = HttpMock::start(Some(minio.ports[0]), |request| {
        request.contains("\nif-match:").then(|| (200, String::new()))
    });
    assert_eq!(site.through(s3::url_of(careless.address)).call(RUN).says(69, "ignores If-Match").stdout, "");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_codes_of_aws_are_understood() {
    let moto = s3::moto();
    let url = &moto.urls[0];
    assert_refused(&url.replace("@locks", "@missing"), "no such bucket");
    block_on(async {
        let (ours, theirs) = (&mut *open(url, "n"), &mut *open(url, "n"));
        // Each commit is sent on the head as it was last read, so that it is the server that turns it down.
        read(ours, "k", &[]).await;
        write(theirs, "k", state("1")).await;
        assert_eq!(ours.commit("k", Version::ABSENT, &state("2")).await, Ok(Commit::Conflict));
        let stale = read(ours, "k", &[]).await.version;
        write(theirs, "k", state("2")).await;
        assert_eq!(ours.commit("k", stale, &state("3")).await, Ok(Commit::Conflict));

        let last = read(ours, "k", &[]).await.version;
        let head =
            format!("{BUCKET}/cronlock/n/keys/{}", cronlock::store::conditional::object_name("n", "k"));
        output_of(&mut curl((LOOPBACK, moto.ports[0]).into(), "s3", "DELETE", &head));
        assert_eq!(ours.commit("k", last, &state("3")).await, Ok(Commit::Conflict));
    });
    let site = Site::at(&[url.replace("/cronlock?", "/a%20b+c/é?")]);
    site.call("run --key k --capture -- seq 20000").ok();
    assert!(
        site.call("logs k").exits(0).stdout.ends_with("20000\n") && site.call("status").ok().contains("k ")
    );
}
