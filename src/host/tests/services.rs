use super::*;

fn text(text: &str) -> Piece {
    Piece::Text(text.into())
}

fn printing() -> (Host, Arc<Mutex<String>>) {
    let printed = Arc::new(Mutex::new(String::new()));
    let sink = printed.clone();
    (Host::new().on_print(move |text| lock(&sink).push_str(text)), printed)
}

#[test]
fn prints_and_trace_events_reach_the_host() -> Result<()> {
    let (host, printed) = printing();
    let rig = Rig::new(host, &[]);
    let pieces = vec![Piece::Value(Type::I16), text(" is "), Piece::TypeName, text("\n")];
    rig.ask(Service::Print(pieces), &[0xfffe, type_code(Type::I16).into()])?;
    let trace = |event, tag: &str| Service::Trace {
        name: "f".into(),
        event,
        ty: Type::F32,
        value_index: 0,
        tag: tag.into(),
    };
    let ids = [
        rig.ask(trace(TraceKind::Tag, "note"), &[0, 8, 9])?,
        rig.ask(trace(TraceKind::Load, ""), &[1, 1.5f32.to_bits().into(), 3, 4])?,
    ];
    assert_eq!(ids, [1, 2]);
    assert_eq!(
        *lock(&printed),
        "-2 is i16\nTag f.0() tag = \"note 8 9\"\nLoad f.0(3, 4) = 1.500000\n"
    );
    Ok(())
}

#[test]
fn a_failure_keeps_its_own_message_and_stops_further_claims() {
    let (rig, visits) = (Rig::new(Host::new().threads(3), &[]), AtomicI64::new(0));
    let report = Service::Report(vec![text("at "), Piece::Value(Type::I64)]);
    let (code, message) = failure(rig.run(|guest| {
        guest.parallel(1000, |guest, i| {
            visits.fetch_add(1, Relaxed);
            guest.ask(&report, &[i as u64]);
            1 + i as i32
        })
    }));
    assert_eq!(message, format!("at {}", code - 1));
    assert!(visits.into_inner() <= 3);
}

#[test]
fn a_failed_run_gives_up_its_memory_and_its_locks() {
    let rig = Rig::new(Host::new().threads(2).memory_limit(5 << 20), &[]);
    let both = Barrier::new(2);
    for _ in 0..3 {
        let outcome = rig.run(|guest| {
            guest.parallel(2, |guest, _| {
                let block = guest.allocate(2 << 20);
                both.wait();
                guest.ask(&Service::Lock, &[64]);
                if block.is_null() { -11 } else { -27 }
            })
        });
        assert_eq!(failure(outcome).0, -27);
    }
}

#[test]
fn a_lock_excludes_other_threads_in_nested_loops() -> Result<()> {
    let (rig, total) = (Rig::new(Host::new().threads(3), &[]), AtomicI64::new(0));
    let increment = |guest: Guest, _| {
        guest.ask(&Service::Lock, &[word(&total)]);
        let before = total.load(Relaxed);
        std::thread::yield_now();
        total.store(before + 1, Relaxed);
        guest.ask(&Service::Unlock, &[word(&total)]);
        0
    };
    rig.run(|guest| guest.parallel(10, |guest, _| guest.parallel(10, increment)))?;
    assert_eq!(total.into_inner(), 100);
    Ok(())
}

#[test]
fn cancelling_stops_allocations_and_claims() {
    let (rig, visits) = (Rig::new(Host::new(), &[]), AtomicI64::new(0));
    let outcome = rig.run(|guest| {
        rig.cancel.store(true, Relaxed);
        assert!(guest.allocate(8).is_null());
        guest.parallel(9, |_, _| visits.fetch_add(1, Relaxed).min(0) as i32)
    });
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert_eq!(visits.into_inner(), 0);
    rig.cancel.store(false, Relaxed);
    assert!(rig.run(|guest| guest.allocate(8).is_null().into()).is_ok());
}

#[test]
fn a_panic_in_a_callback_fails_only_that_run() {
    let host = Host::new().threads(2).on_print(|text| assert!(text != "7", "unlucky"));
    let (rig, print) = (Rig::new(host, &[]), Service::Print(vec![Piece::Value(Type::I64)]));
    let run = |count| {
        rig.run(|guest| {
            guest.parallel(count, |guest, i| {
                guest.ask(&print, &[i as u64]);
                0
            })
        })
    };
    assert_eq!(failure(run(9)), (-1, "a callback panicked: unlucky".into()));
    assert!(run(7).is_ok());
}

#[test]
fn a_panic_in_the_hosts_pool_fails_the_run() {
    struct Broken;
    impl Executor for Broken {
        fn threads(&self) -> usize {
            2
        }

        fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {
            panic!("no threads");
        }
    }
    let rig = Rig::new(Host::new().executor(Arc::new(Broken)), &[]);
    let outcome = rig.run(|guest| guest.parallel(2, |_, _| 0));
    assert_eq!(failure(outcome).1, "a callback panicked: no threads");
}

#[test]
fn results_are_remembered_between_runs_by_slot_key_and_size() -> Result<()> {
    let rig = Rig::new(Host::new(), &[]);
    rig.ask(Service::Remember { slot: 1, evictable: true }, &[word(b"abcd"), 4, 77, 5])?;
    let recall = |slot, bytes, key| {
        let mut copy = *b"....";
        let address = copy.as_mut_ptr().expose_provenance() as u64;
        (rig.ask(Service::Recall { slot }, &[address, bytes, key]).unwrap(), copy)
    };
    assert_eq!(recall(1, 4, 5), (1, *b"abcd"));
    assert_eq!([recall(0, 4, 5), recall(1, 3, 5), recall(1, 4, 6)], [(0, *b"...."); 3]);
    rig.runtime.evict(77);
    assert_eq!(recall(1, 4, 5).0, 0);
    Ok(())
}
