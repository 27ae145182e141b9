//! Draws who reads what: a row for each input and Func, and an arc from it to each of its consumers.
//!
//! Producers come first, so every arc runs downwards, and none crosses a label.

use crate::info::{compute_level, type_names};
use hlpipe::ir::{ExternArgument, Func, Op, Source};
use hlpipe::{Pipeline, Profile};
use indexmap::IndexSet;
use maud::{Markup, html};
use std::collections::BTreeSet;

/// In pixels.
const ROW: usize = 28;
const WIDEST_ARC: usize = 200;

pub fn draw(pipeline: &Pipeline, profile: Option<&Profile>) -> Markup {
    let (mut rows, mut arcs) = (IndexSet::new(), Vec::new());
    for id in pipeline.func_ids() {
        let producers = producers(pipeline, &pipeline[id]);
        rows.extend(producers.iter().filter(|source| !matches!(source, Source::Func(_))));
        let consumer = rows.insert_full(Source::Func(id)).0;
        let producers = producers.iter().filter_map(|source| rows.get_index_of(source));
        arcs.extend(producers.filter(|&row| row != consumer).map(|row| (row, consumer)));
    }
    // Longer arcs are wider, without end but within the margin.
    let bulge = |&(from, to): &(usize, usize)| WIDEST_ARC * (to - from) / (to - from + 12);
    let x = arcs.iter().map(bulge).max().unwrap_or(0) + 4;
    let y = |row: usize| row * ROW + ROW / 2;
    let path = |arc: &(usize, usize)| {
        let (width, height) = (bulge(arc), (arc.1 - arc.0) * ROW / 2);
        format!("M{x} {}A{width} {height} 0 0 0 {x} {}", y(arc.0), y(arc.1))
    };
    html! {
        p { "Each arc leads down from a producer to a Func that reads it. Hollow Funcs are inlined." }
        div.graph style={ "--row:" (ROW) "px" } {
            svg width=(x + 10) height=(rows.len() * ROW) {
                @for arc @ &(from, to) in &arcs {
                    path d=(path(arc)) {
                        title { (pipeline.name_of(rows[from])) " → " (pipeline.name_of(rows[to])) }
                    }
                }
                @for (row, &source) in rows.iter().enumerate() {
                    circle class=(kind(pipeline, source)) cx=(x) cy=(y(row)) r="5" {}
                }
            }
            table { @for &source in &rows { (label(pipeline, source, profile)) } }
        }
    }
}

fn label(pipeline: &Pipeline, source: Source, profile: Option<&Profile>) -> Markup {
    let name = pipeline.name_of(source);
    let share = profile.filter(|_| matches!(source, Source::Func(_))).and_then(|profile| {
        let func = profile.funcs.iter().find(|func| func.name == name)?;
        Some(func.seconds / profile.seconds)
    });
    html! {
        tr {
            th { (name) }
            td { (type_names(pipeline.types_of(source)).join(", ")) }
            td {
                @match source {
                    Source::Func(func) => { (compute_level(pipeline, &pipeline[func])) }
                    Source::Input(_) => { "input" }
                    Source::Embedded(_) => { "embedded" }
                }
            }
            td { @if let Some(share) = share { meter value=(share) {} (format!(" {:.1}%", share * 100.0)) } }
        }
    }
}

fn kind(pipeline: &Pipeline, source: Source) -> &'static str {
    match source {
        Source::Func(func) if pipeline[func].is_output() => "argument",
        Source::Func(func) if compute_level(pipeline, &pipeline[func]) == "inline" => "inline",
        Source::Func(_) => "stored",
        _ => "argument",
    }
}

fn producers(pipeline: &Pipeline, func: &Func) -> BTreeSet<Source> {
    let (mut found, mut roots) = (BTreeSet::new(), Vec::new());
    for definition in func.stages.iter().flat_map(|stage| stage.variants()) {
        roots.extend(definition.coordinates.iter().chain(&definition.values).copied());
        roots.push(definition.predicate);
    }
    for argument in func.external.iter().flat_map(|stage| &stage.arguments) {
        match *argument {
            ExternArgument::Value(value) => roots.push(value),
            ExternArgument::Buffer(source) => _ = found.insert(source),
        }
    }
    pipeline.exprs.walk(roots, |_, node| {
        if let Op::Read(source, _) | Op::Descriptor(source, _) = node.op {
            found.insert(source);
        }
        true
    });
    found
}
