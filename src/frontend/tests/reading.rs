use super::{bytes_of, id, load, rename, show, value_of};
use crate::frontend::dialect::Dialect;
use crate::ir::*;

fn names<'a, T>(items: &'a [T], name: impl Fn(&'a T) -> &'a str) -> Vec<&'a str> {
    items.iter().map(name).collect()
}

#[test]
fn both_versions_give_the_same_pipeline() {
    for name in ["blur", "extparams", "lut"] {
        let [old, new] = ["v19", "v21"].map(|version| load(&format!("{name}.{version}")));
        assert_eq!((old.funcs, old.arguments), (new.funcs, new.arguments));
    }
}

#[test]
fn levels_name_the_loops_of_their_consumer() {
    let pipeline = load("blur.v21");
    assert_eq!(names(&pipeline.funcs, |func| &func.name), ["input_im", "rows", "blur"]);
    let blur = id(&pipeline, "blur");
    let loops = &pipeline[blur].stages[0].schedule.loops;
    let vars = names(loops, |each| pipeline.exprs.name(each.var));
    assert_eq!(vars, ["xi", "xo", "yi", "yo", "__outermost"]);
    let at = |i: usize| Level::At { func: blur, var: vars[i].into(), loops: vec![loops[i].id] };
    let FuncSchedule { compute, store, hoist, .. } = &pipeline[id(&pipeline, "rows")].schedule;
    assert_eq!([compute, store, hoist], [&at(2), &at(3), &at(3)]);
    assert_eq!(pipeline[blur].schedule.hoist, Level::Root);
}

#[test]
fn a_specialization_on_a_computed_value_is_never_taken() {
    let pipeline = load("late");
    let specializations = pipeline[id(&pipeline, "out")].stages[0].specializations.iter();
    let conditions: Vec<_> = specializations.map(|each| show(&pipeline, each.condition)).collect();
    assert_eq!(conditions, ["false", "(mode == 1)"]);
}

#[test]
fn a_level_lists_its_loop_in_each_stage() {
    for version in ["v19", "v21"] {
        let pipeline = load(&format!("rfactor.{version}"));
        let intermediate = &pipeline[id(&pipeline, "sumsq_intm")];
        assert!(
            matches!(&intermediate.schedule.compute, Level::At { loops, .. } if loops.len() == 2)
        );
        let update = &intermediate.stages[1].schedule;
        assert_eq!(
            names(&update.loops, |each| pipeline.exprs.name(each.var))[..3],
            ["u", "ro", "y"]
        );
        assert_eq!(update.splits, []);
    }
}

#[test]
fn arguments_are_sorted_inputs_then_constrained_outputs() {
    let pipeline = load("extparams.v21");
    assert_eq!(names(&pipeline.arguments, |a| &a.name), ["input", "k", "pair.0", "pair.1"]);
    let constraints = |argument: usize| {
        let dimension = pipeline.arguments[argument].buffer().unwrap().constraints[0];
        dimension.parts().map(|part| pipeline.exprs.as_int(part?))
    };
    assert_eq!(constraints(0), [None, None, None]);
    assert_eq!(constraints(2), [Some(0), None, Some(1)]);
    assert_eq!(constraints(3), [None, None, Some(1)]);
    assert_eq!(show(&pipeline, pipeline.requirements[0].condition), "not((k == 7))");
}

#[test]
fn embedded_data_is_addressed_densely() {
    let pipeline = load("operations");
    let Embedded { shape, data, .. } = &pipeline.embedded[0];
    let at = |x, y| data[(x * shape[0].stride + y * shape[1].stride) as usize];
    assert_eq!(data.len(), 12);
    assert_eq!([at(0, 0), at(2, 0), at(1, 3)], [18, 20, 1]);
    assert_eq!(value_of(&pipeline, "looked_up"), "table(x, 3)");
}

