//! Each thing that a module may not do is refused, and the nearest thing that it may do is not.

use super::{Sketch, vector};
use crate::bytecode::module::{Function, Import, Instruction, Slot, SlotType, descriptor};
use crate::bytecode::opcodes::Element::{F32, I8, I32};
use crate::bytecode::opcodes::Opcode::{self, *};
use crate::ir::program::{self, Parameter, Piece, Service, type_code};
use crate::{Buffer, Error, Host, Region, Result, Shape, Type, View, ViewMut, args};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const STRAY: &str = "reached outside the memory";

/// Both buffers have 16 bytes.
fn run(write: impl FnOnce(&mut Sketch)) -> Result<Vec<u8>> {
    let mut sketch = Sketch::new();
    write(&mut sketch);
    let host = Host::new()
        .stage("copy", &[Parameter::Input, Parameter::Output], |stage| {
            let input = stage.input::<u8>(0)?;
            stage.output::<u8>(1)?.fill_with(|at| input[[at[0]]]);
            Ok(())
        })
        .stage("note", &[Parameter::Text], |_| Ok(()));
    sketch.run(&host, &Vec::from_iter(0..16), 16)
}

#[track_caller]
fn refused(phrase: &str, write: impl FnOnce(&mut Sketch)) {
    let message = run(write).unwrap_err().to_string();
    assert!(message.contains(phrase), "{message}");
}

fn external(name: &str, parameters: &[Parameter]) -> Import {
    let parameters = parameters.to_vec();
    Import::Extern(program::Import { name: name.into(), parameters, result: Type::I32 })
}

#[test]
fn accesses_stay_inside_their_region() {
    let copy = |from, to| {
        move |sketch: &mut Sketch| {
            let value = sketch.load(vector(I8, 8), sketch.input, from);
            sketch.store(value, sketch.output, to);
        }
    };
    assert_eq!(run(copy(8, 8)).unwrap()[7..10], [0xaa, 8, 9]);
    for (from, to) in [(9, 0), (-1, 0), (0, 9), (0, -1), (1 << 40, 0), (i64::MIN, 0)] {
        refused(STRAY, copy(from, to));
    }
    refused(STRAY, |sketch| {
        let null = sketch.word(0);
        sketch.load(SlotType::I8, null, 0);
    });
    refused(STRAY, |sketch| {
        _ = sketch.emit(LoadSplat, vector(I32, 8), &[sketch.input; 2], &[0, 13])
    });
}

#[test]
fn only_the_lanes_that_are_set_must_be_inside() {
    let masked = |displacement, mask: [i64; 4]| {
        move |sketch: &mut Sketch| {
            let (mask, from, to) = (sketch.constant(I8, &mask), sketch.input, sketch.output);
            let value =
                sketch.emit(LoadMasked, vector(I8, 4), &[from, from, mask], &[0, displacement]);
            sketch.effect(StoreMasked, &[to, to, value, mask], &[0, displacement]);
        }
    };
    assert_eq!(run(masked(13, [1, 0, 1, 0])).unwrap()[12..], [0xaa, 13, 0xaa, 15]);
    assert_eq!(run(masked(-2, [0, 0, 0, 1])).unwrap()[..3], [0xaa, 1, 0xaa]);
    assert_eq!(run(masked(1 << 50, [0; 4])).unwrap(), [0xaa; 16]);
    refused(STRAY, masked(13, [0, 0, 0, 1]));
    refused(STRAY, masked(-2, [0, 1, 0, 0]));
    refused(STRAY, |sketch| {
        let (ones, to) = (sketch.constant(I8, &[1; 4]), sketch.output);
        sketch.effect(StoreMasked, &[to, to, ones, ones], &[0, 13]);
    });
}

#[test]
fn each_lane_of_a_gather_is_checked() {
    let gather = |offsets: [i64; 2]| {
        move |sketch: &mut Sketch| {
            let (offsets, from) = (sketch.constant(I32, &offsets), sketch.input);
            let value = sketch.emit(Gather, vector(I8, 2), &[from, from, offsets], &[0, 4]);
            sketch.store(value, sketch.output, 0);
        }
    };
    assert_eq!(run(gather([11, -4])).unwrap()[..2], [15, 0]);
    for offsets in [[12, 0], [0, -5], [0, i32::MIN.into()]] {
        refused(STRAY, gather(offsets));
    }
}

