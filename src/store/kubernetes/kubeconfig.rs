//! Reads the cluster and the login of one context in a kubeconfig.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use yaml_rust2::{Yaml, YamlLoader};

use super::login::{ApiLogin, ApiServer, ExecPlugin};
use crate::files::folder_of;
use crate::store::conditional::http::Endpoint;
use crate::store::tls::{self, ClientTls, TlsFiles};
use crate::store::url::Secret;

const MAX_BYTES: u64 = 4 << 20;
/// To ignore one of these would be to connect otherwise than kubectl does.
const UNSUPPORTED_IN_CLUSTER: [&str; 3] = ["insecure-skip-tls-verify", "proxy-url", "tls-server-name"];
const UNSUPPORTED_IN_USER: [&str; 3] = ["auth-provider", "username", "as"];

pub fn load(path: &Path, context: Option<&str>) -> Result<ApiServer> {
    read(path, context).with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

fn read(path: &Path, context: Option<&str>) -> Result<ApiServer> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it is over 4 MiB; is it the right file?");
    // The parser's own message may quote a secret.
    let documents = YamlLoader::load_from_str(&text)
        .map_err(|error| anyhow!("line {} is not valid YAML", error.marker().line()))?;
    let config = documents.first().context("it is empty")?;

    let context = match (context, config["contexts"].as_vec().map(Vec::as_slice)) {
        (Some(name), _) => named(&config["contexts"], "context", name)?,
        (None, Some([only])) => &only["context"],
        // `kubectl config use-context` would otherwise move this host's locks to another cluster.
        (None, Some([_, ..])) => bail!("it has several contexts; choose one with the URL's `context` option"),
        (None, _) => bail!("it has no context"),
    };
    let cluster = named(
        &config["clusters"],
        "cluster",
        context["cluster"].as_str().context("the context names no cluster")?,
    )?;
    let user = match text_of(context, "user") {
        Some(name) => named(&config["users"], "user", name)?,
        None => &Yaml::Null,
    };
    for (section, fields) in [(cluster, UNSUPPORTED_IN_CLUSTER), (user, UNSUPPORTED_IN_USER)] {
        let is_set =
            |field: &&str| !matches!(section[*field], Yaml::BadValue | Yaml::Null | Yaml::Boolean(false));
        if let Some(field) = fields.into_iter().find(is_set) {
            bail!(
                "cronlock does not support `{field}`; give the URL `server`, `token_file` and `sslrootcert`"
            );
        }
    }

    let folder = std::path::absolute(folder_of(path))?;
    let endpoint = Endpoint::parse(text_of(cluster, "server").unwrap_or_default(), "server")?;
    let tls = endpoint.is_encrypted().then(|| tls_of(cluster, user, &folder)).transpose()?;
    Ok(ApiServer { endpoint, tls, login: login_of(user, &folder)? })
}

/// An item of a list such as `clusters`, where each has a name and a section such as `cluster`.
fn named<'a>(list: &'a Yaml, section: &'a str, name: &str) -> Result<&'a Yaml> {
    let item = list.as_vec().into_iter().flatten().find(|item| item["name"].as_str() == Some(name));
    Ok(&item.with_context(|| format!("it has no {section} named {name:?}"))?[section])
}

fn text_of<'a>(section: &'a Yaml, field: &'a str) -> Option<&'a str> {
    section[field].as_str().filter(|text| !text.is_empty())
}

fn login_of(user: &Yaml, folder: &Path) -> Result<ApiLogin> {
    if let Some(path) = text_of(user, "tokenFile") {
        return Ok(ApiLogin::Token(Secret::read(&folder.join(path))?));
    }
    if let Some(token) = text_of(user, "token") {
        return Ok(ApiLogin::Token(Secret::new(token)));
    }
    let exec = &user["exec"];
    let Some(command) = text_of(exec, "command") else { return Ok(ApiLogin::NoToken) };
    let word = |item: &Yaml| {
        item.as_str().map(String::from).context("`exec` has a value that is not text; quote it")
    };
    let items = |field: &str| exec[field].as_vec().into_iter().flatten();
    Ok(ApiLogin::Plugin(ExecPlugin {
        program: if command.contains('/') { folder.join(command) } else { command.into() },
        arguments: items("args").map(word).collect::<Result<_>>()?,
        variables: items("env")
            .map(|pair| Ok((word(&pair["name"])?, word(&pair["value"])?)))
            .collect::<Result<_>>()?,
        api_version: text_of(exec, "apiVersion").context("`exec` has no apiVersion")?.into(),
        latest: Mutex::default(),
    }))
}

/// Certificates or a key, which a kubeconfig either holds or names.
enum PemSource {
    Inline(Vec<u8>),
    File(PathBuf),
}

impl PemSource {
    fn of(section: &Yaml, field: &str, folder: &Path) -> Result<Option<Self>> {
        let Some(data) = text_of(section, &format!("{field}-data")).map(|data| STANDARD.decode(data.trim()))
        else {
            return Ok(text_of(section, field).map(|path| Self::File(folder.join(path))));
        };
        Ok(Some(Self::Inline(data.map_err(|_| anyhow!("{field}-data is not base64"))?)))
    }

    fn path(&self) -> Option<PathBuf> {
        match self {
            Self::Inline(_) => None,
            Self::File(path) => Some(path.clone()),
        }
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&self.bytes()?).flatten().collect();
        ensure!(!certificates.is_empty(), "one of its certificates is not PEM");
        Ok(certificates)
    }
}

fn tls_of(cluster: &Yaml, user: &Yaml, folder: &Path) -> Result<Arc<ClientTls>> {
    let roots = PemSource::of(cluster, "certificate-authority", folder)?;
    let identity = match (
        PemSource::of(user, "client-certificate", folder)?,
        PemSource::of(user, "client-key", folder)?,
    ) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => bail!("a client certificate needs both client-certificate and client-key"),
    };
    let watched = TlsFiles {
        roots: roots.as_ref().and_then(PemSource::path),
        identity: identity.as_ref().and_then(|(certificate, key)| certificate.path().zip(key.path())),
    };
    let build = move |_: &TlsFiles| {
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(match &roots {
            Some(roots) => roots.certificates()?,
            None => TlsFiles::default().load_roots()?,
        });
        let config = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(trusted);
        let Some((certificate, key)) = &identity else { return Ok(Arc::new(config.with_no_client_auth())) };
        let key = PrivateKeyDer::from_pem_slice(&key.bytes()?)
            .map_err(|_| anyhow!("client-key is not a PEM key"))?;
        let config = config.with_client_auth_cert(certificate.certificates()?, key);
        Ok(Arc::new(config.context("client-key does not fit client-certificate")?))
    };
    Ok(Arc::new(ClientTls::new(watched, build)?))
}
