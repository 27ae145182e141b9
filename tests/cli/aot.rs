//! Libraries that `hlpipe compile` makes, in the programs of tests/c and examples.
//!
//! `make test-all` installs what the ignored tests need, and runs them.

use crate::npy::Npy;
use crate::{Folder, Outcome, data};
use std::path::Path;

/// Where a program is to run.
pub struct Platform {
    pub target: &'static str,
    /// Flags of `hlpipe compile`.
    pub runtime: &'static str,
    pub compiler: &'static str,
    pub emulator: &'static str,
}

pub const HOST: Platform = Platform { target: "host", runtime: "", compiler: "cc", emulator: "" };
pub const ARM: Platform = Platform {
    target: "arm-64-linux",
    runtime: "--runtime ^target/aarch64-runtime/hlpipe_runtime.o",
    compiler: "aarch64-linux-gnu-gcc",
    emulator: "qemu-aarch64 -L /usr/aarch64-linux-gnu",
};

const STRICT: &str = "-pedantic -Wall -Wextra -Werror -I.";

impl Platform {
    /// Writes a header and a static library. `features` are added to the target.
    pub fn library(&self, folder: &Folder, features: &str, words: &str) {
        let Platform { target, runtime, .. } = self;
        let flags = format!("--emit header,static-library --target {target}{features} {runtime}");
        folder.hlpipe(&format!("compile {flags} {words}")).succeeds();
    }

    /// Builds `a.out` from C99, and gives the start of the line that runs it.
    pub fn program(&self, folder: &Folder, words: &str) -> String {
        let Platform { compiler, emulator, .. } = self;
        folder.run(&format!("{compiler} -std=c99 {STRICT} {words} -lpthread -ldl -lm")).succeeds();
        format!("{emulator} {}", folder.path("a.out").display())
    }

    fn run(&self, folder: &Folder, words: &str) -> Outcome {
        folder.run(&self.program(folder, words))
    }
}

const BLURRED_STEP: &str = "0 4 28 88 167 227 251 255 \n";

#[test]
fn the_c_example_is_small_with_each_kind_of_library() {
    let folder = Folder::new();
    folder
        .hlpipe("compile ^examples/blur.hlpipe --emit header,object,static-library,shared-library")
        .succeeds();
    for library in ["./blur.so -Wl,-rpath,.", "blur.o", "blur.a"] {
        let words = format!("^examples/c/main.c {library} -Wl,--gc-sections -s");
        assert_eq!(HOST.run(&folder, &words).succeeds(), BLURRED_STEP);
        let bytes = folder.path("a.out").metadata().unwrap().len();
        assert!(bytes < 500_000, "{library} makes a program of {bytes} bytes");
    }
}

#[test]
#[ignore = "needs CMake"]
fn the_cmake_example_works() {
    let folder = Folder::new();
    let hlpipe = env!("CARGO_BIN_EXE_hlpipe");
    folder.run(&format!("cmake -S ^examples/cmake -B . -DHLPIPE={hlpipe}")).succeeds();
    folder.run("cmake --build .").succeeds();
    let printed = folder.run(&folder.path("main").display().to_string()).succeeds();
    assert_eq!(printed, format!("{BLURRED_STEP}buffer input must hold u8, but holds f32\n"));
}

#[test]
#[ignore = "needs the example to be built"]
fn the_rust_example_works_without_llvm() {
    let program = "^target/debug/examples/step";
    let refusal = "buffer input must have stride 1 in dimension 0, but has -1\n";
    assert_eq!(Folder::new().run(program).succeeds(), format!("{BLURRED_STEP}{refusal}"));
    let symbols = Folder::new().run(&format!("nm {program}")).succeeds();
    assert!(symbols.contains("hlpipe_blur_0") && !symbols.contains(" LLVM"));
}

fn check_the_interface(platform: &Platform) {
    let folder = Folder::new();
    for pipeline in ["@aot/mix", "@library/traced", "@library/memoized"] {
        platform.library(&folder, "-user_context", pipeline);
    }
    let outcome = platform.run(&folder, "^tests/c/arguments.c mix.a");
    assert!(
        outcome.stderr.starts_with("Error: shift must be at most 5, but is 6\n"),
        "{outcome:?}"
    );
    outcome.succeeds();
    for way in ["", "-DDEFINED"] {
        platform
            .run(&folder, &format!("{way} ^tests/c/hooks.c mix.a traced.a memoized.a"))
            .succeeds();
    }
    let types = "bool f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64".replace(' ', ",input_");
    platform.library(&folder, "", &format!("@cli/every_scalar --inputs input_{types}"));
    platform.run(&folder, "^tests/c/scalars.c every_scalar.a").succeeds();
}