#[test]
fn inputs_and_data_are_read_only() {
    refused(STRAY, |sketch| sketch.store(sketch.input, sketch.input, 0));
    refused(STRAY, |sketch| sketch.effect(Atomic, &[sketch.input; 3], &[0, 0, Add as i64]));
    refused(STRAY, |sketch| {
        sketch.module.data.push([0; 8].into());
        let data = sketch.emit(Data, SlotType::I64, &[], &[0]);
        sketch.store(data, data, 0);
    });
}

#[test]
fn a_query_cannot_write_to_an_output() {
    let mut sketch = Sketch::new();
    sketch.store(sketch.output, sketch.output, 0);
    let mut output = Buffer::<u8>::new(&[16]).unwrap();
    let mut module = sketch.finish().unwrap();
    module.parameters[0].role = crate::Role::Output;
    let compiled = module.link(Host::new()).unwrap();
    let outcome = compiled.run(args! { "input" => Region::new(&[1]), "output" => &mut output });
    assert!(outcome.unwrap_err().to_string().contains(STRAY));
}

#[test]
fn an_atomic_is_aligned() {
    refused(STRAY, |sketch| sketch.effect(Atomic, &[sketch.output; 3], &[0, 1, Add as i64]));
}

fn allocate(sketch: &mut Sketch) -> Slot {
    let bytes = sketch.word(8);
    sketch.emit(Allocate, SlotType::I64, &[bytes], &[])
}

#[test]
fn memory_is_freed_once_and_only_by_its_owner() {
    let freed = |sketch: &mut Sketch| {
        let block = allocate(sketch);
        sketch.store(block, block, 0);
        sketch.effect(Free, &[block], &[]);
        block
    };
    run(|sketch| _ = freed(sketch)).unwrap();
    refused(STRAY, |sketch| {
        let block = freed(sketch);
        sketch.load(SlotType::I8, block, 0);
    });
    refused("had not allocated", |sketch| {
        let block = freed(sketch);
        sketch.effect(Free, &[block], &[]);
    });
    refused("had not allocated", |sketch| sketch.effect(Free, &[sketch.output], &[]));
    refused("had not allocated", |sketch| {
        let code = [(Free, &[2][..]), (Return, &[])];
        let code = code.map(|(opcode, inputs)| Instruction::new(opcode, None, inputs, &[])).into();
        let task =
            Function { parameters: 3, slots: vec![SlotType::I64; 3], code, ..Default::default() };
        sketch.module.functions.push(task);
        let inputs = [sketch.word(1), allocate(sketch)];
        sketch.effect(Parallel, &inputs, &[0]);
    });
}

/// A descriptor of bytes in one dimension.
fn describe(sketch: &mut Sketch, host: Slot, extent: i64, stride: i64) -> Slot {
    let handle = sketch.local(descriptor::dimension(1));
    let fields = sketch.constant(I32, &[type_code(Type::U8).into(), 1, 0, extent, stride]);
    sketch.store(host, handle, descriptor::HOST as i64);
    sketch.store(fields, handle, descriptor::TYPE as i64);
    handle
}

#[test]
fn the_host_sees_only_true_descriptors_and_texts() {
    let copy = |shapes: [(i64, i64); 2], hosts: fn(&Sketch) -> [Slot; 2]| {
        move |sketch: &mut Sketch| {
            let hosts = hosts(sketch);
            let buffers = [0, 1].map(|i| describe(sketch, hosts[i], shapes[i].0, shapes[i].1));
            sketch.call(external("copy", &[Parameter::Input, Parameter::Output]), &buffers);
        }
    };
    let usual = |sketch: &Sketch| [sketch.input, sketch.output];
    assert_eq!(run(copy([(8, 2), (8, 1)], usual)).unwrap()[6..9], [12, 14, 0xaa]);
    for shapes in [[(17, 1), (1, 1)], [(9, 2), (1, 1)], [(2, -1), (1, 1)], [(16, 1), (17, 1)]] {
        refused("not one of its own memory", copy(shapes, usual));
    }
    refused("not one of its own memory", copy([(1, 1); 2], |sketch| [sketch.output, sketch.input]));
    refused("overlaps", copy([(1, 1); 2], |sketch| [sketch.output; 2]));

    let note = external("note", &[Parameter::Text]);
    run(|sketch| sketch.call(note.clone(), &[sketch.input])).unwrap();
    refused("has no end", |sketch| sketch.call(note.clone(), &[sketch.output]));
}

