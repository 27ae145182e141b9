//! Bytecode files: those of each version still run, and damaged ones do no harm.
//!
//! The files in `tests/data/bytecode` were written by the release that introduced their version.
//! They are never rewritten.

use crate::{BLUR, blur_input, failure, load, sum};
use hlpipe::bytecode::Module;
use hlpipe::host::ExternParameter::{Input, Output, Scalar as Value};
use hlpipe::{
    Args, Buffer, Compiled, Error, Host, Options, Result, Role, Scalar, Shape, Type, args,
};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const VERSION_1: [&str; 6] = ["blur", "checked_rows", "extern_stage", "lut", "memoized", "traced"];

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/bytecode/{name}.v1.hlbc", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn host() -> Host {
    Host::new().stage("differences", &[Input, Value(Type::I32), Output], |stage| {
        let (step, shape) = (stage.scalar::<i32>(1)?, stage.shape(2)?);
        let [x] = *shape.dims() else { return Err(Error::Argument("wrong rank".into())) };
        if stage.is_query() {
            return stage.require(0, &[x.min], &[x.extent.saturating_add(step)]);
        }
        let input = stage.input::<i32>(0)?;
        let square = |x: i32| input.get(&[x]).copied().unwrap_or(0);
        let difference = |x: i32| square(x.wrapping_add(step)).wrapping_sub(square(x));
        stage.output::<i32>(2)?.fill_with(|at| difference(at[0]));
        Ok(())
    })
}

#[test]
fn files_of_version_1_run() -> Result<()> {
    let (printer, printed) = channel();
    let host = host().on_print(move |text| printer.send(text.to_owned()).unwrap());
    let link = |name| Module::from_bytes(&stored(name))?.link(host.clone());
    let run = |name, args, extents: &[i32]| -> Result<Vec<i32>> {
        Ok(link(name)?.realize(args, extents)?.single::<i32>()?.to_vec())
    };

    let blurred = link("blur")?.realize(args! { "input" => &blur_input() }, &[11, 5])?;
    assert_eq!(sum(&blurred.single()?), 7333);
    let values = link("lut")?.realize(args! { "offset" => -1, "gain" => 0.5f32 }, &[4])?;
    assert_eq!(values.single::<f32>()?.to_vec(), [-5.0, -5.0, -4.5, -3.0]);
    assert_eq!(run("extern_stage", args! { "step" => 2 }, &[3])?, [1004, 1008, 1012]);

    let rows = |first| Buffer::from_fn(&[2, 2], |at| first + at[1]).unwrap();
    assert_eq!(run("checked_rows", args! { "input" => rows(1) }, &[1, 2])?, [4, 8]);
    assert_eq!(failure(run("checked_rows", args! { "input" => rows(-1) }, &[1, 2])).0, -27);

    let memoized = link("memoized")?;
    for _ in 0..2 {
        assert_eq!(memoized.realize(args! { "k" => 4 }, &[2])?.single::<i32>()?.to_vec(), [40, 41]);
    }
    assert_eq!(printed.try_iter().collect::<String>(), "4\n");
    assert_eq!(run("traced", args! {}, &[2])?, [1, 4]);
    assert!(printed.try_iter().any(|line| line == "Store f.0(1) = 3\n"));
    Ok(())
}

#[test]
fn a_module_survives_its_file() -> Result<()> {
    for name in [BLUR, "formats/extparams.v21", "cli/debugged", "cli/every_scalar"] {
        let module = Module::new(&load(name), &Options::default())?;
        assert_eq!(Module::from_bytes(&module.to_bytes())?, module);
        assert_eq!(module.parameters(), load(name).parameters());
    }
    Ok(())
}

#[test]
fn a_file_does_not_depend_on_the_machine() -> Result<()> {
    let pipeline = load("workloads/harris.cpu.tiny/pipeline");
    let compile = |target: &str| {
        Module::new(&pipeline, &Options { target: target.parse()?, ..Options::default() })
    };
    assert!(compile("x86-64-windows-avx512_zen4")?.to_bytes() == compile("arm-64-osx")?.to_bytes());
    assert!(matches!(compile("host-cuda"), Err(Error::Unsupported(_))));
    Ok(())
}

