//! A store made of nothing but conditional writes of single objects. [`Conditional`] says how.

mod adapter;
#[cfg(any(feature = "kubernetes", feature = "s3"))]
pub(super) mod driver;
mod entries;
mod head;
#[cfg(any(feature = "kubernetes", feature = "s3"))]
pub(super) mod helper;
#[cfg(any(feature = "kubernetes", feature = "s3"))]
pub(super) mod http;
mod objects;
mod pager;

pub use self::adapter::Conditional;
pub use self::head::{EXPIRY_MARGIN, MAX_SERVER_SKEW, state_in};
pub use self::objects::{FetchedHead, HeadObject, Objects, PageId, Tag, Written, object_name};
pub use self::pager::SizeLimits;
