//! Applies directives to pipelines of `scripts/make_frontend_data.py`, as Halide would not let us.

use super::check;
use crate::frontend::tests::{func, id, load, show};
use crate::ir::*;

/// A pipeline that is being scheduled. A stage is named `f` or `f.1`.
struct Scheduled(Pipeline);

fn nest() -> Scheduled {
    Scheduled(load("nest"))
}

fn updates() -> Scheduled {
    Scheduled(load("updates"))
}

fn parse(stage: &str) -> (&str, usize) {
    stage.split_once('.').map_or((stage, 0), |(name, number)| (name, number.parse().unwrap()))
}

impl Scheduled {
    #[track_caller]
    fn assert_legal(self) {
        check(&self.0).unwrap();
    }

    #[track_caller]
    fn assert_refused(self, reason: &str) {
        let error = check(&self.0).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }

    fn schedule(&mut self, stage: &str) -> &mut StageSchedule {
        let (name, number) = parse(stage);
        &mut func(&mut self.0, name).stages[number].schedule
    }

    fn position(&mut self, stage: &str, var: &str) -> usize {
        let loops = self.schedule(stage).loops.clone();
        loops.iter().position(|each| self.0.exprs.name(each.var) == var).expect(var)
    }

    fn with_stage(mut self, stage: &str, change: impl FnOnce(&mut StageSchedule)) -> Self {
        change(self.schedule(stage));
        self
    }

    fn with(mut self, name: &str, change: impl FnOnce(&mut FuncSchedule)) -> Self {
        change(&mut func(&mut self.0, name).schedule);
        self
    }

    /// `root`, or a Func and a variable: `out y`.
    fn level(&self, text: &str) -> Level {
        let Some((name, var)) = text.split_once(' ') else { return Level::Root };
        let func = id(&self.0, name);
        let loops = self.0[func].stages.iter().flat_map(|stage| &stage.schedule.loops);
        let loops =
            loops.filter(|each| self.0.exprs.name(each.var) == var).map(|each| each.id).collect();
        Level::At { func, var: var.into(), loops }
    }

    fn compute(self, name: &str, level: &str) -> Self {
        let compute = self.level(level);
        self.with(name, |schedule| schedule.compute = compute).store(name, level)
    }

    fn store(self, name: &str, level: &str) -> Self {
        let store = self.level(level);
        self.with(name, |schedule| schedule.store = store).hoist(name, level)
    }

    fn hoist(self, name: &str, level: &str) -> Self {
        let hoist = self.level(level);
        self.with(name, |schedule| schedule.hoist = hoist)
    }

    fn kind(mut self, stage: &str, var: &str, kind: LoopKind) -> Self {
        let at = self.position(stage, var);
        self.with_stage(stage, |schedule| schedule.loops[at].kind = kind)
    }

    fn swap(mut self, stage: &str, a: &str, b: &str) -> Self {
        let (a, b) = (self.position(stage, a), self.position(stage, b));
        self.with_stage(stage, |schedule| schedule.loops.swap(a, b))
    }

    /// Makes `<var>o` and `<var>i`.
    fn split(mut self, stage: &str, var: &str, factor: i32, tail: Tail) -> Self {
        let at = self.position(stage, var);
        let [outer, inner] =
            ["o", "i"].map(|end| self.0.exprs.local(format!("{var}{end}"), Type::I32));
        let factor = self.0.exprs.int(Type::I32, factor);
        self.with_stage(stage, |schedule| {
            let old = std::mem::replace(&mut schedule.loops[at].var, outer);
            schedule.splits.push(Split::Split { old, outer, inner, factor, tail });
            let id = LoopId::new(1000 + inner.index());
            schedule.loops.insert(at, Loop { id, var: inner, ..schedule.loops[at].clone() });
        })
    }

    /// Makes `t`.
    fn fuse(mut self, stage: &str, inner: &str, outer: &str) -> Self {
        let (inner, outer) = (self.position(stage, inner), self.position(stage, outer));
        let fused = self.0.exprs.local("t", Type::I32);
        self.with_stage(stage, |schedule| {
            let inner = std::mem::replace(&mut schedule.loops[inner].var, fused);
            let outer = schedule.loops.remove(outer).var;
            schedule.splits.push(Split::Fuse { inner, outer, fused });
        })
    }

