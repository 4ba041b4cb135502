//! The runtime and driver calls that the loaded CUPTI knows, classified by [`CallKind`].

use cupti_sys::{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUpti_CallbackDomain};
use cuwake_format::{CallKind, Name};
use std::array;

/// CUPTI cannot be asked for its highest callback id. In 13.5 that is below 900.
pub const ID_LIMIT: u32 = 2048;
pub const API_DOMAINS: [CUpti_CallbackDomain; 2] =
    [CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API];

/// Each domain's calls, indexed by their callback ids.
pub struct Calls {
    names: [Vec<Option<Name>>; 2],
    /// Every launch looks here, so they are inline and apart from the names.
    kinds: [[CallKind; ID_LIMIT as usize]; 2],
}

pub struct DriverCall {
    pub id: u32,
    pub kind: CallKind,
    /// It has no `_ptsz` suffix.
    pub name: String,
    /// Whether it is the variant in which the null stream means the per-thread default stream.
    pub is_per_thread: bool,
}

impl Calls {
    /// `name` gives CUPTI's name for a domain and an id.
    pub fn new(name: impl Fn(CUpti_CallbackDomain, u32) -> Option<Name>) -> Self {
        let names =
            API_DOMAINS.map(|domain| Vec::from_iter((0..ID_LIMIT).map(|id| name(domain, id))));
        let kinds =
            names.each_ref().map(|names| array::from_fn(|id| CallKind::of(names[id].as_ref())));
        Self { names, kinds }
    }

    pub fn name(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&Name> {
        self.names[index_of(domain)?].get(id as usize)?.as_ref()
    }

    #[inline]
    pub fn kind(&self, domain: CUpti_CallbackDomain, id: u32) -> CallKind {
        let kind = index_of(domain).and_then(|index| self.kinds[index].get(id as usize));
        kind.copied().unwrap_or(CallKind::Other)
    }

    /// The ids of the calls whose kind is wanted, in ascending order.
    pub fn ids(
        &self,
        domain: CUpti_CallbackDomain,
        is_wanted: impl Fn(CallKind) -> bool,
    ) -> impl Iterator<Item = u32> {
        (0..ID_LIMIT)
            .filter(move |&id| self.name(domain, id).is_some() && is_wanted(self.kind(domain, id)))
    }

    pub fn of_driver(&self) -> impl Iterator<Item = DriverCall> {
        (0..ID_LIMIT).filter_map(|id| {
            let name = self.name(CUPTI_CB_DOMAIN_DRIVER_API, id)?.to_text();
            let kind = self.kind(CUPTI_CB_DOMAIN_DRIVER_API, id);
            let is_per_thread = name.ends_with("_ptsz");
            Some(DriverCall {
                id,
                kind,
                name: name.trim_end_matches("_ptsz").into(),
                is_per_thread,
            })
        })
    }
}

fn index_of(domain: CUpti_CallbackDomain) -> Option<usize> {
    API_DOMAINS.iter().position(|&it| it == domain)
}
