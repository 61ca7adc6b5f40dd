//! From an `s3://` URL to its store.

use std::env;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::bucket::Bucket;
use super::client::{BucketAddress, S3Client};
use super::credentials::{Credentials, configured_region};
use crate::store::conditional::driver;
use crate::store::conditional::http::Endpoint;
use crate::store::tls::{self, ClientTls};
use crate::store::url::Url;
use crate::store::{Access, Opener};

const DEFAULT_PREFIX: &str = "cronlock";
/// Servers that have no regions take this one.
const DEFAULT_REGION: &str = "us-east-1";
/// An object's name has at most 1,024 bytes, of which we need about 200.
const MAX_PREFIX_BYTES: usize = 512;

pub fn opener(mut url: Url, access: &Access) -> Result<Opener> {
    let endpoint = url.take("endpoint").map(|text| Endpoint::parse(&text, "endpoint")).transpose()?;
    let tls = tls::take_settings(&mut url, endpoint.as_ref().is_none_or(Endpoint::is_encrypted))?;
    let (region, profile) = (url.take("region"), url.take("profile"));
    url.refuse_other_options()?;
    let name = bucket_name(&url)?;
    let root = format!("{}/{}", prefix(&url)?, access.namespace);

    // Hosts whose variables differ would each have a store of their own, so only the URL chooses it.
    for variable in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
        let is_set = env::var_os(variable).is_some_and(|value| !value.is_empty());
        ensure!(
            endpoint.is_some() || !is_set,
            "{variable} is set but does not choose the store; give the URL an `endpoint` option"
        );
    }
    let region = match region {
        Some(region) => region,
        None => configured_region(profile.as_deref())?.unwrap_or_else(|| DEFAULT_REGION.into()),
    };
    let is_name =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(is_name(&region), "the region is not a name such as eu-west-1");

    let credentials = match (url.user, url.password) {
        (Some(_), _) if profile.is_some() => {
            bail!("the URL has both an access key and a profile; remove one")
        }
        (Some(key_id), Some(secret)) => Credentials::Given { key_id, secret },
        (Some(_), None) => bail!("the access key has no secret; add one, or use --password-file"),
        // A password from the settings may be meant for another backend.
        (None, password) if password.is_none() || password == access.password => Credentials::chain(profile),
        (None, _) => {
            bail!("a secret needs its access key, as in s3://USER:PASSWORD@HOST with the bucket as HOST")
        }
    };
    let address = Arc::new(BucketAddress {
        base: endpoint.map_or_else(|| on_aws(&name, &region), |endpoint| format!("{}/{name}", endpoint.0)),
        region,
        tls: tls.map(ClientTls::load).transpose()?,
        credentials,
    });
    let namespace = access.namespace.clone();
    let connect = move || Bucket {
        client: S3Client::new(address.clone()),
        root: root.clone(),
        namespace: namespace.clone(),
    };
    Ok(driver::opener(connect, access))
}

fn bucket_name(url: &Url) -> Result<String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match &url.hosts[..] {
        [host] if host.port.is_some() => {
            bail!("an S3 URL names the bucket; the server goes in its `endpoint` option")
        }
        [host] if !host.name.is_empty() && is_name(&host.name) => Ok(host.name.clone()),
        _ => bail!("an S3 URL needs one bucket, as in s3://BUCKET/PREFIX"),
    }
}

fn prefix(url: &Url) -> Result<&str> {
    let prefix = Some(url.path.trim_matches('/')).filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PREFIX);
    // A server or a proxy may tidy such a path, and then sign or store another than we meant.
    let is_plain =
        !prefix.contains(char::is_control) && !prefix.split('/').any(|part| matches!(part, "" | "." | ".."));
    ensure!(
        is_plain,
        "the prefix has an empty part, a `.` or `..`, or a control character; choose a plain one"
    );
    ensure!(prefix.len() <= MAX_PREFIX_BYTES, "the prefix is over 512 bytes; choose a shorter one");
    Ok(prefix)
}

fn on_aws(bucket: &str, region: &str) -> String {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    // The certificate covers one label before `s3`, and a host name has no capitals or underscores.
    if bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
        format!("https://{bucket}.s3.{region}.{domain}")
    } else {
        format!("https://s3.{region}.{domain}/{bucket}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_on_aws_is_reached_in_its_region() {
        assert_eq!(on_aws("jobs", "eu-west-1"), "https://jobs.s3.eu-west-1.amazonaws.com");
        assert_eq!(on_aws("a.b", "us-east-1"), "https://s3.us-east-1.amazonaws.com/a.b");
        assert_eq!(on_aws("jobs", "cn-north-1"), "https://jobs.s3.cn-north-1.amazonaws.com.cn");
    }
}
