//! Control flow, calls, and what is linked.

use super::object;
use super::*;
use crate::codegen::plan::{Linkage, Plan};
use crate::codegen::{assembly_text, compile_units, llvm_text, load};
use crate::ir::program::{
    DataId, Field, FunctionId, Import, ImportId, Merge, Parameter, Piece, Service,
};
use crate::requests;
use crate::runtime::abi::{Descriptor, Dim, ElementType, Task};
use std::cell::RefCell;
use std::slice;

thread_local! {
    /// The requests that the runtime below was given, with their words.
    static REQUESTS: RefCell<Vec<(Vec<u8>, Vec<u64>)>> = const { RefCell::new(Vec::new()) };
}

/// A runtime that allocates the address `2 * bytes`, runs tasks in two halves and records requests.
fn context(imports: &[*const c_void]) -> Context {
    extern "C" fn allocate(_: *const Context, bytes: i64) -> *mut u8 {
        ptr::without_provenance_mut(2 * bytes as usize)
    }
    extern "C" fn free(_: *const Context, block: *mut u8) {
        REQUESTS.with_borrow_mut(|requests| requests.push((Vec::new(), vec![block.addr() as u64])));
    }
    extern "C" fn parallel(
        context: *const Context,
        task: Task,
        closure: *const c_void,
        count: i64,
    ) -> i32 {
        // SAFETY: the task is given its own closure.
        let part = |(start, end)| unsafe { task(context, closure, start, end) };
        [(count / 2, count), (0, count / 2)]
            .into_iter()
            .map(part)
            .find(|&code| code != 0)
            .unwrap_or(0)
    }
    extern "C" fn service(_: *const Context, request: *const u8, words: *const u64) -> u64 {
        // SAFETY: a request starts with the counts of its words and of its other bytes.
        let (request, words) = unsafe {
            let [count, bytes] = request.cast::<[u32; 2]>().read_unaligned().map(|n| n as usize);
            (slice::from_raw_parts(request, 8 + bytes), slice::from_raw_parts(words, count))
        };
        REQUESTS.with_borrow_mut(|requests| requests.push((request.into(), words.into())));
        0xdead_0000_0007
    }
    static CANCELLED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    static ACTIVITY: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let (imports, cancelled, activity) = (imports.as_ptr(), &CANCELLED, &ACTIVITY);
    Context { allocate, free, parallel, service, imports, cancelled, activity }
}

fn address<T>(value: &mut T) -> *const c_void {
    ptr::from_mut(value).cast()
}

fn fail_if(sketch: &mut Sketch, condition: Value, code: i64) {
    let (then, ()) = sketch.block(|sketch| {
        let code = sketch.int(Type::I32, code);
        sketch.push(Inst::Fail { code });
    });
    sketch.push(Inst::If { condition, likely: false, then, otherwise: vec![], results: vec![] });
}

/// Sums `count` rows of 24 lanes on the stack, and negates the sum if `count` is over two.
fn row_sums() -> Program {
    let (mut sketch, row) = (Sketch::default(), Type::I32.with_lanes(24));
    let [input, output, count] =
        [Type::HANDLE, Type::HANDLE, Type::I64].map(|ty| sketch.parameter(ty));
    let total = sketch.define(Type::HANDLE, |result| Inst::Stack { result, bytes: 96 });
    let [zero, two] = [0, 2].map(|number| sketch.int(Type::I64, number));
    sketch.repeat(zero, count, |sketch, counter| {
        let pointer = sketch.offset(input, counter, 96);
        let (old, new) = (sketch.load(total, row), sketch.load(pointer, row));
        let sum = sketch.apply(Prim::Add, old, new);
        sketch.store(total, sum);
    });
    let otherwise = sketch.load(total, row);
    let condition = sketch.compute(Prim::Lt, Type::BOOL, &[two, count]);
    let (arm, then) = sketch.block(|sketch| sketch.compute(Prim::Neg, row, &[otherwise]));
    let result = sketch.define(row, |result| {
        let results = vec![Merge { result, then, otherwise }];
        Inst::If { condition, likely: true, then: arm, otherwise: vec![], results }
    });
    sketch.store(output, result);
    sketch.program()
}

