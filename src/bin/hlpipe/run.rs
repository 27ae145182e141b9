//! `hlpipe run`.

use crate::args::{Bindings, JobArgs};
use crate::files::Staged;
use crate::job::Job;
use crate::runnable::Runnable;
use crate::{list, measurements, printable, report, sizes};
use anyhow::{Context, Result, ensure};
use hlpipe::{CodeCache, Compiled, Host, Options, Role};
use indicatif::ProgressBar;
use std::collections::HashSet;
use std::path::Path;

pub fn once(args: &JobArgs) -> Result<()> {
    let pipeline = Runnable::load(&args.source.pipeline)?;
    let mut job = Job::new(&pipeline, &args.bindings)?;
    job.expect_files()?;
    let mut staged = Staged::default();
    let options = Options { cache: cache(), ..options(args, Some(&job), &mut staged)? };
    let compiled = pipeline.prepare(args.backend, options)?;
    settle_aloud(&mut job, &pipeline, &compiled)?;
    execute(job, &compiled, args, staged)?;
    measurements::show_profile(&compiled, args)
}

/// Runs the same code for each file, and carries on past those that fail.
pub fn for_each(args: &JobArgs, files: &[String]) -> Result<()> {
    let pipeline = Runnable::load(&args.source.pipeline)?;
    let batch: Vec<_> = files.iter().map(|file| substitute(&args.bindings, file)).collect();
    check_outputs_differ(&pipeline, &batch)?;
    let mut trace = Staged::default();
    let options = Options { lazy: false, cache: cache(), ..options(args, None, &mut trace)? };
    let compiled = pipeline.prepare(args.backend, options)?;

    let progress = ProgressBar::new(files.len() as u64);
    let mut failures = 0;
    for (file, bindings) in progress.wrap_iter(files.iter().zip(&batch)) {
        let outcome = Job::new(&pipeline, bindings).and_then(|mut job| {
            job.expect_files()?;
            sizes::settle(&mut job, pipeline.pipeline(), &compiled)?;
            execute(job, &compiled, args, Staged::default())
        });
        if let Err(error) = outcome.with_context(|| format!("for {file}")) {
            progress.suspend(|| report(&error));
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {} files failed", files.len());
    trace.commit()?;
    measurements::show_profile(&compiled, args)
}

/// Code is compiled when a call first needs it. It is specialized for the inputs and scalars of the
/// job unless sizes are still to be found, so that one compile serves the queries and the run.
pub fn options(args: &JobArgs, job: Option<&Job>, staged: &mut Staged) -> Result<Options> {
    let (host, profile) = (host(args, staged)?, args.profile.is_some());
    let mut options = Options { host, lazy: true, profile, ..args.source.options() };
    if let Some(job) = job.filter(|job| !args.generic && job.is_sized()) {
        options.scalars.extend(job.scalars.iter().cloned());
        for input in &job.inputs {
            let exact = input.shape()?.dims().iter().map(|dim| dim.map(Some)).collect();
            options.shapes.insert(input.parameter.name.clone(), exact);
        }
    }
    Ok(options)
}

/// The user's code cache, unless it is turned off or cannot be used.
pub fn cache() -> Option<CodeCache> {
    let warn = |error: &_| eprintln!("warning: no code is cached: {error}; set HLPIPE_CACHE");
    CodeCache::from_env().inspect_err(warn).unwrap_or_default()
}

fn host(args: &JobArgs, staged: &mut Staged) -> Result<Host> {
    let mut host = Host::new();
    if let Some(count) = args.threads {
        host = host.threads(count.into());
    }
    if let Some(bytes) = args.max_memory {
        host = host.memory_limit(bytes);
    }
    if let Some(path) = &args.trace {
        host = host.trace_to(staged.create(path)?);
    }
    if let Some(folder) = &args.debug_dir {
        host = host.debug_directory(folder);
    }
    for library in &args.link {
        // SAFETY: by naming a library the user vouches for it and for the pipeline, as --help says.
        host = unsafe { host.library(library) }?;
    }
    Ok(host)
}

/// Says what size each output was taken to have, since the pipeline may be meant for another.
fn settle_aloud(job: &mut Job, pipeline: &Runnable, compiled: &Compiled) -> Result<()> {
    let is_guessed: Vec<bool> = job.outputs.iter().map(|it| it.bounds.is_none()).collect();
    sizes::settle(job, pipeline.pipeline(), compiled)?;
    for (output, _) in job.outputs.iter().zip(is_guessed).filter(|(_, is_guessed)| *is_guessed) {
        let (name, bounds) = (printable(&output.parameter.name), output.known_bounds());
        let (extents, mins) = (list(&bounds.extents()), list(&bounds.mins()));
        eprintln!("note: using --extent {name}={extents} --min {name}={mins}");
    }
    Ok(())
}

fn execute(mut job: Job, compiled: &Compiled, args: &JobArgs, mut staged: Staged) -> Result<()> {
    let mut call = job.bind(compiled, args.max_memory)?;
    job.load(&mut call)?;
    call.run()?;
    job.save(&call, &mut staged)?;
    staged.commit()
}

fn substitute(bindings: &Bindings, file: &str) -> Bindings {
    let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
    let mut bindings = bindings.clone();
    for entry in &mut bindings.values {
        // Split first, so that braces in the file's own name stay as they are.
        let parts: Vec<_> =
            entry.value.split("{}").map(|part| part.replace("{stem}", &stem)).collect();
        entry.value = parts.join(file);
    }
    bindings
}

fn check_outputs_differ(pipeline: &Runnable, batch: &[Bindings]) -> Result<()> {
    let mut seen = HashSet::new();
    for entry in batch.iter().flat_map(|bindings| &bindings.values) {
        ensure!(
            pipeline.parameter(&entry.name)?.role != Role::Output || seen.insert(&entry.value),
            "{} would be written twice; make each name differ with {{stem}} or {{}}",
            entry.value
        );
    }
    Ok(())
}
