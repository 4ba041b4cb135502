//! Writes the logs of a simulated job, in which the true times and the late rank are known.
//!
//! In each step a rank's host pauses, launches its kernels, joins an all-reduce with its neighbours if there are
//! groups, joins one with the other groups, and waits for the end.

use cuwake_format::*;
use std::path::Path;
use std::{fs, io};

const START_NS: u64 = 1_800_000_000_000_000_000;
const US: u64 = 1000;
const KERNEL_NS: u64 = 200 * US;
const PAUSE_NS: u64 = 2000 * US;
const TRANSFER_NS: u64 = 100 * US;
const THREAD: ThreadId = ThreadId(1);

#[derive(Clone)]
pub struct Job {
    pub ranks: u32,
    pub ranks_per_host: u32,
    /// The number of neighbouring ranks that share a communicator. With 1, there is only the communicator of all ranks.
    pub group: u32,
    pub first_communicator: u64,
    pub steps: u32,
    pub kernels_per_step: u32,
    /// Each pause, and each step's kernels, are longer by a random fraction of up to this much.
    pub jitter: f64,
    /// The probability that a rank's host stops for 20 ms in a step.
    pub hiccups: f64,
    pub seed: u64,
    /// Otherwise a block ends when it is full.
    pub has_block_per_step: bool,
    pub delays: Vec<Delay>,
    /// Whether NCCL reports its communicators, so that the collectives have sequence numbers.
    pub is_numbered: bool,
    /// The steps that a rank records, if not all. Each gets a window, as with `--capture nvtx:step`.
    pub window: fn(u32) -> Option<std::ops::Range<u32>>,
    /// The step whose records a rank loses.
    pub loss: fn(u32) -> Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Delay {
    pub rank: u32,
    pub host_ns: u64,
    pub kernels_ns: u64,
    /// The delay occurs in each step whose number is a multiple of this.
    pub every: u32,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            ranks: 64,
            ranks_per_host: 8,
            group: 1,
            first_communicator: 0x1000,
            steps: 60,
            kernels_per_step: 40,
            jitter: 0.05,
            hiccups: 0.0,
            seed: 0,
            has_block_per_step: false,
            delays: Vec::new(),
            is_numbered: true,
            window: |_| None,
            loss: |_| None,
        }
    }
}

/// One rank's step, in true time since the start.
#[derive(Clone, Default)]
struct Times {
    begin_ns: u64,
    launch_ns: u64,
    kernel_ns: u64,
    /// The end of its kernels, followed by the end of each all-reduce.
    ends_ns: Vec<u64>,
}

impl Job {
    /// What the clock of this rank's host shows at a true time. Hosts are up to minutes and 100 ppm apart.
    pub fn clock(&self, rank: u32, true_ns: u64) -> u64 {
        let host = rank / self.ranks_per_host;
        let [offset, drift] = [0, 1].map(|kind| self.chance([host, kind, u32::MAX]));
        START_NS + (offset * 300e9) as u64 + true_ns + (true_ns as f64 * drift * 100e-6) as u64
    }

    /// Returns the true length of the run.
    pub fn write(&self, folder: &Path) -> io::Result<u64> {
        fs::create_dir_all(folder)?;
        let steps = self.run();
        for rank in 0..self.ranks {
            let mut log = Log { job: self, rank, encoder: Encoder::new(), next_id: 0 };
            let mut bytes = FILE_HEADER.to_vec();
            let recorded = (self.window)(rank).unwrap_or(0..self.steps);
            let times = |step: u32| &steps[step as usize][rank as usize];
            let end_of = |step| times(step).ends_ns[times(step).ends_ns.len() - 1] + 20 * US;
            let has_windows = (self.window)(rank).is_some();
            log.begin((!has_windows).then(|| end_of(self.steps - 1)))?;
            for (step, index) in recorded.zip(0..) {
                if has_windows {
                    log.open(index, Trigger::Nvtx, [times(step).begin_ns, end_of(step)])?;
                }
                if (self.loss)(rank) == Some(step) {
                    let (start_ns, end_ns) = (log.at(times(step).begin_ns), log.at(end_of(step)));
                    log.encoder.push_metadata(&Metadata::Loss(Loss {
                        cause: LossCause::CuptiDropped,
                        records: None,
                        start_ns,
                        end_ns,
                    }))?;
                } else {
                    log.step(step, times(step))?;
                }
                if self.has_block_per_step {
                    bytes.extend(log.encoder.cut()?.bytes);
                }
            }
            fs::write(
                folder.join(format!("rank{rank}-made-up.cuwake")),
                [bytes, log.encoder.finish()?.bytes].concat(),
            )?;
        }
        Ok(steps.iter().flatten().flat_map(|it| it.ends_ns.last()).copied().max().unwrap_or(0))
    }