    /// Shares the loops over `y` and `__outermost`.
    fn compute_with(self, stage: &str, leader: &str) -> Self {
        let (func, number) = (id(&self.0, parse(leader).0), parse(leader).1);
        let with = ComputeWith { func, stage: number, alignments: vec![Alignment::None; 2] };
        self.with_stage(stage, |schedule| schedule.compute_with = Some(with))
    }
}

#[test]
fn what_halide_scheduled_is_legal() {
    for name in
        ["blur.v21", "rfactor.v19", "rfactor.v21", "directives", "nest", "specialized", "updates"]
    {
        Scheduled(load(name)).assert_legal();
    }
}

#[test]
fn updates_are_classified() {
    let mut pipeline = load("updates");
    let new = "input_im(r$x, r$y)";
    for (name, order, accumulation) in [
        ("total", (true, true), Some((Prim::Add, new.to_owned()))),
        ("histogram", (true, true), Some((Prim::Add, "1".into()))),
        ("difference", (true, true), Some((Prim::Add, format!("((0 - {new}) + 3)")))),
        ("conditional", (true, true), Some((Prim::Mul, format!("select((0 < {new}), {new}, 1)")))),
        ("greatest", (true, true), Some((Prim::Max, new.into()))),
        ("argmin", (true, true), Some((Prim::Min, new.into()))),
        ("crossed", (false, false), Some((Prim::Min, new.into()))),
        ("capped", (true, true), None),
        ("complex", (true, true), None),
        ("last", (true, false), None),
        ("alternating", (false, false), None),
        ("chasing", (false, false), None),
        ("exact", (false, false), None),
        ("horner", (false, false), None),
        ("scan", (false, false), None),
    ] {
        let (id, update) = (id(&pipeline, name), func(&mut pipeline, name).stages[1].clone());
        let found = Recurrence::of(&mut pipeline.exprs, id, &update);
        assert_eq!((found.is_associative, found.is_commutative), order, "{name}");
        let first = found.accumulations[0].map(|a| (a.operator, show(&pipeline, a.operand)));
        assert_eq!(first, accumulation, "{name}");
    }
}

#[test]
fn a_concurrent_reduction_needs_atomic_and_any_order() {
    let atomic = |schedule: &mut StageSchedule| schedule.atomic = true;
    let parallel = |stage| updates().kind(stage, "r$y", LoopKind::Parallel);
    parallel("total.1").assert_refused("Func total, update 0: parallel(r$y) is a race");
    updates()
        .kind("scan.1", "r$x", LoopKind::Vectorized)
        .assert_refused("vectorize(r$x) is a race");
    updates().kind("copied.1", "r$x", LoopKind::Vectorized).assert_legal();
    parallel("total.1").with_stage("total.1", atomic).assert_legal();
    parallel("horner.1")
        .with_stage("horner.1", |schedule| schedule.allow_races = true)
        .assert_legal();
    let horner = || parallel("horner.1").with_stage("horner.1", atomic);
    horner().assert_refused("atomic with parallel(r$y) changes the order");
    horner().with_stage("horner.1", |schedule| schedule.assume_associative = true).assert_legal();
    updates().with_stage("chasing.1", atomic).assert_refused("where it stores depends on");
    parallel("total.1")
        .with_stage("total.1", |schedule| schedule.loops[1].role = LoopRole::IndependentReduction)
        .assert_refused("is a race");
}

