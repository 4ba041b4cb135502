//! The output of `cuwake top`: a screen, or the same as plain text.

use crate::render::document::Document;
use crate::render::report::add_findings;
use crate::render::style::Style;
use crate::render::text::{self, age, bytes, escaped, number, percent, share, time};
use cuwake_analysis::{ProcessState, ProcessStatus, Report, SummaryRow};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{List, ListItem, ListState, Paragraph};

const HEADER: [&str; 10] = [
    "rank",
    "pid",
    "step",
    "GPU busy",
    "collectives",
    "memory",
    "recorded",
    "lost",
    "host",
    "state",
];

/// What is shown at one moment.
pub struct Screen<'a> {
    pub processes: Vec<&'a ProcessStatus>,
    pub selected: usize,
    /// On the newest part of the selected process's log.
    pub report: Option<&'a Report>,
    pub warnings: &'a [String],
}

impl Screen<'_> {
    pub fn as_text(&self, style: &Style) -> Document {
        let mut document = Document::default();
        document.warnings(self.warnings.iter().cloned());
        document.line(self.title());
        document.0.extend(self.table().0.into_iter().chain(self.details(style).0));
        document
    }

    pub fn draw(&self, frame: &mut Frame, list: &mut ListState, style: &Style) {
        let as_text = |document: Document| {
            let mut text = Vec::new();
            _ = document.write_within(&mut text, true, frame.area().width.into());
            String::from_utf8_lossy(&text).into_owned()
        };
        let (table, details) = (as_text(self.table()), as_text(self.details(style)));
        let rows = (self.processes.len() as u16).min(frame.area().height / 3);
        let heights = [
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Length(rows),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [title, header, processes, rest, footer] =
            Layout::vertical(heights).areas(frame.area());
        frame.render_widget(Line::from(self.title()).bold(), title);
        frame.render_widget(Line::from(table.lines().next().unwrap_or_default()).bold(), header);
        let items = table.lines().skip(1).zip(&self.processes).map(|(line, process)| {
            ListItem::new(line).fg(match process.state {
                ProcessState::Stalled => Color::Yellow,
                ProcessState::Dead => Color::Red,
                _ => Color::Reset,
            })
        });
        list.select(Some(self.selected));
        frame.render_stateful_widget(
            List::new(items).highlight_style(ratatui::style::Style::new().reversed()),
            processes,
            list,
        );
        frame.render_widget(Paragraph::new(format!("\n{details}")), rest);
        let keys = "Up and Down choose a process. Q quits.";
        frame.render_widget(
            Line::from(self.warnings.first().map_or(keys.into(), escaped)).dim(),
            footer,
        );
    }

    fn title(&self) -> String {
        let counts = ProcessState::ALL.into_iter().filter_map(|state| {
            let count = self.processes.iter().filter(|it| it.state == state).count();
            (count > 0).then(|| format!("{count} {}", name_of(state)))
        });
        match self.processes.len() as u64 {
            0 => "Waiting for a log.".into(),
            count => format!(
                "{}: {}.",
                text::counted(count, "process", "processes"),
                Vec::from_iter(counts).join(", ")
            ),
        }
    }

    fn table(&self) -> Document {
        let cells = |&it: &&ProcessStatus| {
            let figures = &it.figures;
            let state = match it.state {
                ProcessState::Stalled | ProcessState::Idle => {
                    format!("{} for {}", name_of(it.state), age(it.quiet_ns))
                }
                ProcessState::Dead => format!("dead for {}", age(it.silent_ns)),
                state => name_of(state),
            };
            let cells = [
                it.rank.map(|rank| rank.to_string()),
                Some(it.pid.to_string()),
                Some(text::duration(figures.step_ns)),
                Some(figures.busy.map_or("-".into(), percent)),
                figures.communication.filter(|&it| it > 0.0).map(percent),
                figures.memory_used_bytes.map(bytes),
                it.overhead.map(|_| share(figures.recorded_ns, it.period_ns)),
                (it.all_lost_records > 0).then(|| number(it.all_lost_records)),
                Some(it.host.clone()),
                Some(state),
            ];
            cells.map(Option::unwrap_or_default).into()
        };
        let mut document = Document::default();
        document.table(&HEADER, self.processes.iter().map(cells));
        document
    }

    fn details(&self, style: &Style) -> Document {
        let mut document = Document::default();
        let Some(process) = self.processes.get(self.selected) else { return document };
        let name =
            process.rank.map_or(format!("pid {}", process.pid), |rank| format!("rank {rank}"));
        let of_time = |time_ns| {
            if time_ns > 0 { share(time_ns, process.figures.recorded_ns) } else { String::new() }
        };
        if !process.kernels.is_empty() {
            let remark = format!(
                "of {name}, in its last {}, as shares of the recorded time",
                time(process.period_ns)
            );
            document.heading("Kernels", remark);
            let cells = |it: &SummaryRow| {
                vec![
                    of_time(it.device_ns),
                    number(it.count),
                    style.kernel(it.readable_name.as_deref().unwrap_or_default()),
                ]
            };
            document.table(
                &["GPU", "count", "name"],
                process.kernels.iter().take(style.few_rows).map(cells),
            );
        }
        if !process.lines.is_empty() {
            document.heading("Lines", format!("of {name}"));
            let cells = |it: &SummaryRow| {
                vec![
                    of_time(it.device_ns),
                    of_time(it.host_ns),
                    it.location.as_ref().map(|it| style.location(it)).unwrap_or_default(),
                ]
            };
            document.table(
                &["GPU", "host", "line"],
                process.lines.iter().take(style.few_rows).map(cells),
            );
        }
        self.report.inspect(|report| add_findings(&mut document, report, style));
        document
    }
}

fn name_of(state: ProcessState) -> String {
    state.to_string().replace('_', " ")
}