    /// Returns a pseudo-random number from 0 to 1, which depends only on the seed and the argument.
    fn chance(&self, place: [u32; 3]) -> f64 {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, place)) as f64
            / u64::MAX as f64
    }

    /// Returns a rank's communicators, each with its size.
    fn communicators(&self, rank: u32) -> Vec<(CommunicatorId, u32)> {
        let neighbours =
            (CommunicatorId(self.first_communicator + u64::from(rank / self.group)), self.group);
        let across = (
            CommunicatorId(self.first_communicator + 0x8000 + u64::from(rank % self.group)),
            self.ranks / self.group,
        );
        if self.group > 1 { vec![neighbours, across] } else { vec![across] }
    }

    fn run(&self) -> Vec<Vec<Times>> {
        let mut steps = Vec::<Vec<Times>>::new();
        for step in 0..self.steps {
            let compute = |rank: u32| {
                let longer = |time_ns: u64, kind| {
                    time_ns
                        + (time_ns as f64 * self.jitter * self.chance([rank, step, kind])) as u64
                };
                let delay = self.delays.iter().find(|it| it.rank == rank && step % it.every == 0);
                let hiccup_ns =
                    if self.chance([rank, step, 2]) < self.hiccups { 20_000 * US } else { 0 };
                let begin_ns = steps
                    .last()
                    .and_then(|last| last[rank as usize].ends_ns.last())
                    .map_or(0, |end_ns| end_ns + 20 * US);
                let launch_ns =
                    begin_ns + longer(PAUSE_NS, 0) + hiccup_ns + delay.map_or(0, |it| it.host_ns);
                let count = u64::from(self.kernels_per_step);
                let kernel_ns = longer(KERNEL_NS, 1) + delay.map_or(0, |it| it.kernels_ns / count);
                Times {
                    begin_ns,
                    launch_ns,
                    kernel_ns,
                    ends_ns: vec![launch_ns + 10 * US + count * kernel_ns],
                }
            };
            let mut ranks = Vec::from_iter((0..self.ranks).map(compute));
            for turn in 0..self.communicators(0).len() {
                let mut latest_ns = std::collections::BTreeMap::new();
                for (times, rank) in ranks.iter().zip(0..) {
                    let latest_ns = latest_ns.entry(self.communicators(rank)[turn].0).or_insert(0);
                    *latest_ns = times.ends_ns[turn].max(*latest_ns);
                }
                for (times, rank) in ranks.iter_mut().zip(0..) {
                    let skew_ns = (self.chance([rank, step, 3]) * 20e3) as u64;
                    times
                        .ends_ns
                        .push(latest_ns[&self.communicators(rank)[turn].0] + TRANSFER_NS + skew_ns);
                }
            }
            steps.push(ranks);
        }
        steps
    }
}

struct Log<'a> {
    job: &'a Job,
    rank: u32,
    encoder: Encoder,
    next_id: u32,
}

