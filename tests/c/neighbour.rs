//! A static library that needs its own standard library to unwind.

#[unsafe(no_mangle)]
extern "C" fn survives_a_panic() -> i32 {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err().into()
}
