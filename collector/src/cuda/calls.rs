//! The runtime and driver calls that the loaded CUPTI knows, classified by [`CallKind`].

use cupti_sys::{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUpti_CallbackDomain};
use cuwake_format::{CallKind, Name};
use cuwake_platform::cuda::cupti::Cupti;

/// CUPTI cannot be asked for its highest callback id. In 13.5 that is below 900.
pub const ID_LIMIT: u32 = 2048;
pub const API_DOMAINS: [CUpti_CallbackDomain; 2] =
    [CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API];

/// Each domain's calls, indexed by their callback ids.
#[derive(Default)]
pub struct Calls {
    driver: Vec<Option<(Name, CallKind)>>,
    runtime: Vec<Option<(Name, CallKind)>>,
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
    pub fn known_to(cupti: &Cupti) -> Self {
        let [driver, runtime] = API_DOMAINS.map(|domain| {
            let names = (0..ID_LIMIT).map(|id| cupti.call_name(domain, id).map(Name::new));
            names.map(|name| Some((name.clone()?, CallKind::of(name.as_ref())))).collect()
        });
        Self { driver, runtime }
    }

    pub fn name(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&Name> {
        Some(&self.get(domain, id)?.0)
    }

    pub fn kind(&self, domain: CUpti_CallbackDomain, id: u32) -> CallKind {
        self.get(domain, id).map_or(CallKind::Other, |&(_, kind)| kind)
    }

    /// The ids of the calls whose kind is wanted, in ascending order.
    pub fn ids(
        &self,
        domain: CUpti_CallbackDomain,
        is_wanted: impl Fn(CallKind) -> bool,
    ) -> impl Iterator<Item = u32> {
        (0..ID_LIMIT).filter(move |&id| self.get(domain, id).is_some_and(|it| is_wanted(it.1)))
    }

    pub fn of_driver(&self) -> impl Iterator<Item = DriverCall> {
        (0..).zip(&self.driver).filter_map(|(id, call)| {
            let (name, kind) = call.as_ref().map(|(name, kind)| (name.to_text(), *kind))?;
            let is_per_thread = name.ends_with("_ptsz");
            Some(DriverCall {
                id,
                kind,
                name: name.trim_end_matches("_ptsz").into(),
                is_per_thread,
            })
        })
    }

    fn get(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&(Name, CallKind)> {
        let calls = match domain {
            CUPTI_CB_DOMAIN_RUNTIME_API => &self.runtime,
            CUPTI_CB_DOMAIN_DRIVER_API => &self.driver,
            _ => return None,
        };
        calls.get(id as usize)?.as_ref()
    }
}
