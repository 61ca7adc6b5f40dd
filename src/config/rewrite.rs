//! Pointing a config file at another backend, with its other settings and its comments left as they are.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Value};

const HEADER: &str = "# Every host needs the same backend and namespace. See cronlock.toml(5).\n";

#[derive(Clone, Default)]
pub struct ConfigText {
    document: DocumentMut,
    is_new: bool,
}

impl ConfigText {
    pub fn new() -> Self {
        Self { is_new: true, ..Self::default() }
    }

    /// `None` if it is not TOML.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self { document: text.parse().ok()?, is_new: false })
    }

    /// The texts that a setting outside any table has.
    pub fn get(&self, flag: &str) -> Vec<String> {
        let values = match self.document.get(&self.spelling(flag)).and_then(Item::as_value) {
            Some(Value::Array(values)) => values.iter().collect(),
            value => Vec::from_iter(value),
        };
        values.into_iter().filter_map(Value::as_str).map(String::from).collect()
    }

    /// A relative path in a config file starts at that file's folder.
    pub fn password_file(&self, own_path: &Path) -> Option<PathBuf> {
        self.get("password-file").pop().map(|name| own_path.with_file_name(name))
    }

    /// With no `texts`, it removes the setting.
    pub fn set(&mut self, flag: &str, texts: &[String]) {
        let name = self.spelling(flag);
        match texts {
            _ if self.get(flag) == texts => {}
            [] => drop(self.document.remove(&name)),
            [text] => self.document[&name] = toml_edit::value(text),
            _ => self.document[&name] = toml_edit::value(Array::from_iter(texts)),
        }
    }

    /// Whether it says no more than a new file would. Any other setting or comment may hold a secret.
    pub fn is_bare(&self) -> bool {
        let mut bare = Self::new();
        for flag in ["backend", "namespace", "password-file"] {
            bare.set(flag, &self.get(flag));
        }
        bare.text() == self.text()
    }

    pub fn text(&self) -> String {
        format!("{}{}", if self.is_new { HEADER } else { "" }, self.document)
    }

    /// A setting may be spelt with `_` for `-`.
    fn spelling(&self, flag: &str) -> String {
        Some(flag.replace('-', "_")).filter(|name| self.document.contains_key(name)).unwrap_or(flag.into())
    }
}