#[test]
fn arguments_errors_metadata_and_hooks_are_halides() {
    check_the_interface(&HOST);
}

#[test]
#[ignore = "needs a compiler and an emulator for AArch64"]
fn so_they_are_on_aarch64() {
    check_the_interface(&ARM);
}

#[test]
fn hooks_reach_into_shared_libraries_and_objects() {
    let folder = Folder::new();
    for pipeline in ["@aot/mix", "@library/traced", "@library/memoized"] {
        let flags = "--emit header,object,shared-library --target host-user_context";
        folder.hlpipe(&format!("compile {pipeline} {flags}")).succeeds();
    }
    for files in ["mix.so traced.so memoized.so -Wl,-rpath,.", "mix.o traced.o memoized.o"] {
        for way in ["", "-DDEFINED"] {
            HOST.run(&folder, &format!("{way} ^tests/c/hooks.c {files}")).succeeds();
        }
    }
}

/// Gives the line that runs tests/c/neighbours.c.
fn neighbours(folder: &Folder, targets: &str, libraries: &str) -> String {
    let baseline = hlpipe::Target::host().platform();
    for words in
        [format!("@cli/calls_twice --target {baseline}"), format!("@aot/lanes --target {targets}")]
    {
        folder.hlpipe(&format!("compile {words} --emit header,static-library")).succeeds();
    }
    folder.run("rustc --edition 2024 --crate-type staticlib ^tests/c/neighbour.rs").succeeds();
    HOST.program(folder, &format!("^tests/c/neighbours.c ^tests/data/cli/twice.c {libraries}"))
}