#[test]
fn the_cache_copies_only_the_modules_own_memory() {
    let recall = |bytes, handle: fn(&Sketch) -> Slot| {
        move |sketch: &mut Sketch| {
            let inputs = [handle(sketch), sketch.word(bytes)];
            sketch.call(Import::Service(Service::Recall { slot: 0 }), &inputs);
        }
    };
    run(recall(16, |sketch| sketch.output)).unwrap();
    refused("not its own", recall(17, |sketch| sketch.output));
    refused("not its own", recall(16, |sketch| sketch.input));
    refused("not its own", |sketch| {
        let inputs = [sketch.input, sketch.word(-1), sketch.word(0)];
        sketch.call(Import::Service(Service::Remember { slot: 0, evictable: false }), &inputs);
    });
}

#[test]
fn a_thread_cannot_wait_for_its_own_lock() {
    let lock = |sketch: &mut Sketch| sketch.call(Import::Service(Service::Lock), &[sketch.output]);
    run(lock).unwrap();
    refused("while it held one", |sketch| (0..2).for_each(|_| lock(sketch)));
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    static CANCEL: AtomicBool = AtomicBool::new(false);
    let mut sketch = Sketch::new();
    sketch.call(Import::Service(Service::Print(vec![])), &[]);
    sketch.effect(Branch, &[], &[sketch.function.code.len() as i64]);
    let host = Host::new().on_print(|_| CANCEL.store(true, Relaxed));
    let compiled = sketch.finish().unwrap().link(host).unwrap();
    let [input, output] = [(); 2].map(|()| Buffer::<u8>::new(&[1]).unwrap());
    let mut call = compiled.bind(args! { "input" => input, "output" => output }).unwrap();
    assert!(matches!(call.run_until(&CANCEL), Err(Error::Cancelled)));
}

#[test]
fn a_query_that_never_ends_is_a_fault() {
    let mut sketch = Sketch::new();
    sketch.effect(Branch, &[], &[sketch.function.code.len() as i64]);
    let compiled = sketch.finish().unwrap().link(Host::new()).unwrap();
    let input = Buffer::<u8>::new(&[1]).unwrap();
    let error = compiled.realize(args! { "input" => input }, &[1]).unwrap_err().to_string();
    assert!(error.contains("does not finish a bounds query"), "{error}");
}

#[test]
fn what_lies_between_elements_is_out_of_reach() {
    let mut sketch = Sketch::new();
    let all = sketch.load(vector(I8, 3), sketch.input, 0);
    sketch.store(all, sketch.output, 0);
    let between = sketch.load(vector(I8, 1), sketch.input, 1);
    sketch.store(between, sketch.output, 2);
    let compiled = sketch.finish().unwrap().link(Host::new()).unwrap();
    let (alternate, mut memory) = (Shape::dense(&[2]).unwrap().with_strides(&[2]).unwrap(), [9; 3]);
    let input = View::with_shape(&[1u8, 2, 3], alternate.clone()).unwrap();
    let output = ViewMut::<u8>::with_shape(&mut memory, alternate).unwrap();
    compiled.run(args! { "input" => input, "output" => output }).unwrap();
    assert_eq!(memory, [1, 9, 0]);
}

#[test]
fn a_small_file_cannot_repeat_a_long_text() {
    refused("bytes of text", |sketch| {
        sketch.call(
            Import::Service(Service::Print(vec![Piece::Text("x".repeat(1 << 20).into())])),
            &[],
        );
        let call = sketch.function.code.last().unwrap().clone();
        sketch.function.code.extend(vec![call; 64]);
    });
}

#[test]
fn the_verifier_names_the_instruction_at_fault() {
    let unsuitable: [(Opcode, SlotType, &[Slot], &[i64]); 7] = [
        (Add, SlotType::I32, &[0, 0], &[]),
        (Sqrt, SlotType::I64, &[0], &[]),
        (Move, vector(I8, 9), &[0], &[]),
        (ResizeFloat, vector(F32, 1), &[0], &[]),
        (Shuffle, SlotType::I64, &[0, 1], &[2]),
        (Gather, vector(I32, 2), &[0, 0, 0], &[0, 0]),
        (Local, SlotType::I64, &[], &[0]),
    ];
    for (opcode, ty, inputs, numbers) in unsuitable {
        let phrase = format!("instruction 2 ({}) has operands that do not suit it", opcode.name());
        refused(&phrase, |sketch| _ = sketch.emit(opcode, ty, inputs, numbers));
    }
    refused("do not suit", |sketch| {
        sketch.call(Import::Service(Service::Print(vec![Piece::TypeName])), &[]);
    });
    refused("does not exist", |sketch| sketch.effect(Branch, &[], &[4]));
    refused("does not exist", |sketch| sketch.effect(Call, &[0, 1], &[0]));
    refused("take more than", |sketch| _ = sketch.local(1 << 31));
    refused("does not take its parameters", |sketch| sketch.function.parameters = 1);
}
