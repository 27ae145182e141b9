//! `hlpipe bench`.

use crate::args::JobArgs;
use crate::files::Staged;
use crate::job::Job;
use crate::runnable::Runnable;
use crate::{measurements, print, run, sizes};
use anyhow::Result;
use hlpipe::Call;
use serde_json::json;
use std::time::{Duration, Instant};

const SHORTEST_BATCH: Duration = Duration::from_millis(1);
const FEWEST_BATCHES: u32 = 3;
const BUDGET: Duration = Duration::from_millis(500);

pub fn bench(args: &JobArgs, json: bool) -> Result<()> {
    let start = Instant::now();
    let pipeline = Runnable::load(&args.source.pipeline)?;
    let decoding = start.elapsed();

    let mut job = Job::new(&pipeline, &args.bindings)?;
    let mut staged = Staged::default();

    let start = Instant::now();
    let compiled = pipeline.prepare(args.backend, run::options(args, Some(&job), &mut staged)?)?;
    sizes::settle(&mut job, pipeline.pipeline(), &compiled)?;
    let mut call = job.bind(&compiled, args.max_memory)?;
    let compile = (decoding + start.elapsed()).as_secs_f64();

    job.load(&mut call)?;
    call.keep_on_device()?;
    let first_run = time(&mut call, 1)?.as_secs_f64();
    let run = least_mean(&mut call)?;
    job.save(&call, &mut staged)?;
    staged.commit()?;
    measurements::show_profile(&compiled, args)?;

    if json {
        let times = json!({"compile_s": compile, "first_run_s": first_run, "run_s": run});
        return print(&format!("{times}\n"));
    }
    let rows = [("compile", compile), ("first run", first_run), ("run", run)];
    print(&rows.map(|(name, seconds)| format!("{name:10}{:14.6} ms\n", seconds * 1e3)).concat())
}

/// The seconds that a call takes in the fastest batch.
fn least_mean(call: &mut Call) -> Result<f64> {
    let start = Instant::now();
    let (mut least, mut calls, mut batches) = (f64::INFINITY, 1, 0);
    while batches < FEWEST_BATCHES || start.elapsed() < BUDGET {
        let took = time(call, calls)?;
        if took < SHORTEST_BATCH {
            calls *= 2;
        } else {
            least = least.min(took.as_secs_f64() / f64::from(calls));
            batches += 1;
        }
    }
    Ok(least)
}

fn time(call: &mut Call, count: u32) -> Result<Duration> {
    let start = Instant::now();
    (0..count).try_for_each(|_| call.run())?;
    Ok(start.elapsed())
}
