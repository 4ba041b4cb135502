//! Recording that stays on.

use super::primary::{self, Request};
use super::window::absolute_output;
use crate::error::{Result, invalid};
use cuwake_settings::parse_budget;
use std::path::Path;

/// Records from now until the process ends, as `cuwake run --max-overhead` does. `max_overhead` is a percentage
/// such as `"3%"`, and `output` is as for a [window](crate::WindowBuilder::output).
///
/// Under `cuwake run` or a preload it does nothing, because their settings apply.
pub fn record(max_overhead: &str, output: Option<&Path>) -> Result<()> {
    let wrong = |expected| {
        invalid(format_args!("the overhead is {max_overhead:?}, but must be {expected}"))
    };
    let (max_overhead, output) =
        (parse_budget(max_overhead).map_err(wrong)?, absolute_output(output.map(Path::as_os_str))?);
    primary::get().request(&Request::Record { max_overhead, output })
}
