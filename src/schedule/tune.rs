//! Searches for a faster schedule by measuring.
//!
//! Two hill climbs take turns, one from the file's schedule and one from the automatic one. A
//! candidate replaces another only if its results agree with the original's and it wins a race in
//! which the two run alternately, so that a busy machine slows both.

use super::Scheduling;
use super::agreement::Reference;
use super::variation::{Candidate, Subject};
use crate::{Args, Call, Compiled, Error, Options, Pipeline, Result};
use fastrand::Rng;
use rustc_hash::FxHashSet;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// A winner takes less than this share of its rival's time.
const MARGIN: f64 = 0.98;
/// A race is given up once the challenger is this many times slower.
const HOPELESS: f64 = 1.15;
const LAPS: usize = 7;
const SHORTEST_LAP: Duration = Duration::from_millis(1);
/// A first run is cancelled after this many times the original's.
const PATIENCE: u32 = 5;
/// How many of the candidates vary the best so far, and not the best of the other climb.
const LEADERS_SHARE: f64 = 0.65;
/// The search ends when this many variations in a row have all been tried before.
const MOST_REPEATS: usize = 200;

/// A search for a faster schedule.
///
/// ```
/// # #[cfg(feature = "llvm")] {
/// use hlpipe::{Buffer, Options, Pipeline, Region, args, jit, schedule::Tuner};
///
/// let input = Buffer::<u8>::new(&[64, 48, 3])?;
/// let tuner = Tuner {
///     options: Options::default(),
///     budget: std::time::Duration::from_millis(100),
///     compile: &jit::compile_with,
///     args: &|| args! { "input" => &input, "blur" => Region::new(&[64, 48, 3]) },
/// };
/// let (tuned, progress) = tuner.tune(&Pipeline::load("examples/blur.hlpipe")?, |_, _| Ok(()))?;
/// assert!(tuned.is_scheduled() && progress.speedup >= 1.0);
/// # }
/// # Ok::<(), hlpipe::Error>(())
/// ```
pub struct Tuner<'a> {
    pub options: Options,
    /// No candidate is started after this long.
    pub budget: Duration,
    /// Such as `jit::compile_with`.
    pub compile: &'a dyn Fn(&Pipeline, Options) -> Result<Compiled>,
    /// The arguments to measure on. Each output should be a [`Region`](crate::Region).
    pub args: &'a dyn Fn() -> Args<'a>,
}

/// How a search stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub tried: usize,
    /// How many of those were refused, failed, needed larger outputs or ran far too long.
    pub failed: usize,
    /// How many gave other results than the original.
    pub wrong: usize,
    /// The time of one run of the best so far.
    pub best: Duration,
    /// The original's time over that, from their last race.
    pub speedup: f64,
}

struct Entrant {
    candidate: Candidate,
    compiled: Compiled,
}

