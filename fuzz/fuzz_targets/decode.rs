//! Any bytes give a pipeline or an error, and any pipeline a program or an error.
//!
//! ```text
//! mkdir -p fuzz/corpus && cargo +nightly fuzz run decode fuzz/corpus tests/data/{formats,frontend,traces}
//! ```

#![no_main]

use hlpipe::lower::{Facts, lower};
use hlpipe::{Pipeline, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(pipeline) = Pipeline::from_bytes(bytes) {
        _ = lower(&pipeline, &Facts::default(), &Target::host());
    }
});
