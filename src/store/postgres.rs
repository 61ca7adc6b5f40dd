use super::backend::{Access, Opener};
use super::url::Url;

pub fn opener(_url: Url, _access: &Access) -> anyhow::Result<Opener> {
    anyhow::bail!("the postgres backend is not built yet")
}
