//! Runs modules that are written by hand, as no compiler would write them.

mod guards;
mod operations;

use super::machine::Executable;
use super::module::{Function, Import, Instruction, Module, Slot, SlotType};
use super::opcodes::{Element, Opcode};
use crate::{Buffer, Compiled, Host, Parameter, Result, Role, Type, args};

/// A module that takes a buffer of bytes, `input`, and fills another, `output`.
struct Sketch {
    module: Module,
    function: Function,
    /// The handles of the two buffers' elements.
    input: Slot,
    output: Slot,
}

impl Sketch {
    fn new() -> Sketch {
        let buffer = |name, role| Parameter::new(name, role, Type::U8, 1);
        let parameters = vec![buffer("input", Role::Input), buffer("output", Role::Output)];
        let module = Module { parameters, data: vec![], imports: vec![], functions: vec![] };
        let slots = vec![SlotType::I64; 2];
        let function =
            Function { name: "entry".into(), parameters: 2, slots, ..Default::default() };
        let mut sketch = Sketch { module, function, input: 0, output: 1 };
        [sketch.input, sketch.output] = [0, 1].map(|slot| sketch.load(SlotType::I64, slot, 0));
        sketch
    }

    fn emit(&mut self, opcode: Opcode, ty: SlotType, inputs: &[Slot], numbers: &[i64]) -> Slot {
        let result = self.function.slots.len();
        self.function.slots.push(ty);
        self.function.code.push(Instruction::new(opcode, Some(result), inputs, numbers));
        result
    }

    fn effect(&mut self, opcode: Opcode, inputs: &[Slot], numbers: &[i64]) {
        self.function.code.push(Instruction::new(opcode, None, inputs, numbers));
    }

    fn constant(&mut self, element: Element, lanes: &[i64]) -> Slot {
        let kept = (u64::MAX >> (64 - 8 * element.bytes())) as i64;
        let lanes: Vec<i64> = lanes.iter().map(|lane| lane & kept).collect();
        self.emit(Opcode::Constant, vector(element, lanes.len()), &[], &lanes)
    }

    fn word(&mut self, value: i64) -> Slot {
        self.constant(Element::I64, &[value])
    }

    fn load(&mut self, ty: SlotType, handle: Slot, displacement: i64) -> Slot {
        self.emit(Opcode::Load, ty, &[handle; 2], &[0, displacement])
    }

    fn store(&mut self, value: Slot, handle: Slot, displacement: i64) {
        self.effect(Opcode::Store, &[handle, handle, value], &[0, displacement]);
    }

    fn local(&mut self, bytes: usize) -> Slot {
        self.function.locals.push(bytes);
        self.emit(Opcode::Local, SlotType::I64, &[], &[self.function.locals.len() as i64 - 1])
    }

    fn call(&mut self, import: Import, inputs: &[Slot]) {
        self.module.imports.push(import);
        self.effect(Opcode::CallImport, inputs, &[self.module.imports.len() as i64 - 1]);
    }

    /// Goes through the bytes of a file.
    fn finish(mut self) -> Result<Module> {
        self.effect(Opcode::Return, &[], &[]);
        self.module.functions.push(self.function);
        let module = Module::from_bytes(&self.module.to_bytes())?;
        assert_eq!(module, self.module);
        Ok(module)
    }

    /// Gives the output, which starts as 0xaa and is the same with each instruction set.
    fn run(self, host: &Host, input: &[u8], output_bytes: usize) -> Result<Vec<u8>> {
        let module = self.finish()?;
        let input = Buffer::from_fn(&[input.len() as i32], |at| input[at[0] as usize])?;
        let externs = Vec::from_iter(module.externs().cloned());
        let run = |code: Executable| {
            let parameters = module.parameters.clone();
            let compiled = Compiled::from_code(parameters, &externs, Box::new(code), host.clone())?;
            let mut output = Buffer::from_fn(&[output_bytes as i32], |_| 0xaa_u8)?;
            compiled.run(args! { "input" => &input, "output" => &mut output })?;
            Ok(output.to_vec())
        };
        let mut outcomes: Vec<Result<Vec<u8>>> =
            Executable::for_each_isa(&module).map(run).collect();
        assert!(outcomes.iter().all(|it| format!("{it:?}") == format!("{:?}", outcomes[0])));
        outcomes.remove(0)
    }
}

fn vector(element: Element, lanes: usize) -> SlotType {
    SlotType { element, lanes: lanes as u16 }
}

#[test]
fn the_specification_has_each_opcode_with_its_number_and_operands() {
    let specification = include_str!("../../../docs/bytecode.md");
    let rows = specification.lines().filter(|line| line.starts_with("| 0x"));
    let rows: Vec<_> = rows.map(|row| row.split('|').skip(1).take(3).collect::<String>()).collect();
    let opcodes = (0..=u8::MAX).filter_map(Opcode::from_number).map(|opcode| {
        let letters = String::from_utf8_lossy(opcode.operands());
        format!(" {:#04x}  `{}`  {letters} ", opcode as u8, opcode.name())
    });
    assert_eq!(rows, opcodes.collect::<Vec<_>>());
}
