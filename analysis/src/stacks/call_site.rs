//! A stack together with what is derived from it.

use super::activity::{self, HostActivity};
use super::backward::{Linker, Role};
use super::location::Location;
use cuwake_format::internal::origin::{self, is_users};
use cuwake_format::internal::{pytorch, text};
use cuwake_format::{Frame, FrameKind, Stack};
use foldhash::HashMap;
use std::sync::Arc;

/// The index of a call site among those of one pass over a log.
pub(crate) type SiteIndex = u32;

/// Where a call, an operation or a sample comes from.
#[derive(Debug)]
#[non_exhaustive]
pub struct CallSite {
    pub stack: Stack,
    /// How many of its outermost frames were not recorded with it, but inferred for a backward pass.
    pub inferred_frames: usize,
    /// The user's innermost line, or that of an installed package if the stack has none of the user's.
    pub location: Option<Location>,
    /// The innermost PyTorch operator, such as `aten::mm`.
    pub operator: Option<String>,
    pub activity: Option<HostActivity>,
    /// Whether it is in the step of a PyTorch optimizer.
    pub is_in_optimizer: bool,
}

impl CallSite {
    pub fn new(stack: Stack) -> Self {
        Self::with_inferred(stack, 0)
    }

    fn with_inferred(stack: Stack, inferred_frames: usize) -> Self {
        let frames = stack.frames();
        let operator = frames.iter().rev().find_map(|it| pytorch::operator(it)).map(Into::into);
        let location = origin::index_of_location(frames).map(|index| Location {
            inferred: index < inferred_frames,
            ..Location::of_frame(&frames[index])
        });
        let (activity, is_in_optimizer) = (
            activity::of(&frames[inferred_frames.min(frames.len())..]),
            pytorch::is_in_optimizer(frames),
        );
        Self { stack, inferred_frames, location, operator, activity, is_in_optimizer }
    }

    /// The frames that the two have in common, which is all that is known of the time between them.
    pub(crate) fn between(&self, other: &Self) -> Self {
        let (frames, others) = (self.stack.frames(), other.stack.frames());
        let same = frames.iter().zip(others).take_while(|(a, b)| a == b).count();
        let in_same_function = frames.get(same).zip(others.get(same)).filter(|(a, b)| {
            a.function.is_some() && (&a.function, &a.file) == (&b.function, &b.file)
        });
        let without_line =
            in_same_function.map(|(frame, _)| Arc::new(Frame { line: None, ..(**frame).clone() }));
        let stack = Stack::new(frames[..same].iter().cloned().chain(without_line));
        Self::with_inferred(stack, self.inferred_frames.max(other.inferred_frames))
    }

    /// The NVTX ranges in which a graph node was captured, the outermost first.
    pub fn captured_ranges(&self) -> impl Iterator<Item = &Frame> {
        self.stack.frames().iter().map(|it| &**it).take_while(|it| it.kind == FrameKind::RANGE)
    }

    pub(crate) fn is_in_caching_allocator(&self) -> bool {
        self.stack.frames().iter().any(|it| pytorch::is_of_caching_allocator(it))
    }

    pub(crate) fn starts_backward(&self) -> bool {
        self.stack.frames().iter().any(|it| pytorch::starts_backward(it))
    }

    pub(crate) fn has_python_frames(&self) -> bool {
        self.stack.frames().iter().skip(self.inferred_frames).any(|it| it.kind == FrameKind::PYTHON)
    }

    /// The user's own frames, or all if there are none.
    pub(crate) fn own_stack(&self) -> Stack {
        let own = Stack::new(self.stack.frames().iter().filter(|it| is_users(it)).cloned());
        if own.frames().is_empty() { self.stack.clone() } else { own }
    }

    /// The stack as a person wants to read it, the outermost frame first. Of the native frames of libraries, it has
    /// only the operators, and the first that the user's native code calls.
    pub fn summary(&self) -> Vec<Location> {
        self.summary_with_origin().into_iter().map(|(location, _)| location).collect()
    }

