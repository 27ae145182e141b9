//! Pipelines that use their host. `scripts/make_library_data.py` defines them.

use crate::{compile_with, failure, load};
use hlpipe::host::ExternParameter::{Input, Output, Scalar};
use hlpipe::host::TraceKind;
use hlpipe::{Buffer, Compiled, Error, Host, Options, Result, Type, args};
use std::sync::mpsc::channel;

fn hosted(name: &str, host: Host) -> Compiled {
    compile_with(&format!("library/{name}"), Options { host, ..Options::default() })
}

#[test]
fn a_failure_in_a_parallel_loop_leaves_the_pipeline_usable() -> Result<()> {
    // Were a failed run to keep its rows, these would soon pass the limit.
    let rows = hosted("checked_rows", Host::new().threads(3).memory_limit(32 << 10));
    let mut input = Buffer::from_fn(&[1001, 50], |at| at[1])?;
    input[[500, 37]] = -1;
    for _ in 0..20 {
        let mut output = Buffer::<i32>::new(&[1000, 50])?;
        let (code, message) = failure(rows.run(args! { "input" => &input, "out" => &mut output }));
        assert!(code == -27 && message.contains("37"), "{message}");
    }
    let output = rows.realize(args! { "input" => &input }, &[1, 50])?.single::<i32>()?;
    assert!(output.to_vec().into_iter().eq((0..50).map(|y| 4 * y)));
    Ok(())
}

#[test]
fn memory_beyond_the_limit_is_an_error() -> Result<()> {
    let rows = hosted("checked_rows", Host::new().memory_limit(1000));
    let (input, mut output) = (Buffer::<i32>::new(&[1001, 1])?, Buffer::<i32>::new(&[1000, 1])?);
    assert_eq!(failure(rows.run(args! { "input" => &input, "out" => &mut output })).0, -11);
    let refusal = rows.realize(args! { "input" => &input }, &[1000, 1]).unwrap_err();
    assert!(refusal.to_string().ends_with("needs 4000 bytes, beyond the memory limit"));
    Ok(())
}

#[test]
fn an_extern_stage_is_a_closure() -> Result<()> {
    assert!(matches!(
        crate::backend::compile(&load("library/extern_stage")),
        Err(Error::Extern(_))
    ));
    let host = Host::new().stage("differences", &[Input, Scalar(Type::I32), Output], |stage| {
        let (step, x) = (stage.scalar::<i32>(1)?, stage.shape(2)?.dims()[0]);
        if step == 0 {
            return Err(Error::Run { code: 5, message: "no step".into() });
        } else if stage.is_query() {
            return stage.require(0, &[x.min], &[x.extent + step]);
        }
        let input = stage.input::<i32>(0)?;
        stage.output::<i32>(2)?.fill_with(|at| input[[at[0] + step]] - input[[at[0]]]);
        Ok(())
    });
    let differences = hosted("extern_stage", host);
    let run = |step: i32| differences.realize(args! { "step" => step }, &[6])?.single::<i32>();
    assert_eq!(failure(run(0)).0, 5);
    assert_eq!(run(2)?.to_vec(), [1004, 1008, 1012, 1016, 1020, 1024]);
    Ok(())
}

#[test]
fn a_memoized_stage_is_computed_once_for_each_key() -> Result<()> {
    let (printer, printed) = channel();
    let memoized = hosted(
        "memoized",
        Host::new().on_print(move |text| printer.send(text.to_owned()).unwrap()),
    );
    for k in [1, 1, 2, 1] {
        let output = memoized.realize(args! { "k" => k }, &[2])?.single::<i32>()?;
        assert_eq!(output.to_vec(), [10 * k, 10 * k + 1]);
    }
    assert_eq!(printed.try_iter().collect::<String>(), "1\n2\n");
    Ok(())
}

#[test]
fn trace_events_nest() -> Result<()> {
    let (tracer, traced) = channel();
    let host = Host::new().on_trace(move |event| {
        if event.func == "f" && event.kind != TraceKind::Tag {
            tracer.send((event.to_string(), event.id, event.parent)).unwrap();
        }
    });
    hosted("traced", host).run(args! { "out" => &mut Buffer::<i32>::new(&[2])? })?;
    let events: Vec<_> = traced.try_iter().collect();
    let parent = |id| events.iter().position(|event| event.1 == id);
    let nest: Vec<_> = events.iter().map(|event| (&*event.0, parent(event.2))).collect();
    let expected = [
        ("Begin realization f.0(0, 2)", None),
        ("Produce f.0(0, 2)", Some(0)),
        ("Store f.0(0) = 0", Some(1)),
        ("Store f.0(1) = 3", Some(1)),
        ("End produce f.0(0, 2)", Some(1)),
        ("Consume f.0(0, 2)", Some(0)),
        ("End consume f.0(0, 2)", Some(5)),
        ("End realization f.0(0, 2)", Some(0)),
    ];
    assert_eq!(nest, expected);
    Ok(())
}