#[test]
fn loops_and_branches_carry_vectors() {
    let mut input: [i32; 72] = std::array::from_fn(|index| index as i32);
    for (mut count, sign) in [(1i64, 1), (2, 1), (3, -1)] {
        let mut output = [0; 24];
        let argv = [address(&mut input), address(&mut output), address(&mut count)];
        assert_eq!(run(&row_sums(), "host", ptr::null(), &argv), 0);
        let sum = |lane| sign * (0..count as usize).map(|row| input[24 * row + lane]).sum::<i32>();
        assert_eq!(output, std::array::from_fn(sum));
    }
}

#[test]
fn a_small_stack_array_lives_in_whole_registers() {
    let text = assembly_text(&row_sums(), &target(AVX2)).unwrap();
    assert!(!text.contains("%rsp") && !text.contains("extr"), "{text}");
    assert_eq!(text.matches("vpaddd").count(), 3, "{text}");
}

#[test]
fn a_large_stack_array_is_probed() {
    let mut sketch = Sketch::default();
    let (index, output) = (sketch.parameter(Type::I64), sketch.parameter(Type::HANDLE));
    let array = sketch.define(Type::HANDLE, |result| Inst::Stack { result, bytes: 100_000 });
    let pointer = sketch.offset(array, index, 1);
    let byte = sketch.load(pointer, Type::U8);
    sketch.store(output, byte);
    let (program, mut byte) = (sketch.program(), 1u8);
    assert_eq!(
        run(&program, "host", ptr::null(), &[address(&mut 99_999i64), address(&mut byte)]),
        0
    );
    assert_eq!(byte, 0);
    for (name, probe) in
        [(AVX2, "subq\t$4096, %rsp"), ("x86-64-windows", "__chkstk"), (NEON, "str\txzr, [sp]")]
    {
        let text = assembly_text(&program, &target(name)).unwrap();
        assert!(text.contains(probe), "{text}");
    }
}

/// Two copies of a task that adds a data byte to each of its elements, or fails if told to. The
/// entry point runs one in parallel and calls the other.
fn two_tasks() -> Program {
    let task = |name: &str| {
        let mut sketch = Sketch(Function { name: name.into(), ..Function::default() });
        let [start, end, fails, array] =
            [Type::I64, Type::I64, Type::BOOL, Type::HANDLE].map(|ty| sketch.parameter(ty));
        fail_if(&mut sketch, fails, -7);
        let data =
            sketch.define(Type::HANDLE, |result| Inst::Data { result, data: DataId::new(1) });
        sketch.repeat(start, end, |sketch, counter| {
            let [from, to] = [data, array].map(|base| sketch.offset(base, counter, 1));
            let [step, old] = [from, to].map(|pointer| sketch.load(pointer, Type::U8));
            let new = sketch.apply(Prim::Add, old, step);
            sketch.store(to, new);
        });
        sketch.0
    };
    let mut sketch = Sketch(Function { cold: true, ..Function::default() });
    let [array, first_fails, second_fails] =
        [Type::HANDLE, Type::BOOL, Type::BOOL].map(|ty| sketch.parameter(ty));
    let [one, three, count] = [1, 3, 4].map(|number| sketch.int(Type::I64, number));
    let [first, second] = [0, 1].map(FunctionId::new);
    sketch.push(Inst::Parallel { function: first, count, arguments: vec![first_fails, array] });
    sketch.push(Inst::Call { function: second, arguments: vec![one, three, second_fails, array] });
    let functions = vec![task("llvm.trap\0\"\n"), task("twin"), sketch.0];
    Program { functions, data: vec![[].into(), [1, 2, 3, 4].into()], imports: vec![] }
}

#[test]
fn calls_pass_arguments_and_failures() {
    for (mut fails, code, expected) in [
        ([false, false], 0, [1, 4, 6, 4]),
        ([false, true], -7, [1, 2, 3, 4]),
        ([true, false], -7, [0; 4]),
    ] {
        let mut array = [0u8; 4];
        let argv = [address(&mut array), address(&mut fails[0]), address(&mut fails[1])];
        assert_eq!((run(&two_tasks(), "host", &context(&[]), &argv), array), (code, expected));
    }
}