impl Log<'_> {
    fn at(&self, true_ns: u64) -> Timestamp {
        self.job.clock(self.rank, true_ns).try_into().ok()
    }

    fn open(
        &mut self,
        index: u32,
        trigger: Trigger,
        [start_ns, end_ns]: [u64; 2],
    ) -> io::Result<()> {
        let (start_ns, end_ns) = (self.at(start_ns), self.at(end_ns));
        self.encoder.push_metadata(&Metadata::Window(Window {
            index,
            trigger,
            start_ns,
            end_ns,
            ..Window::default()
        }))?;
        self.encoder.set_window(Some(index));
        Ok(())
    }

    /// `whole_ns` is the end of the run if the whole run is recorded, and `None` if only capture windows are.
    fn begin(&mut self, whole_ns: Option<u64>) -> io::Result<()> {
        let (job, rank) = (self.job, self.rank);
        let (host, boot_id) =
            (format!("node{}", rank / job.ranks_per_host), Some(format!("boot {}", job.seed)));
        let driver_version =
            Some(if rank / job.ranks_per_host == 3 { "575.57" } else { "580.95" }.into());
        let process = Process {
            host,
            boot_id,
            driver_version,
            pid: rank,
            rank: Some(rank),
            world_size: Some(job.ranks),
            ..Process::default()
        };
        self.encoder.push_metadata(&Metadata::Process(process.into()))?;
        whole_ns.map_or(Ok(()), |end_ns| self.open(0, Trigger::Run, [0, end_ns]))?;
        for (id, size) in job.communicators(rank) {
            if whole_ns.is_some() {
                self.range("ncclCommInitRank", [0, 1])?;
            }
            let (id, collectives) =
                if job.is_numbered { (id, job.steps.into()) } else { (CommunicatorId(0), 0) };
            let noted = Communicator {
                id,
                size: Some(size),
                rank: None,
                ranks_here: 1,
                collectives,
                counted_ns: None,
                resting: true,
            };
            self.encoder.push_metadata(&Metadata::Communicator(noted))?;
        }
        Ok(())
    }

    fn range(&mut self, name: &str, times_ns: [u64; 2]) -> io::Result<()> {
        self.next_id += 1;
        let (id, domain) =
            (MarkerId(self.next_id), name.starts_with("nccl").then(|| "NCCL".into()));
        [Edge::START, Edge::END].into_iter().zip(times_ns).try_for_each(|(edge, time_ns)| {
            let marker = Marker {
                time_ns: self.at(time_ns),
                id,
                edge,
                thread: THREAD,
                name: Some(name.into()),
                domain: domain.clone(),
            };
            self.encoder.push(&marker.into())
        })
    }

    fn launch(
        &mut self,
        name: &str,
        called_ns: u64,
        [start_ns, end_ns]: [u64; 2],
    ) -> io::Result<()> {
        self.next_id += 1;
        let (correlation, launch) =
            (Correlation(self.next_id), Some("cudaLaunchKernel_v7000".into()));
        let (called_ns, returned_ns) = (self.at(called_ns), self.at(called_ns + 4 * US));
        let call = Call {
            start_ns: called_ns,
            end_ns: returned_ns,
            correlation,
            thread: THREAD,
            api: Api::RUNTIME,
            name: launch,
            ..Call::default()
        };
        self.encoder.push(&call.into())?;
        let (start_ns, end_ns, name) = (self.at(start_ns), self.at(end_ns), Some(name.into()));
        self.encoder.push(
            &Kernel {
                start_ns,
                end_ns,
                correlation,
                stream: StreamId(7),
                name,
                ..Kernel::default()
            }
            .into(),
        )
    }

    fn step(
        &mut self,
        step: u32,
        Times { begin_ns, launch_ns, kernel_ns, ends_ns }: &Times,
    ) -> io::Result<()> {
        self.range("step", [*begin_ns, ends_ns[ends_ns.len() - 1] + 10 * US])?;
        let count = u64::from(self.job.kernels_per_step);
        for number in 0..count {
            let start_ns = launch_ns + 10 * US + number * kernel_ns;
            let name = if number == 0 { "forward" } else { "backward" };
            self.launch(name, launch_ns + number * 5 * US, [start_ns, start_ns + kernel_ns])?;
        }
        for (turn, (communicator, _)) in self.job.communicators(self.rank).into_iter().enumerate() {
            let called_ns = launch_ns + (count + 2 * turn as u64) * 5 * US;
            self.range("ncclAllReduce", [called_ns, called_ns + 9 * US])?;
            if self.job.is_numbered {
                let (time_ns, sequence, function) =
                    (self.at(called_ns + US), step.into(), Function::ALL_REDUCE);
                self.encoder.push(
                    &Collective {
                        time_ns,
                        thread: THREAD,
                        communicator,
                        sequence,
                        function,
                        bytes: 1 << 20,
                    }
                    .into(),
                )?;
            }
            self.launch(
                "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
                called_ns + 2 * US,
                [ends_ns[turn], ends_ns[turn + 1]],
            )?;
        }
        Ok(())
    }
}
