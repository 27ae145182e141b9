//! The `hlpipe` command. It uses only the library's public interface.

mod args;
mod bench;
mod compile;
mod devices;
mod files;
mod html;
mod info;
mod job;
mod measurements;
mod outline;
mod run;
mod runnable;
mod sizes;
mod tune;

use anyhow::Result;
use args::{Command, CommandLine};
use clap::{CommandFactory, Parser};
use std::io::{self, Write};
use std::process::ExitCode;

/// `EX_SOFTWARE` of sysexits.h.
const NOT_IMPLEMENTED: u8 = 70;

fn main() -> ExitCode {
    let (line, timings) = (CommandLine::parse(), hlpipe::Timings::new());
    let perform = || match line.command {
        Command::Run { job, each } if each.is_empty() => run::once(&job),
        Command::Run { job, each } => run::for_each(&job, &each),
        Command::Bench { job, json } => bench::bench(&job, json),
        Command::Tune(args) => tune::tune(&args),
        Command::Info(args) => info::info(&args),
        Command::Compile(args) => compile::compile(&args),
        Command::Disassemble { file } => disassemble(&file),
        Command::Devices => devices::list(),
        Command::Completions { shell } => completions(shell),
    };
    let outcome = if line.timings { timings.record(perform) } else { perform() };
    measurements::show_timings(&timings);
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    report(&error);
    match error.downcast_ref() {
        Some(hlpipe::Error::Unsupported(_)) => NOT_IMPLEMENTED.into(),
        _ => ExitCode::FAILURE,
    }
}

fn disassemble(file: &std::path::Path) -> Result<()> {
    print(&hlpipe::bytecode::Module::load(file)?.to_string())
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "hlpipe", &mut script);
    print(&String::from_utf8(script)?)
}

/// A reader that stops early, such as `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(printable(text).as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

fn report(error: &anyhow::Error) {
    let mut message = String::from("error");
    for cause in error.chain().map(ToString::to_string) {
        // Some errors quote their own causes.
        if !message.ends_with(&cause) {
            message += &format!(": {cause}");
        }
    }
    eprintln!("{}", printable(&message));
}

/// Keeps the names in a file from sending commands to the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Numbers as the flags take them.
fn list(numbers: &[i32]) -> String {
    numbers.iter().map(i32::to_string).collect::<Vec<_>>().join(",")
}
