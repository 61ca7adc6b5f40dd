//! What the driver's errors mean.

use zookeeper_client::Error;

use crate::store::Fault;

/// What another connection would not cure.
pub fn refusal(error: &Error) -> Option<Fault> {
    let text = match error {
        Error::NoAuth => "ZooKeeper denies access; check the user, the password and the ACLs of the chroot",
        Error::AuthFailed => "ZooKeeper refused the login; cronlock needs digest logins, and has no SASL",
        Error::InvalidAcl => "ZooKeeper refused the ACL of a new node; enable digest logins",
        Error::QuotaExceeded => "the ZooKeeper quota of the chroot is exceeded; raise it with setquota",
        Error::Unimplemented => "this ZooKeeper is too old; cronlock needs 3.6 or later",
        Error::NoChildrenForEphemerals => "the ZooKeeper chroot is an ephemeral node; choose another",
        Error::BadArguments(cause) => {
            return Some(Fault::refused(format!("ZooKeeper: {cause}; check the URL's hosts and chroot")));
        }
        _ => return None,
    };
    Some(Fault::refused(text))
}
