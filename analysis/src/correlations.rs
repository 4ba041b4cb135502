//! Correlation ids, made unique. CUPTI's have 32 bits, and wrap after 72 minutes at a million calls a second.

use cuwake_format::Correlation;

/// Gives each id the lap that puts it nearest to the highest so far. That is right for a record that
/// comes less than 2^31 calls early or late.
#[derive(Default)]
pub(crate) struct Laps {
    highest: Option<u64>,
}

impl Laps {
    pub fn unwrap(&mut self, Correlation(id): Correlation) -> u64 {
        // The first lap leaves room for one before it.
        let highest = self.highest.get_or_insert(1 << 32 | u64::from(id));
        let ahead = id.wrapping_sub(*highest as u32).cast_signed();
        let unwrapped = highest.wrapping_add_signed(ahead.into());
        *highest = unwrapped.max(*highest);
        unwrapped
    }
}
