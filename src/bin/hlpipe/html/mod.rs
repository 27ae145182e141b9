//! `--emit html`: one page about a pipeline, with no script and no other file.
//!
//! `html!` escapes every value, so the names in a pipeline stay text.

mod graph;

use crate::measurements::{profile_rows, profile_summary};
use crate::outline::outline;
use anyhow::{Context, Result, ensure};
use hlpipe::{Options, Pipeline, Profile, Scheduling};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::path::Path;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// The profile is a file that `--profile` wrote.
pub fn page(
    pipeline: &Pipeline,
    name: &str,
    options: &Options,
    profile: Option<&Path>,
) -> Result<String> {
    let pipeline = &*options.scheduled(pipeline)?;
    let options = &Options { scheduling: Scheduling::File, ..options.clone() };
    let read = |path: &Path| read_profile(path, pipeline).context(path.display().to_string());
    let profile = profile.map(read).transpose()?;

    let mut sections = vec![("Stages", graph::draw(pipeline, profile.as_ref()))];
    sections.extend(profile.iter().map(|profile| ("Profile", profile_table(profile))));
    sections.push(("Schedule", listing(&outline(pipeline))));
    sections.push(("Loops", listing(&hlpipe::loop_nest(pipeline, options)?)));
    #[cfg(feature = "llvm")]
    sections.push(("Assembly", listing(&hlpipe::jit::assembly(pipeline, options)?)));

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (name) }
                    nav { @for (title, _) in &sections { a href={ "#" (title) } { (title) } } }
                    small { (options.target) }
                }
                @for (title, contents) in &sections {
                    section id=(title) { h2 { (title) } (contents) }
                }
            }
        }
    };
    Ok(page.into_string())
}

fn read_profile(path: &Path, pipeline: &Pipeline) -> Result<Profile> {
    let file = std::io::BufReader::new(std::fs::File::open(path)?);
    let profile: Profile = serde_json::from_reader(file).context("it is not a profile")?;
    for name in profile.funcs.iter().map(|func| &func.name) {
        let is_known = pipeline.funcs.iter().any(|func| func.name == *name);
        ensure!(
            is_known,
            "it is the profile of another pipeline or schedule, with a Func `{name}`"
        );
    }
    Ok(profile)
}

fn profile_table(profile: &Profile) -> Markup {
    let rows = profile_rows(profile);
    html! {
        table {
            caption { (profile_summary(profile)) }
            tr { @for heading in &rows[0] { th { (heading) } } }
            @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

/// Code whose lines fold the more deeply indented ones after them.
fn listing(text: &str) -> Markup {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut page, mut open) = (String::new(), Vec::new());
    let mut lines = text.lines().filter(|line| !line.is_empty()).peekable();
    while let Some(line) = lines.next() {
        let next = lines.peek().map_or(0, |next| indent(next));
        if next > indent(line) {
            page += "<details open>";
            page += &html! { summary { (line) } }.0;
            open.push(indent(line));
        } else {
            page += &html! { (line) "\n" }.0;
        }
        while open.pop_if(|depth| *depth >= next).is_some() {
            page += "</details>";
        }
    }
    html! { div.code { (PreEscaped(page)) } }
}