#[test]
fn an_ordered_reduction_keeps_its_order() {
    let split = || updates().split("horner.1", "r$x", 2, Tail::GuardWithIf);
    updates().swap("argmin.1", "r$x", "r$y").assert_legal();
    updates().swap("copied.1", "r$x", "r$y").assert_legal();
    updates().swap("horner.1", "r$y", "x").assert_legal();
    updates().swap("last.1", "r$x", "r$y").assert_refused("reorder(r$y, r$x) changes the order");
    updates().fuse("horner.1", "r$x", "r$y").assert_legal();
    updates().fuse("horner.1", "r$y", "r$x").assert_refused("fuse(r$y, r$x) changes the order");
    updates().fuse("total.1", "r$y", "r$x").assert_legal();
    split().fuse("horner.1", "r$xo", "r$y").assert_legal();
    split().fuse("horner.1", "r$xi", "r$y").assert_refused("fuse(r$xi, r$y) changes the order");
    split()
        .swap("horner.1", "r$xi", "r$xo")
        .assert_refused("reorder(r$xo, r$xi) changes the order");
}

#[test]
fn a_tail_must_not_repeat_or_clobber_points() {
    use Tail::*;
    nest().split("out", "x", 0, RoundUp).assert_refused("its factor is not positive");
    nest().split("out", "x", 4, ShiftInwards).assert_legal();
    nest()
        .split("out.1", "x", 4, ShiftInwards)
        .assert_refused("split(x) with ShiftInwards is illegal");
    nest()
        .split("out.1", "r$x", 3, RoundUp)
        .assert_refused("a reduction variable needs GuardWithIf");
    let twice = |stage, first, factor, second| {
        nest().split(stage, "x", 8, first).split(stage, "xi", factor, second)
    };
    twice("out.1", RoundUp, 4, RoundUp).assert_legal();
    twice("out.1", RoundUp, 3, RoundUp).assert_refused("updated twice");
    twice("out", RoundUp, 3, PredicateLoads).assert_refused("already computed");
    twice("out", PredicateStores, 2, RoundUp).assert_refused("cannot be split again");
    twice("out.1", RoundUp, 3, RoundUpAndBlend).assert_legal();
    twice("out.1", RoundUp, 3, RoundUpAndBlend)
        .kind("out.1", "xo", LoopKind::Parallel)
        .assert_refused("a race");
    (nest().split("out.1", "y", 4, ShiftInwardsAndBlend).fuse("out.1", "x", "yo"))
        .kind("out.1", "t", LoopKind::Parallel)
        .assert_refused("a race");
}

#[test]
fn a_compute_level_must_enclose_every_use() {
    nest().compute("first", "out x").assert_legal();
    nest().compute("first", "middle x").assert_refused("names a Func that is inlined");
    nest()
        .compute("first", "out z")
        .assert_refused("compute_at(out, z) names a loop that does not exist");
    nest().compute("middle", "out y").compute("first", "middle x").assert_legal();
    nest().compute("middle", "out y").compute("first", "out y").assert_legal();
    (nest().compute("middle", "out y").compute("first", "out x")).assert_refused(
        "Func first: compute_at(out, x) must enclose each use of it, but does not in middle",
    );
    nest().compute("side", "out r$x").assert_refused("must enclose each use");
}

#[test]
fn a_use_that_a_specialization_rules_out_does_not_count() {
    let mut pipeline = load("specialized");
    let out = &mut func(&mut pipeline, "out").stages[0];
    out.specializations[0].condition = out.predicate;
    Scheduled(pipeline.clone()).assert_legal();
    let mode = pipeline.exprs.parameter("other", Type::BOOL);
    func(&mut pipeline, "out").stages[0].specializations[0].condition = pipeline.exprs.var(mode);
    Scheduled(pipeline).assert_refused("compute_at(out, xo) must enclose each use");
}

#[test]
fn storage_is_outside_computation_and_not_shared_by_threads() {
    let sliding = || nest().compute("first", "out y").store("first", "root");
    let parallel = |scheduled: Scheduled, var| scheduled.kind("out", var, LoopKind::Parallel);
    parallel(sliding(), "x").assert_legal();
    let nested = sliding().compute("middle", "out x").compute("first", "middle y");
    parallel(nested.store("first", "root"), "y").assert_refused("out.parallel(y)");
    parallel(sliding(), "y")
        .assert_refused("store_root() is a race: the iterations of out.parallel(y)");
    parallel(nest().compute("first", "out x").hoist("first", "out y"), "x")
        .assert_refused("hoist_storage(out, y) is a race");
    sliding()
        .store("first", "out x")
        .assert_refused("store_at(out, x) must enclose where it is computed");
    sliding().hoist("first", "out y").assert_refused("must enclose where it is stored");
}

