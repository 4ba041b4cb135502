//! What a call stack says: the user's own line, the framework's operator, and the frames that are worth showing.

mod activity;
mod backward;
mod call_site;
mod location;

pub use activity::HostActivity;
pub(crate) use backward::Role;
pub use call_site::CallSite;
pub(crate) use call_site::{CallSites, SiteIndex};
pub use location::Location;