    /// The same, with whether each frame is of the user's own code.
    pub fn summary_with_origin(&self) -> Vec<(Location, bool)> {
        let frames = self.stack.frames();
        let has_own = frames.iter().any(|it| it.kind == FrameKind::PYTHON || is_users(it));
        let shown = frames.iter().enumerate().filter_map(|(index, frame)| {
            let operator = pytorch::operator(frame).map(Into::into);
            let is_own = |frame: &Frame| frame.kind == FrameKind::NATIVE && is_users(frame);
            let location = match operator.or(pytorch::backward_node(frame).map(Into::into)) {
                function @ Some(_) => Location { function, ..Location::default() },
                None if origin::is_device_stub(&text(&frame.function)) => return None,
                None if frame.kind == FrameKind::OPERATOR && pytorch::evaluates_node(frame) => {
                    return None;
                }
                None if frame.kind != FrameKind::NATIVE
                    || !has_own
                    || is_own(frame)
                    || frames[..index].last().is_some_and(|caller| is_own(caller)) =>
                {
                    Location::of_frame(frame)
                }
                None => return None,
            };
            Some((Location { inferred: index < self.inferred_frames, ..location }, is_users(frame)))
        });
        shown.collect()
    }
}

/// Numbers the call sites of one log.
#[derive(Default)]
pub(crate) struct CallSites {
    pub all: Arc<Vec<Arc<CallSite>>>,
    indexes: HashMap<Stack, SiteIndex>,
    roles: Vec<Role>,
    linker: Linker,
    /// By the site of a backward kernel and the one that it belongs to.
    linked: HashMap<[SiteIndex; 2], SiteIndex>,
    /// The first site that started a backward pass, and whether all others so far are on the same line.
    backward_start: Option<(SiteIndex, bool)>,
}

impl CallSites {
    pub fn index_of(&mut self, stack: &Stack) -> SiteIndex {
        if let Some(&index) = self.indexes.get(stack) {
            return index;
        }
        let site = CallSite::new(stack.clone());
        let role = self.linker.role_of(stack, &site.location);
        if let Role::StartsBackward = role {
            let (first, is_only) = self.backward_start.get_or_insert((self.all.len() as _, true));
            *is_only &= self.all.get(*first as usize).is_none_or(|it| it.location == site.location);
        }
        let index = self.add(site, role);
        self.indexes.insert(stack.clone(), index);
        index
    }

    fn add(&mut self, site: CallSite, role: Role) -> SiteIndex {
        self.roles.push(role);
        Arc::make_mut(&mut self.all).push(site.into());
        self.roles.len() as SiteIndex - 1
    }

    /// Takes the site of each launch, in order, and returns the one that it counts for. For a backward kernel, that
    /// has the Python frames of its forward code.
    #[inline]
    pub fn of_launch(&mut self, site: SiteIndex) -> SiteIndex {
        let forward = self.linker.link(site, &self.roles[site as usize]);
        forward.map_or(site, |forward| self.linked(site, forward))
    }

    /// The same for a sample, or for a call that launches nothing. In a backward pass, it counts for the line that
    /// starts those, if there is only one.
    pub fn of_other(&mut self, site: SiteIndex) -> SiteIndex {
        match (&self.roles[site as usize], self.backward_start) {
            (Role::Backward(_), Some((start, true))) => self.linked(site, start),
            _ => site,
        }
    }

    fn linked(&mut self, site: SiteIndex, forward: SiteIndex) -> SiteIndex {
        if let Some(&index) = self.linked.get(&[site, forward]) {
            return index;
        }
        let [own, theirs] = [site, forward].map(|it| self.all[it as usize].stack.frames());
        let own = &own[own.iter().position(|it| pytorch::evaluates_node(it)).unwrap_or(0)..];
        let last_python = theirs
            .iter()
            .rposition(|it| it.kind == FrameKind::PYTHON && !pytorch::starts_backward(it));
        let theirs = &theirs[..last_python.map_or(0, |index| index + 1)];
        let linked =
            CallSite::with_inferred(Stack::new(theirs.iter().chain(own).cloned()), theirs.len());
        let index = self.add(linked, Role::Other);
        self.linked.insert([site, forward], index);
        index
    }

    pub fn role(&self, site: SiteIndex) -> &Role {
        &self.roles[site as usize]
    }
}
