//! What a profile says about pipelines whose costs are known.

use crate::support::Builder;
use hlpipe::ir::{Op, Pipeline};
use hlpipe::{Buffer, Compiled, Host, Options, Region, Result, Type, args, jit};
use std::sync::{Arc, OnceLock, Weak};

/// `out` reads `rows`, computed for each of its parallel rows, which reads `table`, computed once.
/// The Func `slow` calls `wait`.
fn pipeline(slow: &str) -> Pipeline {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let wait = Op::Extern { name: "wait".into(), pure: true };
    let through =
        |name, value| if name == slow { b.make(wait.clone(), Type::I32, &[value]) } else { value };
    let table = b.func("table", &[x], &[through("table", x * 2)]);
    let inlined = b.func("inlined", &[x], &[table.at(&[x]) + 1]);
    let rows = b.func("rows", &[x, y], &[through("rows", inlined.at(&[x]) + y)]);
    let out = b.func("out", &[x, y], &[through("out", rows.at(&[x, y]))]);
    table.compute_root();
    rows.compute_at(&out, "y");
    out.parallel("y");
    b.finish(&[&out])
}

fn profiled(slow: &str, host: Host) -> Result<Compiled> {
    jit::compile_with(&pipeline(slow), Options { profile: true, host, ..Options::default() })
}

#[test]
fn memory_is_charged_to_the_func_that_it_holds() -> Result<()> {
    let compiled = profiled("", Host::new().threads(1))?;
    let mut call = compiled.bind(args! { "out" => Region::new(&[10_000, 7]) })?;
    call.run()?;
    call.run()?;
    assert_eq!(call.buffer("out")?.typed::<i32>()?[[100, 6]], 207);

    let profile = compiled.profile().unwrap();
    let rows = profile.funcs.iter().map(|f| (&*f.name, f.peak_bytes / 1000, f.allocations));
    assert_eq!(Vec::from_iter(rows), [("table", 40, 1.0), ("rows", 40, 7.0), ("out", 0, 0.0)]);
    assert_eq!((profile.runs, profile.peak_bytes / 1000), (2, 80));
    Ok(())
}

#[test]
fn samples_are_charged_to_the_func_that_is_running() -> Result<()> {
    for (position, slow) in ["table", "rows", "out"].into_iter().enumerate() {
        // It waits for samples and not for a time, so a busy machine changes nothing.
        let shared = Arc::new(OnceLock::<Weak<Compiled>>::new());
        let own = shared.clone();
        let wait = move |value: i32| {
            let compiled = own.get().and_then(Weak::upgrade).unwrap();
            let samples = || compiled.profile().unwrap().samples;
            let enough = samples() + 3;
            while samples() < enough {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            let seen = compiled.profile().unwrap().funcs[position].threads;
            if seen == 1.0 { value } else { -1 }
        };
        let compiled = Arc::new(profiled(slow, Host::new().threads(1).function("wait", wait))?);
        shared.set(Arc::downgrade(&compiled)).unwrap();
        let out: Buffer<i32> = compiled.realize(args! {}, &[1, 1])?.single()?;
        assert_eq!(out[[0, 0]], 1, "{slow}");
        let profile = compiled.profile().unwrap();
        assert!(profile.funcs[position].seconds > 0.0, "{profile:?}");
    }
    Ok(())
}

#[test]
fn there_is_no_profile_unless_it_is_asked_for() -> Result<()> {
    assert_eq!(jit::compile(&pipeline(""))?.profile(), None);
    assert!(!jit::llvm_ir(&pipeline(""), &Options::default())?.contains("store atomic"));
    Ok(())
}
