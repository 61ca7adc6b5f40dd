//! What the adapter needs of a server.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::digest::digest;
use crate::store::{Finding, Result};

const READABLE_CHARS: usize = 40;

/// The server's name for one write of an object, such as an ETag.
pub type Tag = String;

/// Sixteen random hexadecimal digits.
pub type PageId = String;

/// One namespace of a server. Each key has one *head*, which changes only by conditional writes,
/// and any number of *pages*, which never change.
///
/// A call sees every write that returned before it began. After an error, a write may have been
/// applied or may yet be. Every time is a stamp of the server's, rounded down to the second.
#[async_trait(?Send)]
pub trait Objects {
    async fn get_head(&mut self, key: &str) -> Result<FetchedHead>;

    /// Writes the head if it still has `tag`, or with no tag, if there is none. Otherwise `None`.
    async fn put_head(&mut self, key: &str, tag: Option<&Tag>, body: &str) -> Result<Option<Written>>;

    /// Removes or empties the head, if it still has `tag`.
    async fn erase_head(&mut self, key: &str, tag: &Tag) -> Result<bool>;

    /// Some of the heads of all keys, and where the rest begin. `from` is empty at first.
    async fn list_heads(&mut self, from: &str) -> Result<(Vec<FetchedHead>, Option<String>)>;

    async fn get_page(&mut self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>>;

    async fn put_page(&mut self, key: &str, page: &PageId, body: &[u8]) -> Result<()>;

    /// The page need not exist.
    async fn delete_page(&mut self, key: &str, page: &PageId) -> Result<()>;

    async fn list_pages(&mut self, key: &str) -> Result<Vec<PageId>>;

    /// In the order of `pages`. A server that is far away should be sent these requests at once.
    async fn get_pages(&mut self, key: &str, pages: &[PageId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut bodies = Vec::new();
        for page in pages {
            bodies.push(self.get_page(key, page).await?);
        }
        Ok(bodies)
    }

    /// The same goes for these.
    async fn get_heads(&mut self, keys: &[String]) -> Result<Vec<FetchedHead>> {
        let mut heads = Vec::new();
        for key in keys {
            heads.push(self.get_head(key).await?);
        }
        Ok(heads)
    }

    /// And for these.
    async fn delete_pages(&mut self, key: &str, pages: &[PageId]) -> Result<()> {
        for page in pages {
            self.delete_page(key, page).await?;
        }
        Ok(())
    }

    /// Names the server, if it is of a kind that may ignore conditions.
    fn doubted_server(&self) -> Option<String> {
        None
    }

    /// Fails unless the server turns down writes whose condition is false.
    async fn prove_conditions(&mut self) -> Result<()> {
        Ok(())
    }

    /// The server's settings that put the promises at risk.
    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Debug)]
pub struct FetchedHead {
    /// As the server's own tools show it.
    pub name: String,
    pub object: Option<HeadObject>,
    /// When the server answered.
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct HeadObject {
    /// Empty once it has been erased, on a server that cannot be trusted to remove it.
    pub body: String,
    pub written: Written,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub tag: Tag,
    /// Taken at any moment after the write reached the server.
    pub at: Timestamp,
}

/// A name for a key that any server takes: a part for people to read, and a digest that keeps keys
/// apart. It has up to 73 of `a-z`, `0-9` and `-`, and starts with a letter or digit.
pub fn object_name(namespace: &str, key: &str) -> String {
    let words = key.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    readable.truncate(READABLE_CHARS);
    let unique = digest(format!("{namespace}/{key}").as_bytes());
    match readable.trim_end_matches('-') {
        "" => unique,
        readable => format!("{readable}-{unique}"),
    }
}