#[test]
fn an_inlined_func_has_no_loops_or_storage() {
    nest().store("first", "root").assert_refused("need compute_at or compute_root");
    nest().hoist("first", "root").assert_refused("hoist_storage needs compute_at");
    nest()
        .kind("first", "x", LoopKind::Unrolled)
        .assert_refused("unroll(x) is illegal: it is inlined");
    nest().kind("side", "x", LoopKind::Unrolled).assert_legal();
}

#[test]
fn memoize_async_and_ring_buffers_have_conditions() {
    let memoize = |schedule: &mut FuncSchedule| schedule.memoized = true;
    nest().compute("side", "root").with("side", memoize).assert_legal();
    nest().with("first", memoize).assert_refused("memoize needs compute_at");
    nest().with("out", memoize).assert_refused("cannot apply to an output");
    nest()
        .compute("side", "out y")
        .store("side", "root")
        .with("side", memoize)
        .assert_refused("stored where");
    nest()
        .compute("middle", "root")
        .with("middle", memoize)
        .assert_refused("cannot tell when input changes");

    let fork = |schedule: &mut FuncSchedule| schedule.asynchronous = true;
    let chain = || {
        nest()
            .compute("middle", "out y")
            .store("middle", "root")
            .with("middle", fork)
            .compute("first", "out y")
    };
    chain().assert_refused("Func first: it is computed between where its async consumer middle");
    chain().with("first", fork).assert_refused("async consumer middle");
    chain().with("first", fork).store("first", "root").assert_legal();

    let ring = || {
        let mut scheduled = nest().compute("first", "out y");
        let two = scheduled.0.exprs.int(Type::I32, 2);
        scheduled.with("first", |schedule| schedule.ring_buffer = Some(two))
    };
    ring().assert_refused("ring_buffer needs hoist_storage");
    ring().hoist("first", "root").assert_legal();
}

#[test]
fn stages_computed_together_must_match() {
    let both = || nest().compute("side", "root").compute("twin", "root");
    let fused = || both().compute_with("twin", "side");
    fused().compute_with("twin.1", "side.1").assert_legal();
    fused().compute_with("twin.1", "side").assert_legal();
    both()
        .compute_with("twin", "side.1")
        .compute_with("twin.1", "side")
        .assert_refused("leaves no order");
    fused().compute("twin", "out y").assert_refused("they are computed at different levels");
    fused()
        .swap("side", "x", "y")
        .assert_refused("they would share y, but side has x in its place");
    fused().kind("side", "y", LoopKind::Parallel).assert_refused("side has it Parallel");
    nest()
        .compute_with("twin", "side")
        .assert_refused("compute_with(side) is illegal: twin is inlined");
}

#[test]
fn gpu_threads_are_inside_blocks() {
    use LoopKind::*;
    let threads = || nest().compute("first", "out y").kind("first", "x", GpuThread);
    threads().kind("out", "y", GpuBlock).assert_legal();
    threads().assert_refused("Func first: gpu_threads(x) is not inside a loop over GPU blocks");
    (nest().kind("out", "y", GpuBlock).kind("out", "x", GpuThread).compute("first", "out x"))
        .kind("first", "y", GpuBlock)
        .assert_refused("gpu_blocks(y) is inside a loop over GPU threads");
}

#[test]
fn an_extern_stage_needs_its_inputs_in_memory() {
    let directives = || Scheduled(load("directives"));
    directives()
        .with_stage("host", |schedule| schedule.loops[0].kind = LoopKind::Vectorized)
        .assert_refused("it is an extern stage");
    let mut inlined = directives();
    let input = ExternArgument::Buffer(Source::Func(id(&inlined.0, "same")));
    func(&mut inlined.0, "host").external.as_mut().unwrap().arguments[0] = input;
    inlined.assert_refused("so same needs compute_at or compute_root");
}
