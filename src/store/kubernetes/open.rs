//! From a `kubernetes://` URL to its store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::api::ApiClient;
use super::kubeconfig;
use super::login::{ApiLogin, ApiServer};
use super::resources::Resources;
use crate::store::conditional::driver;
use crate::store::conditional::http::Endpoint;
use crate::store::tls::{self, ClientTls, SslMode, TlsFiles};
use crate::store::url::{Secret, Url, UrlHost};
use crate::store::{Access, Opener};
use crate::users::User;

/// Where the kubelet puts a pod's `token`, `ca.crt` and `namespace`.
const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_NAMESPACE_BYTES: usize = 63;

pub fn opener(mut url: Url, access: &Access) -> Result<Opener> {
    // A password from the settings may be meant for another backend.
    let has_login = url.user.is_some() || (url.password.is_some() && url.password != access.password);
    ensure!(!has_login, "a Kubernetes URL takes no user or password; name a file in its `token_file` option");
    let (kubeconfig, context) = (url.take("kubeconfig").map(PathBuf::from), url.take("context"));
    let (server, is_in_pod) = match (url.take("server"), kubeconfig) {
        (Some(server), None) if context.is_none() => (named_server(&server, &mut url)?, false),
        (Some(_), _) => bail!("give either `server`, or `kubeconfig` and `context`"),
        (None, kubeconfig) => {
            let has_login =
                ["token_file", "sslrootcert", "sslcert"].iter().any(|name| url.take(name).is_some());
            ensure!(!has_login, "a token or a certificate in the URL needs `server` as well");
            url.refuse_other_options()?;
            // In a pod, KUBECONFIG is the job's, and may well be for another cluster.
            let is_in_pod = kubeconfig.is_none() && context.is_none() && Path::new(POD_ACCOUNT).exists();
            match kubeconfig {
                _ if is_in_pod => (own_cluster()?, true),
                Some(path) => (kubeconfig::load(&path, context.as_deref())?, false),
                None => (kubeconfig::load(&usual_kubeconfig()?, context.as_deref())?, false),
            }
        }
    };
    url.refuse_other_options()?;
    let has_token = !matches!(server.login, ApiLogin::NoToken);
    ensure!(
        server.endpoint.is_encrypted() || !has_token,
        "a token is never sent unencrypted; use an https server"
    );

    let (server, place, namespace) =
        (Arc::new(server), cluster_namespace(&url, is_in_pod)?, access.namespace.clone());
    let connect = move || Resources {
        api: ApiClient::new(server.clone(), place.clone()),
        namespace: namespace.clone(),
    };
    Ok(driver::opener(connect, access))
}

/// It never gets the pod's own token, which is for the pod's own cluster.
fn named_server(server: &str, url: &mut Url) -> Result<ApiServer> {
    let endpoint = Endpoint::parse(server, "server")?;
    let tls = tls::take_settings(url, endpoint.is_encrypted())?.map(ClientTls::load).transpose()?;
    let token = url.take("token_file").map(|path| Secret::read(path.as_ref())).transpose()?;
    Ok(ApiServer { endpoint, tls, login: token.map_or(ApiLogin::NoToken, ApiLogin::Token) })
}

fn own_cluster() -> Result<ApiServer> {
    // A cron in the pod does not pass these variables on.
    let name = env::var("KUBERNETES_SERVICE_HOST").unwrap_or_else(|_| "kubernetes.default.svc".into());
    let port = env::var("KUBERNETES_SERVICE_PORT").ok().and_then(|port| port.parse().ok());
    let address = format!("https://{}", UrlHost { name, port }.with_default_port(443));
    let files = TlsFiles { roots: Some(Path::new(POD_ACCOUNT).join("ca.crt")), identity: None };
    Ok(ApiServer {
        endpoint: Endpoint::parse(&address, "the address in KUBERNETES_SERVICE_HOST")?,
        tls: Some(ClientTls::load((SslMode::VerifyFull, files))?),
        login: ApiLogin::Token(Secret::read(&Path::new(POD_ACCOUNT).join("token"))?),
    })
}

fn usual_kubeconfig() -> Result<PathBuf> {
    if let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        ensure!(
            env::split_paths(&list).count() == 1,
            "KUBECONFIG lists several files; name one in the URL's `kubeconfig` option"
        );
        return Ok(list.into());
    }
    let home = env::home_dir().or_else(|| Some(User::own()?.home.clone()));
    home.map(|home| home.join(".kube/config")).filter(|path| path.exists()).context(
        "there is no pod's token and no ~/.kube/config; in a pod set automountServiceAccountToken, \
         and elsewhere give the URL `kubeconfig`, or `server` and `token_file`",
    )
}

fn cluster_namespace(url: &Url, is_in_pod: bool) -> Result<String> {
    let name = match (&url.hosts[..], url.path.as_str()) {
        ([], "" | "/") if is_in_pod => {
            let path = Path::new(POD_ACCOUNT).join("namespace");
            fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?
                .trim()
                .into()
        }
        ([UrlHost { name, port: None }], "" | "/") => name.clone(),
        _ => String::new(),
    };
    let is_label = (1..=MAX_NAMESPACE_BYTES).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    ensure!(
        is_label,
        "a Kubernetes URL names one namespace, as in kubernetes://jobs; the cluster goes in its options"
    );
    Ok(name)
}