#[test]
fn operations_take_their_plain_forms() {
    let pipeline = load("operations");
    for (name, expected) in [
        ("differs", "not((a == b))"),
        ("greater", "(b < a)"),
        ("printed", r#"then(print(x, " is x\n"), x)"#),
        (
            "required",
            r#"require(likely((a < b)), x, "Requirement Failed: (", (a < b), ") ", x, "\n")"#,
        ),
    ] {
        assert_eq!(value_of(&pipeline, name), expected);
    }
}

#[test]
fn strict_float_makes_all_within_it_strict() {
    let mut bytes = bytes_of("operations");
    rename(&mut bytes, "likely_if_innermost", "strict_float");
    let pipeline = Pipeline::from_bytes(&bytes).unwrap();
    assert_eq!(value_of(&pipeline, "hinted"), "strict(add)(strict(mul)(a, b), strict(quot)(a, b))");
}

#[test]
fn feature_numbers_depend_on_the_version() {
    let wanted = ["sse41", "avx", "avx2", "fma", "f16c", "cuda", "avx512", "strict_float"];
    let numbers =
        |major| wanted.map(|name| Dialect(major).features().position(|f| f == name).unwrap());
    assert_eq!(numbers(19), [4, 5, 6, 7, 9, 14, 38, 52]);
    assert_eq!(numbers(21), [5, 6, 7, 9, 11, 16, 40, 55]);
    assert_eq!(numbers(22), [5, 6, 7, 9, 11, 16, 44, 59]);

    for (version, feature) in [("21.0.0", "avx2"), ("19.0.0", "fma")] {
        let mut bytes = bytes_of("operations");
        rename(&mut bytes, "21.0.0", version);
        let pipeline = Pipeline::from_bytes(&bytes).unwrap();
        let value = pipeline[id(&pipeline, "featured")].stages[0].values[0];
        assert_eq!(pipeline.exprs[value].op, Op::Target(TargetQuery::Has(feature.into())));
    }
}

#[test]
fn other_versions_with_the_same_tables_load() {
    for (halide, serialization) in [("17.0.1", "0.1.0"), ("18.0.0", "18.0.0"), ("22.0.0", "21.0.0")]
    {
        let mut bytes = bytes_of("blur.v19");
        rename(&mut bytes, "18.0.1", serialization);
        rename(&mut bytes, "19.0.0", halide);
        assert_eq!(Pipeline::from_bytes(&bytes).unwrap().funcs, load("blur.v19").funcs);
    }
}

#[test]
fn wrappers_are_applied() {
    let pipeline = load("wrappers");
    let path_from = |name| {
        let callee = |&func: &FuncId| {
            let mut found = None;
            pipeline.exprs.walk(pipeline[func].stages[0].expressions(), |_, node| {
                if let Op::Read(Source::Func(callee), _) = node.op {
                    found = Some(callee);
                }
                true
            });
            found
        };
        let path: Vec<FuncId> = std::iter::successors(Some(id(&pipeline, name)), callee).collect();
        assert!(path.is_sorted_by(|consumer, producer| producer < consumer));
        path[1..]
            .iter()
            .map(|&func| pipeline[func].name.split('$').next().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(path_from("left"), ["source_in_left", "source"]);
    assert_eq!(path_from("right"), ["source_clone_in_right"]);
    assert_eq!(path_from("other"), ["source_global_wrapper", "source_global_wrapper", "source"]);
    assert!(["left", "other", "right"].map(|name| id(&pipeline, name)).is_sorted());
}

#[test]
fn an_extern_stage_gets_the_buffer_behind_an_inlined_wrapper() {
    let pipeline = load("directives");
    let host = &pipeline[id(&pipeline, "host")];
    let input = ExternArgument::Buffer(Source::Input(ArgumentId::new(0)));
    assert_eq!(host.external.as_ref().unwrap().arguments, [input]);
    assert_eq!(host.stages[0].values, []);
}

#[test]
fn a_reduction_variable_hides_a_pure_one_of_its_name() {
    let path = "tests/data/cases/update_without_pure_step_on_rvar/pipeline.hlpipe";
    let pipeline = Pipeline::load(path).unwrap();
    let func = pipeline.funcs.iter().find(|func| func.stages.len() > 1).unwrap();
    let (update, pure) = (&func.stages[1], func.vars[0]);
    let reduction = update.reductions[0].var;
    assert_eq!(pipeline.exprs.name(pure), pipeline.exprs.name(reduction));
    assert_eq!(pipeline.exprs.as_var(update.coordinates[0]), Some(reduction));
    assert!(update.expressions().all(|e| !pipeline.exprs.mentions(e, pure)));
}
