//! `hlpipe info`.

use crate::args::{InfoArgs, Named};
use crate::job::Job;
use crate::outline::outline;
use crate::runnable::Runnable;
use crate::{list, print, run, sizes};
use anyhow::Result;
use hlpipe::ir::{Func, Level};
use hlpipe::{Options, Pipeline, Role, Shape, Type};
use indexmap::IndexMap;
use serde_json::{Value, json};

/// A longer cell pushes the rest of its own row aside.
const WIDEST_COLUMN: usize = 60;

/// What is shown, in either form.
struct Info {
    pipeline: Pipeline,
    /// By name. Empty unless sizes were given.
    regions: IndexMap<String, Shape>,
    loop_nest: String,
}

pub fn info(args: &InfoArgs) -> Result<()> {
    let pipeline = Runnable::load_pipeline(&args.source.pipeline)?;
    let options = args.source.options();
    let regions = regions(&pipeline, args, options.clone())?;
    let pipeline = options.scheduled(&pipeline)?.into_owned();
    let loop_nest = outline(&pipeline);
    let info = Info { pipeline, regions, loop_nest };
    print(&if args.json { format!("{:#}\n", info.json()) } else { info.text() })
}

fn regions(
    pipeline: &Pipeline,
    args: &InfoArgs,
    options: Options,
) -> Result<IndexMap<String, Shape>> {
    let mut bindings = args.bindings.clone();
    if bindings.is_empty() {
        return Ok(IndexMap::new());
    }
    for input in pipeline.parameters().into_iter().filter(|p| p.role == Role::Input) {
        if bindings.values.iter().all(|entry| entry.name != input.name) {
            bindings.values.push(Named { name: input.name, value: "zeros".into() });
        }
    }
    let runnable = Runnable::Pipeline(Box::new(pipeline.clone()));
    let mut job = Job::new(&runnable, &bindings)?;
    let compiled = runnable.prepare(None, Options { cache: run::cache(), ..options })?;
    sizes::settle(&mut job, Some(pipeline), &compiled)?;
    sizes::query(&job, &job.outputs, &compiled)
}

impl Info {
    fn text(&self) -> String {
        let arguments = self.pipeline.parameters().into_iter().map(|parameter| {
            let rank = format!(", {}-dimensional", parameter.rank);
            let rank = if parameter.role == Role::Scalar { "" } else { &rank };
            let region = self.regions.get(&parameter.name).map(|region| {
                format!("min {} extent {}", list(&region.mins()), list(&region.extents()))
            });
            let default = parameter.default.map(|value| format!("default {value}"));
            let (role, ty) = (role_name(parameter.role).into(), format!("{}{rank}", parameter.ty));
            [parameter.name, role, ty, region.or(default).unwrap_or_default()]
        });
        let funcs = self.pipeline.funcs.iter().map(|func| {
            let stages = match func.stages.len() - 1 {
                _ if func.external.is_some() => "extern".into(),
                0 => String::new(),
                1 => "1 update".into(),
                updates => format!("{updates} updates"),
            };
            let head = format!("{}({})", func.name, self.variables(func).join(", "));
            [head, type_names(&func.types).join(", "), compute_level(&self.pipeline, func), stages]
        });
        let (arguments, funcs) = (table(arguments.collect()), table(funcs.collect()));
        let loop_nest: String = self.loop_nest.lines().map(|line| format!("  {line}\n")).collect();
        format!("Arguments\n{arguments}\nFuncs\n{funcs}\nLoop nest\n{loop_nest}")
    }

    fn json(&self) -> Value {
        let arguments = self.pipeline.parameters().into_iter().map(|parameter| {
            let region = self.regions.get(&parameter.name);
            json!({
                "name": parameter.name,
                "kind": role_name(parameter.role),
                "type": parameter.ty.to_string(),
                "dimensions": parameter.rank,
                "default": parameter.default.map(|value| value.to_string()),
                "region": region.map(|region| json!({"min": region.mins(), "extent": region.extents()})),
            })
        });
        let funcs = self.pipeline.funcs.iter().map(|func| {
            json!({
                "name": func.name,
                "variables": self.variables(func),
                "types": type_names(&func.types),
                "compute": compute_level(&self.pipeline, func),
                "updates": func.stages.len() - 1,
                "extern": func.external.as_ref().map(|stage| &*stage.name),
            })
        });
        let (arguments, funcs) = (Value::from_iter(arguments), Value::from_iter(funcs));
        json!({"arguments": arguments, "funcs": funcs, "loop_nest": self.loop_nest})
    }

    fn variables(&self, func: &Func) -> Vec<&str> {
        func.vars.iter().map(|&var| self.pipeline.exprs.name(var)).collect()
    }
}

pub fn compute_level(pipeline: &Pipeline, func: &Func) -> String {
    match &func.schedule.compute {
        Level::Inline if !func.is_output() => "inline".into(),
        Level::Inline | Level::Root => "root".into(),
        Level::At { func, var, .. } => format!("at {}.{var}", pipeline[*func].name),
    }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Scalar => "scalar",
        Role::Input => "input",
        Role::Output => "output",
    }
}

pub fn type_names(types: &[Type]) -> Vec<String> {
    types.iter().map(ToString::to_string).collect()
}

/// Indented lines with aligned columns.
pub fn table<const N: usize>(rows: Vec<[String; N]>) -> String {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].len()).max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