#[test]
fn what_is_not_a_whole_file_of_a_known_version_is_refused() {
    let refusal = |bytes: &[u8]| Module::from_bytes(bytes).unwrap_err().to_string();
    let file = stored("blur");
    assert!(refusal(b"").contains("no magic number"));
    assert!(refusal(&file[..file.len() - 1]).contains("damaged or cut short"));
    assert!(refusal(&[&file[..8], &[2, 0, 0, 0], &file[12..]].concat()).contains("version 2"));
}

/// The checksum would stop all of these, so it is made right again.
#[test]
fn five_thousand_damaged_files_each_give_a_result_or_an_error() {
    let mut files = VERSION_1.map(stored).to_vec();
    for name in ["bilateral_grid", "matmul_int8"] {
        let pipeline = load(&format!("workloads/{name}.cpu.tiny/pipeline"));
        files.push(Module::new(&pipeline, &Options::default()).unwrap().to_bytes());
    }
    let host = host().memory_limit(16 << 20).on_print(|_| {});
    let mut outcomes = BTreeMap::<&str, usize>::new();
    for seed in 0..5000 {
        let file = damage(&files[seed % files.len()], &mut fastrand::Rng::with_seed(seed as u64));
        let outcome = Module::from_bytes(&file).and_then(|module| {
            assert!(!module.to_string().is_empty());
            run_somehow(&module.link(host.clone())?)
        });
        let kind = match outcome {
            Ok(()) => "ran",
            Err(Error::Bytecode(_)) => "refused",
            Err(Error::Run { message, .. }) if message.contains("panicked") => panic!("{message}"),
            Err(Error::Run { message, .. }) if message.contains("at fault") => "stopped",
            Err(_) => "failed",
        };
        *outcomes.entry(kind).or_default() += 1;
    }
    println!("{outcomes:?}");
    assert!(outcomes.len() == 4 && outcomes.values().all(|&count| count > 20), "{outcomes:?}");
}

fn damage(file: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut file = file[..file.len() - 4].to_vec();
    for _ in 0..[1, 1, 1, 2, 5][random.usize(..5)] {
        let (at, other) = (random.usize(12..file.len()), random.usize(12..file.len()));
        match random.u8(..8) {
            0 => _ = file.remove(at),
            1 => file.insert(at, random.u8(..)),
            2 => file[at] = random.u8(..),
            3 => file[at] = file[other],
            4 | 5 => file[at] ^= 1 << random.u8(..8),
            _ => file[at] = file[at].wrapping_add_signed(random.i8(-2..=2)),
        }
    }
    file.extend(crc32fast::hash(&file).to_le_bytes());
    file
}

/// Queries, and then runs on buffers of the sizes that were asked for. Damage can make a loop endless,
/// which is no fault: it is cancelled.
fn run_somehow(compiled: &Compiled) -> Result<()> {
    let mut args = Args::new();
    for parameter in compiled.parameters() {
        let is_wide = parameter.role == Role::Input && parameter.ty != Type::I32;
        let extents = [64, 8, 3].map(|extent| extent + 4 * i32::from(is_wide));
        let shape = Shape::dense(&extents[..parameter.rank.min(3)])?;
        match parameter.role {
            Role::Scalar => args.push(&*parameter.name, Scalar::from_bits(parameter.ty, 1)),
            _ => args.push(&*parameter.name, Buffer::zeros(parameter.ty, shape)?),
        }
    }
    let (mut call, cancel, (done, finished)) =
        (compiled.bind(args)?, AtomicBool::new(false), channel());
    std::thread::scope(|scope| {
        let cancel = &cancel;
        scope.spawn(move || {
            let waited = finished.recv_timeout(Duration::from_millis(200));
            cancel.store(waited == Err(RecvTimeoutError::Timeout), Relaxed);
        });
        let outcome = call.run_until(cancel);
        _ = done.send(());
        outcome
    })
}