#[test]
fn a_caller_may_share_a_unit_with_its_callee() {
    let mut program = two_tasks();
    program.functions[2].cold = false;
    program.functions[2].types.resize(100, Type::I32);
    assert_eq!(Plan::new(&program, Linkage::Loaded).units().len(), 1);
    let (mut array, mut fails) = ([0u8; 4], false);
    let fails = address(&mut fails);
    assert_eq!(run(&program, "host", &context(&[]), &[address(&mut array), fails, fails]), 0);
    assert_eq!(array, [1, 4, 6, 4]);
}

#[test]
fn equal_functions_are_compiled_once() {
    let text = llvm_text(&two_tasks(), &target(AVX2)).unwrap();
    assert_eq!(text.matches("\ndefine ").count(), 2, "{text}");
    assert!(text.contains("@hlpipe.0.llvm_trap___("), "{text}");
}

#[test]
fn threads_do_not_change_the_bytes() {
    let mut program = two_tasks();
    for size in 0..4 {
        let mut function = row_sums().functions.remove(0);
        function.types.resize(1000 + size, Type::I32);
        program.functions.insert(2, function);
    }
    let plan = Plan::new(&program, Linkage::Loaded);
    let [serial, parallel] =
        [1, 4].map(|threads| compile_units(&plan, &Target::host(), threads).unwrap());
    assert_eq!(serial.len(), 6);
    assert!(serial == parallel);
}

#[test]
fn failing_arms_need_no_results() {
    let mut sketch = Sketch::default();
    let (condition, code) = (sketch.parameter(Type::BOOL), sketch.parameter(Type::I32));
    let (never, fail) = (sketch.0.value(Type::I32), vec![Inst::Fail { code }]);
    let (otherwise, doubled) = sketch.block(|sketch| sketch.apply(Prim::Add, code, code));
    let code = sketch.define(Type::I32, |result| {
        let results = vec![Merge { result, then: never, otherwise: doubled }];
        Inst::If { condition, likely: false, then: fail, otherwise, results }
    });
    let (start, end) = (sketch.int(Type::I64, 0), sketch.int(Type::I64, 9));
    sketch.repeat(start, end, |sketch, _| {
        let [then, otherwise] = [(); 2].map(|()| vec![Inst::Fail { code }]);
        sketch.push(Inst::If { condition, likely: false, then, otherwise, results: vec![] });
    });
    let program = sketch.program();
    for (mut condition, code) in [(true, -3), (false, -6)] {
        let argv = [address(&mut condition), address(&mut -3)];
        assert_eq!(run(&program, "host", ptr::null(), &argv), code);
    }
}

#[test]
fn services_get_their_words() {
    let (mut sketch, print) = (Sketch::default(), Service::Print(vec![Piece::Text("hi".into())]));
    let bytes = sketch.int(Type::I64, 100);
    let mut serve = |ty: Option<Type>, service, arguments| {
        let result = ty.map(|ty| sketch.0.value(ty));
        sketch.push(Inst::Service { result, service, arguments });
        result
    };
    let block = serve(Some(Type::HANDLE), Service::Allocate, vec![bytes]).unwrap();
    serve(None, Service::Free, vec![block]);
    let types = [Type::I8.with_lanes(3), Type::F32, Type::BOOL];
    let arguments = types.map(|ty| sketch.int(ty, -1)).into_iter().chain([block]).collect();
    let service = print.clone();
    let code = sketch.define(Type::I32, |result| Inst::Service {
        result: Some(result),
        service,
        arguments,
    });
    sketch.push(Inst::Fail { code });
    assert_eq!(run(&sketch.program(), "host", &context(&[]), &[]), 7);
    let printed = (requests::service(&print, 6), vec![255, 255, 255, 0xffff_ffff, 1, 200]);
    assert_eq!(REQUESTS.take(), [(vec![], vec![200]), printed]);
}

