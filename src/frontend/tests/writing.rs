use super::{func, load, show};
use crate::ir::*;

const SAMPLES: [&str; 11] = [
    "blur.v21",
    "extparams.v21",
    "lut.v21",
    "rfactor.v19",
    "rfactor.v21",
    "directives",
    "nest",
    "operations",
    "specialized",
    "updates",
    "wrappers",
];

/// All that a pipeline says, with names in the place of ids.
fn describe(pipeline: &Pipeline, except: &[&str]) -> Vec<String> {
    let funcs = || pipeline.funcs.iter().filter(|func| !except.contains(&&*func.name));
    let mut lines = vec![pipeline.schedule_text()];
    let mut add = |e| lines.push(show(pipeline, e));
    for definition in funcs().flat_map(|func| &func.stages).flat_map(Definition::variants) {
        definition.expressions().for_each(&mut add);
        definition.reductions.iter().flat_map(|r| [r.min, r.extent]).for_each(&mut add);
    }
    for Requirement { condition, message } in &pipeline.requirements {
        [condition].into_iter().chain(message).copied().for_each(&mut add);
    }
    let buffers = pipeline.arguments.iter().filter_map(Argument::buffer);
    buffers.flat_map(|buffer| &buffer.constraints).flat_map(|d| d.parts()).flatten().for_each(add);
    lines.extend(funcs().map(|f| format!("{} {:?} {:?}", f.name, f.types, f.external)));
    lines.extend(pipeline.arguments.iter().map(|a| format!("{} {}", a.name, a.ty)));
    lines
}

fn reloaded(pipeline: &Pipeline) -> Pipeline {
    Pipeline::from_bytes(&pipeline.to_bytes().unwrap()).unwrap()
}

#[test]
fn what_is_written_reads_back_the_same() {
    for name in SAMPLES {
        let pipeline = load(name);
        // These are only there for an extern stage, which is given the input itself.
        let bypassed = if name == "directives" { &["same", "input_im"][..] } else { &[] };
        assert_eq!(describe(&reloaded(&pipeline), &[]), describe(&pipeline, bypassed), "{name}");
    }
}

#[test]
fn embedded_buffers_are_written_planar() {
    let copy = reloaded(&load("operations"));
    let Embedded { shape, data, .. } = &copy.embedded[0];
    assert_eq!([shape[0].stride, shape[1].stride], [1, 3]);
    assert_eq!(**data, [18, 19, 20, 12, 13, 14, 6, 7, 8, 0, 1, 2]);
}

#[test]
fn shared_and_deep_expressions_stay_linear() {
    const LEVELS: usize = 10_000;
    let mut pipeline = load("lut.v21");
    let start = func(&mut pipeline, "lut").stages[0].values[0];
    let squared = (0..LEVELS).fold(start, |e, _| pipeline.exprs.mul(e, e));
    let summed = (0..LEVELS).fold(squared, |e, _| pipeline.exprs.add(e, start));
    func(&mut pipeline, "lut").stages[0].values[0] = summed;
    let bytes = pipeline.to_bytes().unwrap();
    assert!(bytes.len() < 500 * LEVELS);
    assert_eq!(Pipeline::from_bytes(&bytes).unwrap().exprs.count(), pipeline.exprs.count());
}

#[test]
fn negative_zero_survives() {
    let mut pipeline = load("lut.v21");
    func(&mut pipeline, "lut").stages[0].values[0] = pipeline.exprs.float(Type::F32, -0.0);
    let mut copy = reloaded(&pipeline);
    let value = func(&mut copy, "lut").stages[0].values[0];
    assert_eq!(copy.exprs.as_bits(value), Some(1 << 31));
}

#[test]
fn variables_that_share_a_name_are_told_apart() {
    let mut pipeline = load("lut.v21");
    let [outer, inner] = ["x", "x"].map(|name| pipeline.exprs.local(name, Type::I32));
    let factor = pipeline.exprs.int(Type::I32, 4);
    let lut = func(&mut pipeline, "lut");
    let schedule = &mut lut.stages[0].schedule;
    schedule.splits.push(Split::Split {
        old: lut.vars[0],
        outer,
        inner,
        factor,
        tail: Tail::RoundUp,
    });
    schedule.loops[0].var = outer;
    schedule.loops.insert(0, Loop { id: LoopId::new(99), var: inner, ..schedule.loops[0].clone() });
    assert!(
        reloaded(&pipeline).schedule_text().contains(".split(x, x_, x, 4, TailStrategy::RoundUp);")
    );
}

#[test]
fn save_replaces_a_file_and_names_a_bad_path() {
    let (folder, pipeline) = (tempfile::tempdir().unwrap(), load("blur.v21"));
    let path = folder.path().join("blur.hlpipe");
    std::fs::write(&path, "old").unwrap();
    pipeline.save(&path).unwrap();
    assert_eq!(describe(&Pipeline::load(&path).unwrap(), &[]), describe(&pipeline, &[]));
    let error = pipeline.save(folder.path().join("absent/blur.hlpipe")).unwrap_err();
    assert!(error.to_string().contains("absent/blur.hlpipe"));
}

#[test]
fn the_schedule_reads_as_its_author_wrote_it() {
    let expected = r#"Var x("x"), y("y"), t("t"), xo("xo");
out.specialize((k < input(0)))
    .fuse(x, y, t);
out.specialize_fail("a \042quote\042\012");
out.update(0)
    .rename(x, xo)
    .reorder(y, xo)
    .prefetch(a, y, xo, 2);
single
    .compute_root()
    .gpu_single_thread();
host
    .compute_root();
b
    .compute_root()
    .compute_with(a, y, {{y, LoopAlignStrategy::AlignEnd}});
a
    .compute_root()
    .reorder_storage(y, x)
    .align_storage(y, 8)
    .bound(x, 0, (k + input.dim(0).extent()));
"#;
    assert_eq!(load("directives").schedule_text(), expected);
}

#[test]
fn names_in_the_schedule_cannot_become_code() {
    let mut pipeline = load("blur.v21");
    func(&mut pipeline, "blur").name = "f(); exit(1".into();
    func(&mut pipeline, "rows").name = "int".into();
    assert!(pipeline.schedule_text().contains("int_\n    .compute_at(f____exit_1, yi)"));
}
