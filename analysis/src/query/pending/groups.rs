//! Groups the processes of a job by where they stand, so that the odd one stands out.

use super::Pending;
use super::threads::ThreadPosition;
use crate::stacks::Location;
use indexmap::IndexMap;
use serde::Serialize;

/// The processes whose [first thread](Pending::threads) has the same stack.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StackGroup {
    /// Indexes into the logs.
    pub logs: Vec<usize>,
    /// That of the first of them.
    #[serde(flatten)]
    pub position: ThreadPosition,
}

impl StackGroup {
    /// The smallest group first. There are none unless several processes have a stack.
    pub fn among(logs: &[Pending]) -> Vec<Self> {
        let mut groups = IndexMap::<_, Self>::new();
        for (log, position) in
            logs.iter().enumerate().filter_map(|(log, it)| Some((log, it.threads.first()?)))
        {
            // Hosts can have the code in different folders.
            let key = Vec::from_iter(position.stack.iter().map(Location::shortened));
            groups
                .entry(key)
                .or_insert_with(|| Self { logs: Vec::new(), position: position.clone() })
                .logs
                .push(log);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| group.logs.len());
        if groups.iter().map(|group| group.logs.len()).sum::<usize>() < 2 {
            Vec::new()
        } else {
            groups
        }
    }
}
