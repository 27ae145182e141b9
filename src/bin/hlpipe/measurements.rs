//! What `--profile` and `--timings` show.

use crate::args::JobArgs;
use crate::files::Staged;
use crate::info::table;
use crate::printable;
use anyhow::Result;
use hlpipe::{Compiled, Profile, Timings};
use indicatif::BinaryBytes;

/// With fewer, the shares are mostly chance.
const ENOUGH_SAMPLES: u64 = 100;

pub fn show_profile(compiled: &Compiled, args: &JobArgs) -> Result<()> {
    let Some(profile) = compiled.profile() else { return Ok(()) };
    let text = format!("{}\n{}", profile_summary(&profile), table(profile_rows(&profile)));
    eprint!("{}", printable(&text));
    let mut staged = Staged::default();
    if let Some(Some(path)) = &args.profile {
        staged.write(path, |file| Ok(serde_json::to_writer_pretty(file, &profile)?))?;
    }
    staged.commit()
}

pub fn profile_summary(&Profile { runs, samples, .. }: &Profile) -> String {
    let advice =
        if samples < ENOUGH_SAMPLES { "; `hlpipe bench` takes enough to trust" } else { "" };
    format!("Profile (runs: {runs}, samples: {samples}{advice})")
}

/// The headings, a row for each Func, one for the time outside them, and the total.
pub fn profile_rows(profile: &Profile) -> Vec<[String; 6]> {
    let row = |name: &str, seconds: f64, rest: [String; 3]| {
        let [threads, memory, allocations] = rest;
        let [time, share] = time_and_share(seconds, profile.seconds);
        [
            name.into(),
            time,
            share,
            format!("{threads:>7}"),
            format!("{memory:>11}"),
            format!("{allocations:>11}"),
        ]
    };
    let size = |bytes: usize| BinaryBytes(bytes as u64).to_string();
    let headings = ["Func", "        Time", " Share", "Threads", "Peak memory", "Allocations"];
    let mut rows = vec![headings.map(String::from)];
    rows.extend(profile.funcs.iter().map(|func| {
        let (threads, allocations) = (func.threads, func.allocations);
        let rest = [format!("{threads:.1}"), size(func.peak_bytes), format!("{allocations:.0}")];
        row(&func.name, func.seconds, rest)
    }));
    let outside = profile.seconds - profile.funcs.iter().map(|func| func.seconds).sum::<f64>();
    rows.push(row("(outside Funcs)", outside.max(0.0), Default::default()));
    rows.push(row(
        "(total)",
        profile.seconds,
        [String::new(), size(profile.peak_bytes), String::new()],
    ));
    rows
}

pub fn show_timings(timings: &Timings) {
    let mut passes = timings.passes();
    if passes.is_empty() {
        return;
    }
    let total = passes.iter().map(|(_, time)| time).sum();
    passes.push(("(total)", total));
    let row = |(pass, time): (&str, std::time::Duration)| {
        let [time, share] = time_and_share(time.as_secs_f64(), total.as_secs_f64());
        [pass.into(), time, share]
    };
    eprint!("Passes, over all threads\n{}", table(passes.into_iter().map(row).collect()));
}

fn time_and_share(seconds: f64, whole: f64) -> [String; 2] {
    let share = if whole > 0.0 { seconds / whole } else { 0.0 };
    [format!("{:9.3} ms", seconds * 1e3), format!("{:5.1}%", share * 100.0)]
}
