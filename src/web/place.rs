//! What every page knows about the server that made it.

/// Whose keys these are, as it may be shown. Nothing here holds a login.
pub struct Place {
    pub backend: String,
    pub namespace: String,
    /// What a command needs to reach the same keys: quoted for a shell, each with a space in front.
    pub flags: String,
    pub allows_actions: bool,
}