/// Fails with what an import gives for `(-2i8, 1.5f32)`.
fn importer(name: &str) -> Program {
    let mut sketch = Sketch::default();
    let arguments = vec![sketch.int(Type::I8, -2), sketch.int(Type::F32, 1.5f32.to_bits().into())];
    let import = ImportId::new(0);
    let code = sketch.define(Type::I32, |result| Inst::Import { result, import, arguments });
    sketch.push(Inst::Fail { code });
    let parameters = [Type::I8, Type::F32].map(Parameter::Scalar).into();
    let imports = vec![Import { name: name.into(), parameters, result: Type::I32 }];
    Program { imports, ..sketch.program() }
}

#[test]
fn loaded_code_finds_imports_only_in_its_context() {
    extern "C" fn product(a: i8, b: f32) -> i32 {
        (f32::from(a) * b) as i32
    }
    let program = importer("abort");
    assert_eq!(run(&program, "host", &context(&[product as *const c_void]), &[]), -3);
    assert_eq!(run(&program, "host", &context(&[ptr::null()]), &[]), 7);
    let asked = (requests::import(ImportId::new(0), 2), vec![254, 1.5f32.to_bits().into()]);
    assert_eq!(REQUESTS.take(), [asked]);
    assert!(!llvm_text(&program, &Target::host()).unwrap().contains("abort"));
}

#[test]
fn objects_name_their_entry_and_imports() {
    let formats: [(&str, &[u8]); 5] = [
        (AVX2, b"\x7fELF"),
        ("x86-64-osx", b"\xcf\xfa\xed\xfe"),
        ("arm-64-osx", b"\xcf\xfa\xed\xfe"),
        ("x86-64-windows", b"\x64\x86"),
        ("arm-64-windows", b"\x64\xaa"),
    ];
    for (name, magic) in formats {
        assert!(object(&two_tasks(), &target(name), "tasks").unwrap().starts_with(magic), "{name}");
    }
}

#[test]
fn code_for_another_machine_is_not_loaded() {
    let foreign = [AVX2, NEON].map(target).into_iter().find(|target| !target.runs_on_host());
    let error = load(&two_tasks(), &foreign.unwrap()).unwrap_err();
    assert!(error.to_string().contains("cannot run code for"), "{error}");
}

#[test]
fn descriptors_have_halides_layout() {
    let mut sketch = Sketch::default();
    let given = sketch.parameter(Type::HANDLE);
    let made = sketch.define(Type::HANDLE, |result| Inst::Describe {
        result,
        element: Type::F32,
        rank: 2,
    });
    let mut copy = |ty, (descriptor, field), (to, to_field)| {
        let value = sketch.define(ty, |result| Inst::GetField { result, descriptor, field });
        sketch.push(Inst::SetField { descriptor: to, field: to_field, value });
    };
    copy(Type::I32, (given, Field::Min(1)), (made, Field::Stride(1)));
    copy(Type::I32, (made, Field::Stride(1)), (given, Field::Extent(0)));
    copy(Type::I32, (made, Field::Extent(1)), (given, Field::Stride(1)));
    copy(Type::I32, (made, Field::Rank), (given, Field::Rank));
    copy(Type::U32, (made, Field::Type), (given, Field::Type));
    copy(Type::U64, (given, Field::Device), (given, Field::Host));
    let dim = |min, extent, stride| Dim { min, extent, stride, flags: 0 };
    let mut dims = [dim(1, 2, 3), dim(4, 5, 6)];
    let mut descriptor = Descriptor {
        device: 99,
        device_interface: ptr::null(),
        host: ptr::null_mut(),
        flags: 0,
        ty: ElementType { code: 0, bits: 0, lanes: 0 },
        rank: 0,
        dims: dims.as_mut_ptr(),
        padding: ptr::null_mut(),
    };
    assert_eq!(run(&sketch.program(), "host", ptr::null(), &[address(&mut descriptor)]), 0);
    assert_eq!(dims, [dim(1, 4, 3), dim(4, 5, 0)]);
    assert_eq!((descriptor.rank, descriptor.host.addr()), (2, 99));
    assert_eq!(descriptor.ty, ElementType { code: 2, bits: 32, lanes: 1 });
}
