//! The `stackFrames` of the Trace Event Format: a tree of frames, to which an event refers by its `sf`.

use crate::source::{CallSite, SiteRef};
use cuwake_analysis::Location;
use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct StackFrames {
    /// Each with the index of its caller. An index is a frame's id.
    frames: IndexSet<(Option<usize>, Location)>,
    /// The end of an event from each call site, by that site's number.
    endings: HashMap<usize, String>,
}

impl StackFrames {
    /// The last arguments of an event, the end of its `args`, its `sf`, and its own end.
    pub fn ending(&mut self, site: Option<SiteRef>) -> &str {
        let Some(SiteRef { number, site }) = site else { return "}}" };
        self.endings.entry(number).or_insert_with(|| {
            let CallSite { location, operator, .. } = site;
            let arguments = [
                ("location", json!(location.as_ref().map(ToString::to_string))),
                ("inferred", json!(location.as_ref().map(|it| it.inferred).filter(|&it| it))),
                ("operator", json!(operator)),
            ];
            let given = arguments.iter().filter(|(_, value)| !value.is_null());
            let arguments = String::from_iter(
                given.map(|(name, value)| format!(", \"cuwake {name}\": {value}")),
            );
            let innermost = site
                .summary()
                .into_iter()
                .fold(None, |caller, frame| Some(self.frames.insert_full((caller, frame)).0));
            format!(
                "{arguments}}}{}}}",
                innermost.map(|id| format!(", \"sf\": {id}")).unwrap_or_default()
            )
        })
    }

    /// `None` if no event has a stack.
    pub fn to_json(&self) -> Option<Value> {
        let frames = self.frames.iter().enumerate().map(|(id, (caller, frame))| {
            let mut entry = json!({"category": frame.shortened().file.unwrap_or_default(), "name": frame.to_string()});
            caller.inspect(|caller| entry["parent"] = caller.to_string().into());
            (id.to_string(), entry)
        });
        (!self.frames.is_empty()).then(|| frames.collect())
    }
}
