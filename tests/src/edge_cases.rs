//! Writes synthetic logs with every edge case that could break an export. No real recording has all of them.

use crate::stacks::{operator, stack};
use cuwake_format::*;
use std::path::Path;
use std::{fs, io};

pub const START_NS: u64 = 1_800_000_000_123_456_789;
pub const NAMES: [&[u8]; 8] = [
    b"quote\" back\\slash, 'single'",
    b"bell\x07 escape\x1b[2J line\nfeed\r tab\t delete\x7f",
    b"nul\0inside",
    "größe 核函数 🚀 \u{202e}\u{2028}".as_bytes(),
    b"not utf-8 \xff\xc3",
    b"=HYPERLINK(\"x\")",
    b" \t-1+2",
    b"\"rank\": 99</script>",
];

/// Writes the logs of two ranks, which have the same pid and threads on different hosts. Rank 1's log has no clean end.
pub fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for rank in 0..2 {
        let mut log = Script { encoder: Encoder::new(), correlation: 0, marker: 0 };
        log.begin(rank)?;
        log.first_window()?;
        log.second_window(rank)?;
        let chunk = if rank == 0 { log.encoder.finish() } else { log.encoder.cut() }?;
        fs::write(
            folder.join(format!("rank{rank}.cuwake")),
            [&FILE_HEADER[..], &chunk.bytes].concat(),
        )?;
    }
    Ok(())
}

/// Times are nanoseconds since the start.
struct Script {
    encoder: Encoder,
    correlation: u32,
    marker: u32,
}

const THREAD: ThreadId = ThreadId(1);
const STREAM: StreamId = StreamId(7);

fn at(time_ns: u64) -> Timestamp {
    (START_NS + time_ns).try_into().ok()
}

impl Script {
    fn push(&mut self, record: impl Into<Activity>) -> io::Result<()> {
        self.encoder.push(&record.into())
    }

    fn begin(&mut self, rank: u32) -> io::Result<()> {
        let odd = || String::from_utf8_lossy(NAMES[0]).into_owned();
        let (host, command) = (format!("../nöde {rank}"), vec!["train.py".into(), odd()]);
        let process = Process {
            host,
            pid: 1,
            command,
            rank: Some(rank),
            world_size: Some(2),
            ..Process::default()
        };
        self.encoder.push_metadata(&Metadata::Process(process.into()))?;
        self.encoder.push_metadata(&Metadata::Clock(ClockSample {
            time_ns: at(0),
            wall_ns: START_NS,
            ..ClockSample::default()
        }))?;
        self.encoder
            .push_metadata(&Metadata::Device(Device { name: odd(), ..Device::default() }))?;
        let name = Some(Name::new(NAMES[3]));
        self.push(Stream { stream: STREAM, ..Stream::default() })?;
        self.push(ObjectName {
            object: Object::THREAD,
            thread: Some(THREAD),
            name: name.clone(),
            ..ObjectName::default()
        })?;
        self.push(ObjectName {
            object: Object::STREAM,
            stream: Some(STREAM),
            name,
            ..ObjectName::default()
        })
    }

    fn open(&mut self, index: u32, start_ns: u64, end_ns: Timestamp) -> io::Result<()> {
        let (label, values) =
            (Some(format!("=label \"{index}\"")), [("batch".into(), 8.into())].into());
        let (trigger, step) = (Trigger::Code, 2 * u64::from(index));
        let window = Window {
            index,
            label,
            trigger,
            step,
            start_ns: at(start_ns),
            end_ns,
            values,
            ..Window::default()
        };
        self.encoder.set_window(Some(index));
        self.encoder.push_metadata(&Metadata::Window(window))
    }

    fn call(&mut self, name: &str, api: Api, [start_ns, end_ns]: [Timestamp; 2]) -> io::Result<()> {
        let (correlation, name) = (Correlation(self.correlation), Some(name.into()));
        let odd =
            |index: u32| Some(Name::new(NAMES[(self.correlation + index) as usize % NAMES.len()]));
        let frame = |index| Frame {
            kind: FrameKind::PYTHON,
            function: odd(index),
            file: odd(index + 3),
            line: Some(index),
            ..Frame::default()
        };
        let in_operator = stack(&operator("mm")).expect("it has a frame").frames().to_vec();
        let frames = [1, 2].map(|index| frame(index).into());
        let stack = Some(Stack::new(frames.into_iter().chain(in_operator)));
        self.push(Call {
            stack,
            start_ns,
            end_ns,
            correlation,
            thread: THREAD,
            api,
            name,
            ..Call::default()
        })
    }

