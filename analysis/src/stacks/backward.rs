//! Infers which forward code a kernel of PyTorch's backward pass belongs to.
//!
//! The autograd engine runs its nodes in the reverse order of the operators that made them. So the k-th
//! `MmBackward0` of a pass belongs to the k-th last `aten::mm` before it, provided that every one of those made a
//! node. That is taken to be so if an earlier pass had as many of both. If all of them are on one line, the order
//! does not matter. Any other kernel belongs to the line that started the pass.

use super::location::Location;
use cuwake_format::internal::pytorch;
use cuwake_format::{FrameKind, Stack, StackId};
use foldhash::{HashMap, HashSet};
use std::sync::Arc;

/// A program that never runs a backward pass must not have all its operators remembered.
const MAX_INSTANCES: usize = 1 << 16;
const MAX_SITES_OF_INSTANCE: usize = 64;

/// What a stack means for the inference. Operators are numbered by [`Linker::role_of`].
pub(crate) enum Role {
    /// It has the id of its Python frames, and a number for its line.
    Forward {
        operators: Vec<usize>,
        python: StackId,
        line: usize,
    },
    /// The gradient of ones that a pass on a scalar begins with.
    StartsBackward,
    Backward(Option<usize>),
    Other,
}

/// One run of an operator or of its backward node, which can launch several kernels.
#[derive(Default)]
struct Instance {
    /// The number of the last launch in it.
    launch: u64,
    python: StackId,
    sites: Vec<u32>,
}

#[derive(Default)]
struct Operator {
    /// The site and the line of each forward instance since the last backward pass.
    forward: Vec<(u32, usize)>,
    has_several_lines: bool,
    backward_instances: usize,
    latest: Instance,
    /// For a number of forward instances, whether the last pass with that number had as many backward ones.
    counts_agreed: HashMap<usize, bool>,
}

#[derive(Default)]
pub(super) struct Linker {
    names: HashMap<String, usize>,
    lines: HashMap<Option<Location>, usize>,
    operators: Vec<Operator>,
    /// Those that have run since the last backward pass.
    used: Vec<usize>,
    launches: u64,
    is_in_backward: bool,
    /// The site that started the present or the coming pass.
    start: Option<u32>,
}

impl Instance {
    /// Returns whether the launch begins a new instance. An instance launches from each of its sites once.
    fn add(&mut self, launch: u64, python: StackId, site: u32) -> bool {
        let is_new = self.launch + 1 != launch
            || self.python != python
            || self.sites.len() >= MAX_SITES_OF_INSTANCE
            || self.sites.contains(&site)
            || self.sites.is_empty();
        if is_new {
            self.sites.clear();
        }
        (self.launch, self.python) = (launch, python);
        self.sites.push(site);
        is_new
    }
}

impl Linker {
    pub fn role_of(&mut self, stack: &Stack, location: &Option<Location>) -> Role {
        let frames = stack.frames();
        if let Some(engine) = frames.iter().position(|it| pytorch::evaluates_node(it)) {
            // Python code in a backward pass is a hook or a recomputation, which belongs to no earlier operator.
            let runs_python = frames[engine..].iter().any(|it| it.kind == FrameKind::PYTHON);
            let node = frames[engine..].iter().find_map(|it| pytorch::backward_node(it));
            return Role::Backward(node.filter(|_| !runs_python).map(|name| self.number_of(name)));
        }
        if frames.first().is_some_and(|it| pytorch::is_custom_function(it))
            || frames.iter().any(|it| pytorch::is_engine_thread(it))
        {
            return Role::Backward(None);
        }
        if frames.iter().any(|it| pytorch::starts_backward(it)) {
            return Role::StartsBackward;
        }
        let python =
            Stack::new(frames.iter().filter(|it| it.kind == FrameKind::PYTHON).map(Arc::clone));
        if python.frames().is_empty() {
            return Role::Other;
        }
        let is_optimizer = frames.iter().any(|it| pytorch::is_of_optimizer(it));
        let names = frames.iter().filter_map(|it| pytorch::operator(it)).filter(|_| !is_optimizer);
        let operators = HashSet::from_iter(names.map(|name| self.number_of(&name)));
        let lines = self.lines.len();
        let line = *self.lines.entry(location.clone()).or_insert(lines);
        Role::Forward { operators: Vec::from_iter(operators), python: python.id(), line }
    }

    fn number_of(&mut self, name: &str) -> usize {
        let number = *self.names.entry(pytorch::common_name(name)).or_insert(self.operators.len());
        self.operators.resize_with(self.names.len(), Operator::default);
        number
    }

    /// Takes each launch in the order of the calls. For one of a backward pass, it returns the site that it belongs to.
    #[inline]
    pub fn link(&mut self, site: u32, role: &Role) -> Option<u32> {
        match *role {
            Role::Other => return None,
            Role::Backward(node) => {
                (self.launches, self.is_in_backward) = (self.launches + 1, true);
                return node.and_then(|node| self.forward_of(node, site)).or(self.start);
            }
            _ if self.is_in_backward => self.end_pass(),
            _ => {}
        }
        self.launches += 1;
        let Role::Forward { ref operators, python, line } = *role else {
            self.start = Some(site);
            return None;
        };
        self.start = None;
        for &number in operators {
            let operator = &mut self.operators[number];
            if operator.latest.add(self.launches, python, site)
                && operator.forward.len() < MAX_INSTANCES
            {
                match operator.forward.first() {
                    Some(first) => operator.has_several_lines |= first.1 != line,
                    None => self.used.push(number),
                }
                operator.forward.push((site, line));
            }
        }
        None
    }

    fn forward_of(&mut self, node: usize, site: u32) -> Option<u32> {
        let operator = &mut self.operators[node];
        let count =
            Some(operator.forward.len()).filter(|count| (1..MAX_INSTANCES).contains(count))?;
        operator.backward_instances +=
            usize::from(operator.latest.add(self.launches, StackId(0), site));
        // A node that launches twice from one site is counted twice.
        let index = match operator.has_several_lines {
            false => count.saturating_sub(operator.backward_instances),
            true if operator.counts_agreed.get(&count) == Some(&true) => {
                count.checked_sub(operator.backward_instances)?
            }
            true => return None,
        };
        Some(operator.forward[index].0)
    }

    fn end_pass(&mut self) {
        self.is_in_backward = false;
        for number in self.used.drain(..) {
            let operator = &mut self.operators[number];
            let count = operator.forward.len();
            operator.counts_agreed.insert(count, count == operator.backward_instances);
            operator.forward.clear();
            (operator.has_several_lines, operator.backward_instances) = (false, 0);
        }
    }
}
