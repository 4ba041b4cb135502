//! `cuwake metrics`.

use crate::input::job::{self, Job};
use crate::render::{metrics, text};
use anyhow::{Context, Result, anyhow};
use cuwake_settings::parse_address;
use std::io::Write;
use std::net::TcpListener;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};
use tiny_http::{Header, Request, Response, Server};

const UPDATE_PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Serve them at /metrics until Ctrl-C: a port on 127.0.0.1, or an address such as 0.0.0.0:9410
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<String>,
}

fn address(typed: &str) -> Result<String, &'static str> {
    let typed = typed.trim();
    match typed.rsplit_once(':').unwrap_or(("", typed)) {
        (_, port) if port.trim().parse::<u16>().is_err() => None,
        ("", port) => Some(format!("127.0.0.1:{}", port.trim())),
        _ => parse_address(typed).ok(),
    }
    .ok_or("it must be a port, or an address with its port, such as 9410 or 0.0.0.0:9410")
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let listen =
        |address| TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"));
    let listener = arguments.listen.as_ref().map(listen).transpose()?;
    let mut job = Job::open(&arguments.job, listener.is_some())?;
    let text_of = |job: &Job| metrics::text(job.processes().iter().map(|it| &it.status));
    job.warnings.iter().for_each(text::print_message);
    let Some(listener) = listener else {
        out.write_all(text_of(&job)?.as_bytes())?;
        return Ok(if job.warnings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };

    writeln!(out, "serving http://{}/metrics", listener.local_addr()?)?;
    out.flush()?;
    let server = Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
    loop {
        let (page, due) = (text_of(&job)?, Instant::now() + UPDATE_PERIOD);
        while let Some(left) = due.checked_duration_since(Instant::now())
            && let Some(request) =
                server.recv_timeout(left).context("cannot accept further connections")?
        {
            // A client that stalls must not hold up the others.
            let page = page.clone();
            thread::spawn(move || answer(request, page));
        }
        let known = job.warnings.clone();
        job.update()?;
        job.warnings.iter().filter(|it| !known.contains(it)).for_each(text::print_message);
    }
}

fn answer(request: Request, page: String) {
    let response = match request.url().split('?').next() {
        Some("/metrics") => Response::from_string(page),
        _ => Response::from_string("The metrics are at /metrics.\n").with_status_code(404),
    };
    let content_type =
        Header::from_bytes("Content-Type", metrics::CONTENT_TYPE).expect("it is ASCII");
    _ = request.respond(response.with_header(content_type));
}
