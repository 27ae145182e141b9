use super::{bytes_of, func, id, load, rename};
use crate::Error;
use crate::frontend::expr::operands_of;
use crate::frontend::schema::{ExprTag, operator};
use crate::frontend::{flat, limits};
use crate::ir::*;
use flatbuffers::{FlatBufferBuilder, field_index_to_field_offset};

/// The writer checks nothing, so it makes a bad file from a bad pipeline.
#[track_caller]
fn assert_refused(name: &str, damage: impl FnOnce(&mut Pipeline), reason: &str) {
    let mut pipeline = load(name);
    damage(&mut pipeline);
    let error =
        Pipeline::from_bytes(&pipeline.to_bytes().unwrap()).map(drop).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

/// As `assert_refused`, with a new value for a stage of `side`, made from its `x` and `y`.
#[track_caller]
fn assert_value_refused(
    stage: usize,
    value: impl FnOnce(&mut Pipeline, [Expr; 2]) -> Expr,
    reason: &str,
) {
    let damage = |p: &mut Pipeline| {
        let vars = func(p, "side").stages[0].coordinates[..].try_into().unwrap();
        func(p, "side").stages[stage].values[0] = value(p, vars);
    };
    assert_refused("nest", damage, reason);
}

fn read(pipeline: &mut Pipeline, name: &str, value: usize, coordinates: &[Expr]) -> Expr {
    let source = Source::Func(id(pipeline, name));
    pipeline.exprs.make(Op::Read(source, value), Type::I32, coordinates)
}

#[test]
fn operations_must_be_well_typed() {
    for (op, reason) in [
        (Op::Math(Math::Pow), r#"Func side: "pow_f32" cannot give i32 from (f32, i32)"#),
        (Op::Intrinsic(Intrinsic::Lerp), r#"Func side: "lerp" cannot give i32 from (f32, i32)"#),
        (Op::Div, "Func side: Div cannot give i32 from (f32, i32)"),
    ] {
        let value = |p: &mut Pipeline, [x, y]: [Expr; 2]| {
            let float = p.exprs.cast(Type::F32, x);
            p.exprs.make(op, Type::I32, &[float, y])
        };
        assert_value_refused(0, value, reason);
    }
    assert_value_refused(1, |p, [x, _]| p.exprs.cast(Type::U8, x), "stage 1 have other types");
    assert_value_refused(
        0,
        |p, [x, _]| p.exprs.cast(Type::I32.with_bits(24), x),
        "no type Int(24)",
    );
    assert_value_refused(0, |p, _| p.exprs.int(Type::I32.with_lanes(4), 0), "has 4 lanes");
}

#[test]
fn reads_must_fit_what_they_read() {
    assert_value_refused(
        0,
        |p, [x, _]| read(p, "twin", 0, &[x]),
        "has 2 dimensions, but is given 1",
    );
    assert_value_refused(0, |p, at| read(p, "twin", 1, &at), "past the end of the tuple of twin");
    let narrow = |p: &mut Pipeline, [x, y]: [Expr; 2]| {
        let x = p.exprs.cast(Type::U8, x);
        read(p, "twin", 0, &[x, y])
    };
    assert_value_refused(0, narrow, "a coordinate has type u8");
}

#[test]
fn only_an_update_may_read_its_func_and_only_in_step() {
    assert_value_refused(
        0,
        |p, at| read(p, "side", 0, &at),
        "Func side: only its updates may read it",
    );
    assert_value_refused(0, |p, at| read(p, "out", 0, &at), "depends on itself");
    assert_value_refused(
        1,
        |p, [x, _]| read(p, "side", 0, &[x, x]),
        "dimension 1 of an update is pure",
    );
}

#[test]
fn variables_must_be_in_scope() {
    let scatter =
        |p: &mut Pipeline| func(p, "side").stages[1].coordinates[0] = p.exprs.int(Type::I32, 0);
    assert_refused("nest", scatter, "Func side: it uses x where no such variable is defined");
    let bound = |p: &mut Pipeline| {
        let side = func(p, "side");
        side.schedule.storage[0].bound = Some(side.stages[0].coordinates[1]);
    };
    assert_refused("nest", bound, "Func side: it uses y where no such variable is defined");
}

#[test]
fn loops_and_storage_must_cover_each_variable_once() {
    assert_refused(
        "nest",
        |p| _ = func(p, "side").stages[0].schedule.loops.remove(0),
        "no loop over x",
    );
    let repeat = |p: &mut Pipeline| {
        let splits = &mut func(p, "blur").stages[0].schedule.splits;
        splits.push(splits[0].clone());
    };
    assert_refused("blur.v21", repeat, "uses y where the stage has no such variable");
    assert_refused("nest", |p| func(p, "side").schedule.storage[0].dim = 1, "each dimension once");
}

#[test]
fn compute_with_cannot_join_a_producer_to_its_consumer() {
    let join = |p: &mut Pipeline| {
        let with =
            ComputeWith { func: id(p, "first"), stage: 0, alignments: vec![Alignment::None] };
        func(p, "middle").stages[0].schedule.compute_with = Some(with);
    };
    assert_refused("nest", join, "compute_with joins it to a Func that needs it");
}

#[test]
fn embedded_data_must_match_its_shape() {
    let halve = |p: &mut Pipeline| p.embedded[0].data = p.embedded[0].data[..8].into();
    assert_refused("lut.v21", halve, "buffer table: its data does not match its shape");
}

#[test]
fn what_has_no_business_in_a_file_is_named() {
    for (old, new, reason) in [
        ("likely_if_innermost", "alloca", "Func hinted: alloca is not an intrinsic that"),
        ("likely_if_innermost", "random", "only a definition may use random numbers"),
        ("18.0.1", "99.0.0", r#"not implemented: serialization version "99.0.0""#),
    ] {
        let mut bytes = bytes_of("operations");
        rename(&mut bytes, old, new);
        let error = Pipeline::from_bytes(&bytes).map(drop).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn an_expression_past_the_depth_limit_is_refused() {
    let tower = |p: &mut Pipeline, [x, y]: [Expr; 2]| {
        (0..limits::DEPTH.most).fold(x, |e, _| p.exprs.add(e, y))
    };
    assert_value_refused(0, tower, "limit exceeded: Func side: more than 100000 levels");
}

#[test]
fn tables_that_share_children_reach_a_limit() {
    let mut builder = FlatBufferBuilder::new();
    let start = builder.start_table();
    let mut node = builder.end_table(start);
    for _ in 0..64 {
        let start = builder.start_table();
        for slot in [operator::FIRST.slot, operator::SECOND.slot] {
            builder.push_slot_always(
                field_index_to_field_offset(slot),
                flat::Coded::code(Some(ExprTag::Add)),
            );
            builder.push_slot_always(field_index_to_field_offset(slot + 1), node);
        }
        node = builder.end_table(start);
    }
    builder.finish_minimal(node);
    let walked = flat::with_root(builder.finished_data(), |root| {
        let mut pending = vec![(ExprTag::Add, root)];
        while let Some((tag, node)) = pending.pop() {
            pending.extend(operands_of(tag, node)?.into_iter().flatten());
        }
        Ok(())
    });
    assert!(matches!(walked, Err(Error::Limit(_))));
}

#[test]
fn damaged_files_are_refused_or_well_formed() {
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["blur.v21", "rfactor.v19", "directives", "operations"] {
        let original = bytes_of(name);
        assert!(Pipeline::from_bytes(&original[..original.len() / 2]).is_err());
        for _ in 0..150 {
            let mut bytes = original.clone();
            bytes[random.usize(..original.len())] ^= 1 << random.u8(..8);
            if let Ok(pipeline) = Pipeline::from_bytes(&bytes)
                && crate::lower::legality::check(&pipeline).is_ok()
            {
                Pipeline::from_bytes(&pipeline.to_bytes().unwrap()).unwrap();
            }
        }
    }
    assert!(matches!(Pipeline::from_bytes(&[]), Err(Error::Format(_))));
}
