//! Trace events. `scripts/make_trace_data.py` defines the pipelines, and saves what Halide traced.

use crate::support::Builder;
use crate::{Log, failure, hosted};
use hlpipe::host::TraceKind::*;
use hlpipe::ir::{Tail, Tracing};
use hlpipe::{Host, Pipeline, Result, args};
use std::collections::BTreeMap;
use std::fs::{self, File};

#[test]
fn trace_files_are_those_of_halide_byte_for_byte() -> Result<()> {
    let (folder, mut compared) = (tempfile::tempdir().unwrap(), 0);
    for entry in fs::read_dir("tests/data/traces").unwrap() {
        let halides = entry.unwrap().path();
        if halides.extension().unwrap() == "trace" {
            let ours = folder.path().join("ours.trace");
            let host = Host::new().trace_to(File::create(&ours).unwrap());
            hosted(&Pipeline::load(halides.with_extension("hlpipe"))?, host)
                .realize(args! {}, &[4, 3])?;
            let [ours, expected] = [&ours, &halides].map(|path| fs::read(path).unwrap());
            for (packet, expected) in packets(&ours).zip(packets(&expected)) {
                assert_eq!(packet, expected, "in {}", halides.display());
            }
            assert_eq!(ours.len(), expected.len(), "in {}", halides.display());
            compared += 1;
        }
    }
    assert_eq!(compared, 9);
    Ok(())
}

fn packets(mut trace: &[u8]) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let size = u32::from_le_bytes(*trace.first_chunk()?);
        Some(trace.split_off(..size as usize)?.escape_ascii().to_string())
    })
}

/// Three traced stages: one slides inside the parallel strips of another, and one is at the root.
fn strips() -> Pipeline {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let table = b.func("table", &[x], &[x * 3]);
    let rows = b.func("rows", &[x, y], &[table.at(&[x]) + y]);
    let out = b.func("out", &[x, y], &[rows.at(&[x, y - 1]) + rows.at(&[x, y + 1])]);
    out.split("y", "strip", "y", 4, Tail::GuardWithIf).parallel("strip");
    out.split("x", "xo", "xi", 4, Tail::GuardWithIf).vectorize("xi");
    rows.compute_at(&out, "y").store_at(&out, "strip");
    table.compute_root();
    for func in [&table, &rows, &out] {
        func.func().tracing =
            Tracing { loads: true, stores: true, realizations: true, tags: vec![] };
    }
    b.finish(&[&out])
}

#[test]
fn on_several_threads_each_event_has_an_open_parent_of_the_right_kind() -> Result<()> {
    let log = Log::new();
    let events = log.clone();
    let host = Host::new().threads(3).on_trace(move |event| {
        events.push((
            event.id,
            event.parent,
            event.kind,
            event.func.to_owned(),
            event.values.len(),
        ));
    });
    hosted(&strips(), host).realize(args! {}, &[6, 10])?;
    let (mut open, mut stored) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for (id, parent, kind, func, lanes) in log.take() {
        let expected = match kind {
            BeginPipeline => None,
            Tag | BeginRealization | EndPipeline => Some((BeginPipeline, "out".into())),
            Produce | Consume | EndRealization => Some((BeginRealization, func.clone())),
            Store | EndProduce => Some((Produce, func.clone())),
            Load | EndConsume => Some((Consume, func.clone())),
        };
        assert_eq!(open.get(&parent), expected.as_ref(), "the parent of {kind:?} {func}");
        match kind {
            BeginPipeline | BeginRealization | Produce | Consume => {
                _ = open.insert(id, (kind, func))
            }
            EndPipeline | EndRealization | EndProduce | EndConsume => _ = open.remove(&parent),
            Store => *stored.entry(func).or_default() += lanes,
            Load | Tag => {}
        }
    }
    assert!(open.is_empty(), "{open:?}");
    // Each of the three strips computes two rows more than it has.
    assert_eq!([stored["table"], stored["rows"], stored["out"]], [6, 6 * (10 + 3 * 2), 6 * 10]);
    Ok(())
}

#[test]
fn a_trace_that_cannot_be_written_fails_the_run() {
    let read_only = File::open("Cargo.toml").unwrap();
    let traced = hosted(&strips(), Host::new().trace_to(read_only));
    let (code, message) = failure(traced.realize(args! {}, &[6, 10]));
    assert!(code == -30 && message.starts_with("cannot write the trace"), "{message}");
}
