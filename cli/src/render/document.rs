//! The output of a command as a list of blocks, which can be laid out for a terminal or as HTML.

use crate::render::text::{self, number};
use cuwake_analysis::{Location, Span};
use std::io::{self, Write};

const TEXT_WIDTH: usize = 120;

pub enum Block {
    Line(String),
    Warning(String),
    /// A title, and a remark that follows it on the same line.
    Heading(String, String),
    Point(String),
    /// An indented explanation of the preceding point.
    Detail(String),
    /// A header and rows. The last column is a label, and the others are numbers.
    Table(Vec<&'static str>, Vec<Vec<String>>),
    /// What parts of the preceding text, or the rows of the preceding table, lead to. A terminal shows neither.
    Links(Vec<(String, Target)>),
    RowLinks(Vec<Option<Target>>),
}

/// What the HTML page can select.
#[derive(Clone)]
pub enum Target {
    /// These three have a readable name.
    Operation(String),
    Call(String),
    Range(String),
    /// A line, or a function if it has none.
    Code(Location),
    Operator(String),
    Step {
        log: usize,
        step: u64,
        span: Span,
    },
    Launch(u64),
    Time {
        log: usize,
        span: Span,
    },
    Process(usize),
}

#[derive(Default)]
pub struct Document(pub Vec<Block>);

impl Document {
    pub fn line(&mut self, line: impl Into<String>) {
        self.0.push(Block::Line(line.into()));
    }

    pub fn warnings(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.0.extend(warnings.into_iter().map(Block::Warning));
    }

    pub fn heading(&mut self, title: &str, remark: impl Into<String>) {
        self.0.push(Block::Heading(title.into(), remark.into()));
    }

    pub fn point(&mut self, point: String) {
        self.0.push(Block::Point(point));
    }

    pub fn detail(&mut self, detail: String) {
        self.0.push(Block::Detail(detail));
    }

    /// Links this part of the last line, point or detail.
    pub fn link(&mut self, part: impl Into<String>, target: Target) {
        match self.0.last_mut() {
            Some(Block::Links(links)) => links.push((part.into(), target)),
            _ => self.0.push(Block::Links(vec![(part.into(), target)])),
        }
    }

    /// Links the labels of the last table, if it had any rows.
    pub fn link_rows(&mut self, targets: impl IntoIterator<Item = Option<Target>>) {
        if let Some(Block::Table(_, rows)) = self.0.last() {
            self.0.push(Block::RowLinks(targets.into_iter().take(rows.len()).collect()));
        }
    }

    /// A column in which every cell is empty is left out.
    pub fn table(&mut self, header: &[&'static str], rows: impl IntoIterator<Item = Vec<String>>) {
        let rows = Vec::from_iter(rows);
        let is_used = |&column: &usize| {
            column + 1 == header.len() || rows.iter().any(|row| !row[column].is_empty())
        };
        let used: Vec<_> = (0..header.len()).filter(is_used).collect();
        if !rows.is_empty() {
            let cells =
                rows.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect());
            self.0.push(Block::Table(
                used.iter().map(|&column| header[column]).collect(),
                cells.collect(),
            ));
        }
    }

    /// Says how many rows there are beyond those shown.
    pub fn more(&mut self, count: usize, shown: usize) {
        if count > shown {
            self.line(format!(" and {} more (--top N shows them)", number((count - shown) as u64)));
        }
    }

    pub fn write(&self, out: &mut impl Write, whole_labels: bool) -> io::Result<()> {
        self.write_within(out, whole_labels, TEXT_WIDTH)
    }

    /// Wraps the explanations at this width.
    pub fn write_within(
        &self,
        out: &mut impl Write,
        whole_labels: bool,
        width: usize,
    ) -> io::Result<()> {
        for (place, block) in self.0.iter().enumerate() {
            match block {
                Block::Line(line) => writeln!(out, "{}", text::escaped(line))?,
                Block::Warning(warning) => writeln!(out, "warning: {}", text::escaped(warning))?,
                Block::Heading(title, remark) => {
                    let (gap, colon) = (
                        if place == 0 { "" } else { "\n" },
                        if remark.is_empty() { "" } else { ": " },
                    );
                    writeln!(out, "{gap}{}{colon}{}", text::escaped(title), text::escaped(remark))?
                }
                Block::Point(point) => writeln!(out, " {}", text::escaped(point))?,
                Block::Detail(detail) => {
                    let indented = textwrap::Options::new(width)
                        .initial_indent("    ")
                        .subsequent_indent("    ");
                    let whole_words = indented
                        .break_words(false)
                        .word_splitter(textwrap::WordSplitter::NoHyphenation);
                    writeln!(out, "{}", textwrap::fill(&text::escaped(detail), whole_words))?
                }
                Block::Table(header, rows) => {
                    write!(out, "{}", text::table(header, rows.iter().cloned(), whole_labels))?
                }
                Block::Links(_) | Block::RowLinks(_) => {}
            }
        }
        Ok(())
    }
}
