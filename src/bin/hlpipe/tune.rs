//! `hlpipe tune`.

use crate::args::TuneArgs;
use crate::files::Staged;
use crate::job::Job;
use crate::runnable::{self, Runnable};
use crate::{print, run, sizes};
use anyhow::Result;
use hlpipe::Pipeline;
use hlpipe::schedule::{Progress, Tuner};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::time::Instant;

pub fn tune(args: &TuneArgs) -> Result<()> {
    let pipeline = Runnable::load_pipeline(&args.job.source.pipeline)?;
    let mut job = Job::new(&Runnable::Pipeline(Box::new(pipeline.clone())), &args.job.bindings)?;
    let mut staged = Staged::default();
    anyhow::ensure!(
        args.job.profile.is_none(),
        "--profile would distort the search; use it with bench"
    );
    let options = run::options(&args.job, Some(&job), &mut staged)?;
    let compile =
        |pipeline: &Pipeline, options| runnable::compile(args.job.backend, pipeline, options);
    let compiled = compile(&pipeline, options.clone())?;
    sizes::settle(&mut job, Some(&pipeline), &compiled)?;
    let mut call = job.bind(&compiled, args.job.max_memory)?;
    job.load(&mut call)?;
    call.run()?;
    job.save(&call, &mut staged)?;

    // The description holds ranges, defaults and the order of inputs, which the tuned file needs too.
    let [description, copy] =
        [&args.job.source.pipeline, &args.output].map(|path| path.with_added_extension("json"));
    if description.exists() {
        let (json, mut beside) = (std::fs::read(description)?, Staged::default());
        beside.write(&copy, |file| Ok(file.write_all(&json)?))?;
        beside.commit()?;
    }

    let inputs = job.inputs.iter().map(|input| &input.parameter.name);
    let inputs: Vec<_> =
        inputs.map(|name| Ok((name, call.buffer(name)?))).collect::<Result<_>>()?;
    let arguments = || {
        let mut args = job.scalar_args();
        inputs.iter().for_each(|(name, view)| args.push(*name, view.view()));
        job.outputs.iter().for_each(|output| args.push(&output.parameter.name, output.region()));
        args
    };
    let tuner = Tuner { options, budget: args.budget, compile: &compile, args: &arguments };

    let style = ProgressStyle::with_template("{bar:30} {msg}")?;
    let (bar, start) = (ProgressBar::new(args.budget.as_secs()).with_style(style), Instant::now());
    let (_, progress) = tuner.tune(&pipeline, |progress, best| {
        bar.set_position(start.elapsed().as_secs());
        bar.set_message(describe(progress));
        let Some(best) = best else { return Ok(()) };
        bar.suspend(|| {
            eprintln!("{:5.1} s: {}", start.elapsed().as_secs_f64(), describe(progress))
        });
        // Each best is saved at once, so an interruption loses nothing.
        best.save(&args.output)
    })?;
    bar.finish_and_clear();
    staged.commit()?;
    let Progress { failed, wrong, .. } = progress;
    print(&format!("{}; {failed} failed, {wrong} gave other results\n", describe(&progress)))
}

fn describe(&Progress { tried, best, speedup, .. }: &Progress) -> String {
    format!(
        "{:.3} ms, {speedup:.2}x the original's speed, after {tried} schedules",
        best.as_secs_f64() * 1e3
    )
}