impl Tuner<'_> {
    /// Gives the fastest schedule that was found, which is the one that the pipeline would have run
    /// with unless another beat it. `report` is called after each candidate, and is also given the
    /// pipeline at the start and whenever there is a new best.
    pub fn tune(
        &self,
        pipeline: &Pipeline,
        mut report: impl FnMut(&Progress, Option<&Pipeline>) -> Result<()>,
    ) -> Result<(Pipeline, Progress)> {
        let start = Instant::now();
        let original =
            self.enter(Candidate::of_file(self.options.scheduled(pipeline)?.into_owned()))?;
        let mut call = self.bind(&original)?;
        let first_run = lap(&mut call, 1)?;
        let reference = Reference::new(pipeline, &call)?;
        let subject = Subject { pipeline, facts: call.facts(), target: &self.options.target };
        let mut progress =
            Progress { best: lap(&mut call, 1)?, speedup: 1.0, ..Default::default() };
        let calls = SHORTEST_LAP.div_duration_f64(progress.best).clamp(1.0, 1e6) as u32;
        drop(call);
        report(&progress, Some(&original.candidate.pipeline))?;

        // The best so far of the climb from the file, of the automatic one, and of both.
        let original = Rc::new(original);
        let (mut climbs, mut best) = ([Some(original.clone()), None], original.clone());
        let mut seen = FxHashSet::default();
        let (mut rng, mut repeats) = (Rng::with_seed(0), 0);
        while start.elapsed() < self.budget && repeats < MOST_REPEATS {
            let leader = usize::from(best.candidate.is_automatic());
            let follower = 1 - leader;
            let climb = match &climbs[1] {
                None if progress.tried == 0 => 1,
                None => 0,
                Some(_) => {
                    if rng.f64() < LEADERS_SHARE {
                        leader
                    } else {
                        follower
                    }
                }
            };
            let candidate = match &climbs[climb] {
                Some(parent) => parent.candidate.vary(&subject, &mut rng),
                None => Candidate::automatic(&subject, Default::default()),
            };
            if !seen.insert(candidate.pipeline.schedule_text()) {
                repeats += 1;
                continue;
            }
            (repeats, progress.tried) = (0, progress.tried + 1);

            let previous = best.clone();
            match self.qualify(candidate, &reference, first_run * PATIENCE) {
                Err(_) => progress.failed += 1,
                Ok(None) => progress.wrong += 1,
                Ok(Some(entrant)) => {
                    let race = |rival| self.race(&entrant, rival, calls);
                    if climbs[climb]
                        .as_deref()
                        .map_or(Ok(true), |old| race(old).map(|won| won.is_some()))?
                    {
                        // Two more races, so that one lucky lap cannot displace the best.
                        if race(&best)?.is_some()
                            && let Some([time, rival]) = race(&original)?
                        {
                            (progress.best, progress.speedup) =
                                (time, rival.div_duration_f64(time));
                            best = entrant.clone();
                        }
                        if Rc::ptr_eq(&best, &entrant) || climb == follower {
                            climbs[climb] = Some(entrant);
                        }
                    }
                }
            }
            report(&progress, (!Rc::ptr_eq(&best, &previous)).then_some(&best.candidate.pipeline))?;
        }
        Ok((best.candidate.pipeline.clone(), progress))
    }

    fn enter(&self, candidate: Candidate) -> Result<Entrant> {
        let options = Options { scheduling: Scheduling::File, ..self.options.clone() };
        Ok(Entrant { compiled: (self.compile)(&candidate.pipeline, options)?, candidate })
    }

    fn bind<'c>(&'c self, entrant: &'c Entrant) -> Result<Call<'c>> {
        entrant.compiled.bind((self.args)())
    }

    /// Compiles a candidate and runs it once. `None` if its results are not the reference's.
    fn qualify(
        &self,
        candidate: Candidate,
        reference: &Reference,
        limit: Duration,
    ) -> Result<Option<Rc<Entrant>>> {
        let entrant = self.enter(candidate)?;
        let mut call = self.bind(&entrant)?;
        if !reference.has_room_for(&call) {
            return Err(Error::Invalid("the schedule needs larger outputs".into()));
        }
        let (cancel, (finished, waiting)) = (&AtomicBool::new(false), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let outcome = waiting.recv_timeout(limit + 100 * SHORTEST_LAP);
                cancel.store(outcome == Err(mpsc::RecvTimeoutError::Timeout), Ordering::Relaxed);
            });
            let outcome = call.run_until(cancel);
            drop(finished);
            outcome
        })?;
        let agrees = reference.agrees(&call)?;
        drop(call);
        Ok(agrees.then(|| Rc::new(entrant)))
    }

    /// The times of one run of each, if the challenger is the faster.
    fn race(
        &self,
        challenger: &Entrant,
        holder: &Entrant,
        calls: u32,
    ) -> Result<Option<[Duration; 2]>> {
        let mut runners = [self.bind(challenger)?, self.bind(holder)?];
        let mut least = [Duration::MAX; 2];
        for round in 0..LAPS {
            for (call, least) in runners.iter_mut().zip(&mut least) {
                *least = lap(call, calls)?.min(*least);
            }
            // The first lap pays for fresh memory.
            if round >= 2 && least[0] > least[1].mul_f64(HOPELESS) {
                break;
            }
        }
        Ok((least[0] < least[1].mul_f64(MARGIN)).then_some(least))
    }
}

/// The mean time of some runs.
fn lap(call: &mut Call, calls: u32) -> Result<Duration> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| call.run())?;
    Ok((start.elapsed() / calls).max(Duration::from_nanos(1)))
}