    fn launch(&mut self, name: &str, start_ns: u64) -> io::Result<()> {
        self.correlation += 1;
        self.call(name, Api::RUNTIME, [start_ns, start_ns + 501].map(at))
    }

    /// The operation gets the correlation id of the latest call.
    fn kernel(&self, name: &[u8], [start_ns, end_ns]: [Timestamp; 2]) -> Kernel {
        let (correlation, name) = (Correlation(self.correlation), Some(Name::new(name)));
        Kernel {
            start_ns,
            end_ns,
            correlation,
            stream: STREAM,
            name,
            grid: [3, 2, 1],
            ..Kernel::default()
        }
    }

    fn range(&mut self, name: &[u8], start_ns: u64, end_ns: Option<u64>) -> io::Result<()> {
        self.marker += 1;
        let (id, name) = (MarkerId(self.marker), Some(Name::new(name)));
        let start = Marker {
            time_ns: at(start_ns),
            id,
            edge: Edge::START,
            thread: THREAD,
            name,
            domain: None,
        };
        self.push(start.clone())?;
        end_ns.map_or(Ok(()), |end_ns| {
            self.push(Marker { time_ns: at(end_ns), edge: Edge::END, name: None, ..start })
        })
    }

    /// Each kernel overlaps the next, and each range crosses the next.
    fn first_window(&mut self) -> io::Result<()> {
        self.open(0, 0, at(100_000))?;
        for (name, start_ns) in NAMES.into_iter().zip((1_000..).step_by(1_000)) {
            self.range(name, start_ns - 1, Some(start_ns + 1_700))?;
            self.launch("cudaLaunchKernel_ptsz_v7000", start_ns)?;
            self.call("cuLaunchKernel", Api::DRIVER, [start_ns + 10, start_ns + 400].map(at))?;
            self.push(self.kernel(name, [start_ns + 600, start_ns + 2_107].map(at)))?;
        }
        self.push(Step { time_ns: at(20_000), step: 0, thread: THREAD })?;

        self.range(b"ProfilerStepper", 20_500, Some(22_000))?;
        self.launch("cudaGraphLaunch_v10000", 21_000)?;
        for start_ns in 22_000..22_040 {
            let branch = self.kernel(b"branch", [start_ns, start_ns + 999].map(at));
            self.push(Kernel { graph: Some(GraphId(3)), ..branch })?;
        }
        self.launch("cudaLaunchKernel_v7000", 30_000)?;
        self.push(self.kernel(b"before its call", [29_990, 29_990].map(at)))?;
        self.launch("cudaMemcpyAsync_v3020", 31_000)?;
        let Kernel { start_ns, end_ns, correlation, stream, .. } =
            self.kernel(b"", [32_000; 2].map(at));
        self.push(Memcpy { start_ns, end_ns, correlation, stream, bytes: 4, ..Memcpy::default() })?;
        for depth in 0..600 {
            self.range(b"deep", 40_000 + depth, Some(42_000 - depth))?;
        }
        self.push(Step { time_ns: at(50_000), step: 1, thread: THREAD })
    }

    fn second_window(&mut self, rank: u32) -> io::Result<()> {
        self.open(1, 200_000, at(300_000).filter(|_| rank == 0))?;
        self.range(b"never closed", 200_100, None)?;
        self.push(self.kernel(b"without a call", [201_000, 202_003].map(at)))?;
        self.launch("cudaLaunchKernel_v7000", 203_000)?;
        self.push(self.kernel(b"untimed", [None; 2]))?;
        self.push(Timer {
            time_ns: at(204_000),
            name: Some("@timer".into()),
            elapsed_ns: 77,
            ..Timer::default()
        })?;
        let (cause, records) = (LossCause::CollectorBehind, Some(12));
        self.encoder.push_metadata(&Metadata::Loss(Loss {
            cause,
            records,
            start_ns: at(210_000),
            end_ns: at(220_000),
        }))?;
        self.launch("cudaLaunchKernel_v7000", 230_000)?;
        let (times, status) = match rank {
            0 => ([231_000, 232_000].map(at), Status::Final),
            _ => ([None; 2], Status::Provisional(Ticket(1))),
        };
        self.encoder.push_as(&self.kernel(b"last", times).into(), status).map(drop)
    }
}