#[test]
fn two_libraries_link_beside_other_rust_in_any_order() {
    let folder = Folder::new();
    let lanes = hlpipe::Target::host().vector_bytes().to_string();
    for order in ["calls_twice.a lanes.a libneighbour.a", "libneighbour.a lanes.a calls_twice.a"] {
        assert_eq!(folder.run(&neighbours(&folder, "host", order)).succeeds(), lanes);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs an emulator"]
fn the_best_target_that_the_cpu_runs_is_chosen() {
    let folder = Folder::new();
    let targets = "x86-64-linux-sse41,x86-64-linux-avx512_skylake,x86-64-linux-avx2";
    let program = neighbours(&folder, targets, "calls_twice.a lanes.a libneighbour.a");
    let on = |cpu| folder.run(&format!("qemu-x86_64 -cpu {cpu} {program}"));
    assert_eq!([on("Nehalem").succeeds(), on("Haswell").succeeds()], ["16", "32"]);
    on("core2duo").fails(2, "this CPU runs none of the pipeline's targets");
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let emit = "--emit object,header,static-library,shared-library,registration,asm,llvm,stmt";
    let [first, second] = [(); 2].map(|()| {
        let folder = Folder::new();
        folder.hlpipe(&format!("compile @aot/mix {emit}")).succeeds();
        let read = |name: String| (std::fs::read(folder.path(&name)).unwrap(), name);
        folder.files().into_iter().map(read).collect::<Vec<_>>()
    });
    let names = first.iter().map(|(_, name)| &name[4..]).collect::<Vec<_>>();
    assert_eq!(names, ["a", "h", "ll", "o", "registration.cpp", "s", "so", "stmt"]);
    assert!(first == second);
}

#[test]
fn other_platforms_get_their_own_formats() {
    let formats: [(&str, &str, &[u8]); 5] = [
        ("arm-64-linux", "mix.o", b"\x7fELF"),
        ("x86-64-osx", "mix.o", b"\xcf\xfa\xed\xfe\x07"),
        ("arm-64-osx", "mix.o", b"\xcf\xfa\xed\xfe\x0c"),
        ("x86-64-windows", "mix.obj", b"\x64\x86"),
        ("arm-64-windows", "mix.obj", b"\x64\xaa"),
    ];
    for (target, file, magic) in formats {
        let folder = Folder::new();
        let compile = |flags| folder.hlpipe(&format!("compile @aot/mix --target {target}{flags}"));
        compile("-no_runtime --emit object,static-library").succeeds();
        assert!(std::fs::read(folder.path(file)).unwrap().starts_with(magic), "{target}");
        compile(" --emit static-library").fails(1, &format!("no runtime for {target}"));
    }
}

#[test]
fn the_header_stands_alone_and_names_stay_text() {
    let folder = Folder::new();
    folder.hlpipe("compile @aot/odd_name --emit header,registration").succeeds();
    let source = "#include \"odd_name.h\"\nint (*f)(int32_t, halide_buffer_t *) = odd_name;\n";
    std::fs::write(folder.path("use.c"), source).unwrap();
    for language in ["cc -std=c99", "c++ -xc++ -std=c++98", "c++ -xc++ -std=c++20"] {
        folder.run(&format!("{language} {STRICT} -fsyntax-only use.c")).succeeds();
    }
    folder.run(&format!("c++ {STRICT} -fsyntax-only odd_name.registration.cpp")).succeeds();
}

#[test]
fn a_signature_is_never_guessed() {
    let folder = Folder::new();
    for (words, phrase) in [
        ("@cli/total --emit stmt,header", "order of its inputs (`input`, `start`)"),
        ("@cli/total --emit object --inputs start", "`input` (i32, 1 dimension) is missing"),
        ("@cli/total --emit object --inputs start,start,input", "named twice"),
        ("@cli/total --emit object --inputs start,inptu", "did you mean `input`"),
        ("@cli/total --emit object --inputs start,input,__user_context", "must come first"),
        ("@cli/copy --emit header --name class", "reserved"),
        ("@cli/copy --emit object --name expf", "reserved"),
        ("@cli/copy --emit static-library --name write", "the runtime calls"),
        ("@cli/calls_twice --emit object --name twice", "calls \"twice\""),
        ("@cli/copy --emit object --target x86-64-linux,arm-64-linux", "cannot share a library"),
        ("@cli/copy --emit static-library --runtime @cli/copy", "not an object file"),
    ] {
        folder.hlpipe(&format!("compile {words}")).fails(1, phrase);
    }
    assert_eq!(folder.files(), [""; 0]);
    folder.hlpipe("compile @cli/total --emit stmt,asm,llvm").succeeds();
}

#[test]
fn run_reads_the_description() {
    let folder = Folder::new();
    Npy::new("<i4", &[1, 4], &[10, 20, 30, 40]).save(folder.path("over.npy"));
    Npy::new("<i4", &[1, 2], &[1, 2]).save(folder.path("under.npy"));
    let line =
        "run @aot/mix over=over.npy under=under.npy mixed=mixed.npy --extent mixed=2,1 gain=2";
    for flags in ["", "--generic"] {
        folder.hlpipe(&format!("{line} {flags}")).succeeds();
        assert_eq!(Npy::load(folder.path("mixed.npy")).numbers(), [39.0, 58.0]);
        folder.hlpipe(&format!("{line}0 {flags}")).fails(1, "gain must be at most 4");
    }
}

#[test]
fn a_wrong_description_is_refused() {
    let folder = Folder::new();
    std::fs::copy(data("aot/mix.hlpipe"), folder.path("mix.hlpipe")).unwrap();
    let good = std::fs::read_to_string(data("aot/mix.hlpipe.json")).unwrap();
    for (from, to, phrase) in [
        ("\"stride\"", "\"strides\"", "unknown field `strides`"),
        ("[2, null]", "[2]", "each list must have 2 entries"),
        ("32", "24", "not a power of two"),
        ("-2", "-2.5", "`-2.5` is not an integer"),
        ("\"default\": 1", "\"default\": 6", "not in that order"),
        ("\"gain\"", "\"mixed\"", "only inputs are described"),
        ("]}\n", "", "mix.hlpipe.json: "),
    ] {
        std::fs::write(folder.path("mix.hlpipe.json"), good.replace(from, to)).unwrap();
        folder.hlpipe("info mix.hlpipe").fails(1, phrase);
    }
}

/// Whether a loop with no other inside it works on NEON's vectors.
pub fn has_neon_inner_loop(assembly: &Path) -> bool {
    let text = std::fs::read_to_string(assembly).unwrap();
    let mut since_last_loop: Vec<&str> = Vec::new();
    text.lines().any(|line| {
        let label = format!("{}:", line.split_whitespace().last().unwrap_or_default());
        let Some(top) = since_last_loop.iter().position(|line| **line == label) else {
            since_last_loop.push(line);
            return false;
        };
        let is_neon = |line: &&str| [".16b", ".8h", ".4s"].iter().any(|lanes| line.contains(lanes));
        std::mem::take(&mut since_last_loop)[top..].iter().any(is_neon)
    })
}
