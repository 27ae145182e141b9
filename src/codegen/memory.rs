//! Loads and stores, plain, masked, gathered and atomic.

use super::builder::{Builder, Built, Odds, Val, result_of};
use super::parts::Parts;
use crate::ir::{Kind, Prim, Type};
use inkwell::llvm_sys::core::LLVMBuildAtomicRMW;
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp as Rmw};
use inkwell::module::Linkage;
use inkwell::values::{AsValueRef, BasicValue, InstructionOpcode, InstructionValue};

impl<'c> Builder<'_, 'c> {
    /// `pointer + count * size`, wrapping.
    pub fn offset(&self, pointer: Val<'c>, count: Val<'c>, size: usize) -> Val<'c> {
        let element = self.context.i8_type().array_type(size as u32);
        let count = [count.raw.into_int_value()];
        // SAFETY: one index suits any element type.
        let address = unsafe { self.llvm.build_gep(element, pointer.pointer(), &count, "") };
        Val::new(address.built(), Type::HANDLE)
    }

    pub fn offset_bytes(&self, pointer: Val<'c>, bytes: usize) -> Val<'c> {
        if bytes == 0 {
            pointer
        } else {
            self.offset(pointer, self.int(Type::I64, bytes as i64), 1)
        }
    }

    /// Loads one part. A bool takes a byte.
    pub fn load(&self, pointer: Val<'c>, ty: Type) -> Val<'c> {
        if ty.is_bool() {
            let byte = self.load(pointer, ty.with_bits(8));
            return self.apply(Prim::Lt, self.int(byte.ty, 0), byte);
        }
        self.load_aligned(pointer, ty, ty.bytes())
    }

    pub fn load_aligned(&self, pointer: Val<'c>, ty: Type, alignment: usize) -> Val<'c> {
        let value = self.llvm.build_load(self.llvm_type(ty), pointer.pointer(), "").built();
        align(value.as_instruction_value().expect("a load is an instruction"), alignment);
        Val::new(value, ty)
    }

    /// Loads the field that lies this many bytes into a structure.
    pub fn load_field(&self, structure: Val<'c>, offset: usize, ty: Type) -> Val<'c> {
        self.load(self.offset_bytes(structure, offset), ty)
    }

    /// Stores one part. A bool takes a byte.
    pub fn store(&self, pointer: Val<'c>, value: Val<'c>) {
        let value =
            if value.ty.is_bool() { self.cast(value, value.ty.with_bits(8)) } else { value };
        self.store_aligned(pointer, value, value.ty.bytes());
    }

    pub fn store_aligned(&self, pointer: Val<'c>, value: Val<'c>, alignment: usize) {
        align(self.llvm.build_store(pointer.pointer(), value.raw).built(), alignment);
    }

    pub fn load_parts(&self, pointer: Val<'c>, ty: Type, mask: Option<&[Val<'c>]>) -> Parts<'c> {
        self.parts(ty, |part, ty, first| {
            let pointer = self.offset_bytes(pointer, first * ty.bytes());
            match mask {
                Some(mask) => self.load_masked(pointer, ty, mask[part]),
                None => self.load(pointer, ty),
            }
        })
    }

    pub fn store_parts(&self, pointer: Val<'c>, parts: &[Val<'c>], mask: Option<&[Val<'c>]>) {
        let mut bytes = 0;
        for (part, &value) in parts.iter().enumerate() {
            let pointer = self.offset_bytes(pointer, bytes);
            match mask {
                Some(mask) => self.store_masked(pointer, value, mask[part]),
                None => self.store(pointer, value),
            }
            bytes += value.ty.lanes() * value.ty.bytes();
        }
    }

    pub fn stream(&self, pointer: Val<'c>, parts: &[Val<'c>]) {
        let hint =
            self.context.metadata_node(&[self.context.i32_type().const_int(1, false).into()]);
        let mut bytes = 0;
        for value in parts {
            let store = self
                .llvm
                .build_store(self.offset_bytes(pointer, bytes).pointer(), value.raw)
                .built();
            let size = value.ty.lanes() * value.ty.bytes();
            store
                .set_alignment(size.min(self.target().vector_bytes()) as u32)
                .expect("parts are powers of two");
            store
                .set_metadata(hint, self.context.get_kind_id("nontemporal"))
                .expect("it is a node");
            bytes += size;
        }
    }

    fn load_masked(&self, pointer: Val<'c>, ty: Type, mask: Val<'c>) -> Val<'c> {
        let zero = self.int(ty, 0);
        if self.masks_natively(ty) {
            let arguments = [pointer, self.opaque_mask(mask, ty), zero];
            let call = self.call_intrinsic("llvm.masked.load", &[ty, Type::HANDLE], &arguments);
            return result_of(call, ty);
        }
        let partly = || {
            let copy = self.scratch(ty.lanes() * ty.bytes());
            self.store(copy, zero);
            self.copy_masked(copy, pointer, mask, ty);
            Some(self.load(copy, ty))
        };
        let value =
            self.choose(self.all(mask), Odds::Likely, || Some(self.load(pointer, ty)), partly);
        value.expect("both arms give one")
    }

    fn store_masked(&self, pointer: Val<'c>, value: Val<'c>, mask: Val<'c>) {
        let ty = value.ty;
        if self.masks_natively(ty) {
            let arguments = [value, pointer, self.opaque_mask(mask, ty)];
            self.call_intrinsic("llvm.masked.store", &[ty, Type::HANDLE], &arguments);
            return;
        }
        let wholly = || {
            self.store(pointer, value);
            None
        };
        let partly = || {
            let copy = self.scratch(ty.lanes() * ty.bytes());
            self.store(copy, value);
            self.copy_masked(pointer, copy, mask, ty);
            None
        };
        self.choose(self.all(mask), Odds::Likely, wholly, partly);
    }

    /// LLVM 22 can drop a mask of which it knows some lanes, and then touch memory that it must not.
    fn opaque_mask(&self, mask: Val<'c>, ty: Type) -> Val<'c> {
        let block = self.llvm.get_insert_block().expect("a block is being built");
        *self.hidden.borrow_mut().entry((block, mask, ty.bits)).or_insert_with(|| {
            let wide = self.convert(InstructionOpcode::SExt, mask, ty.with_kind(Kind::Int));
            self.apply_int(Prim::Lt, self.opaque(wide), 0)
        })
    }

    /// Where there is no instruction, LLVM would branch on every lane.
    fn masks_natively(&self, ty: Type) -> bool {
        let features = self.target().features;
        ty.is_vector() && (features.avx512 || features.avx && ty.bits >= 32)
    }

    fn copy_masked(&self, to: Val<'c>, from: Val<'c>, mask: Val<'c>, ty: Type) {
        const SYMBOL: &str = "hlpipe.copy_masked";
        if self.module.get_function(SYMBOL).is_none() {
            Builder::define(self.context, self.module, self.machine, SYMBOL, &COPY_MASKED)
                .write_copy_masked();
        }
        let size = self.int(Type::U64, ty.bytes() as i64);
        let callee = self.function_address(SYMBOL, Type::I32, &COPY_MASKED);
        self.call_for(Type::I32, callee, &[to, from, self.mask_bits(mask), size]);
    }

    /// Writes the function that copies each run of elements whose bits are set. Most masks have one.
    fn write_copy_masked(&self) {
        self.function.set_linkage(Linkage::Internal);
        let [to, from, bits, size] = self.parameters(COPY_MASKED);
        let any = |bits| self.apply(Prim::Lt, self.int(Type::U64, 0), bits);
        let copy_first_run = |bits| {
            // Adding the lowest set bit carries to just past its run.
            let lowest = self.apply(Prim::And, bits, self.unary(Prim::Neg, bits));
            let carried = self.apply(Prim::Add, bits, lowest);
            let [start, end] = [bits, carried]
                .map(|bits| self.apply(Prim::Mul, self.unary(Prim::TrailingZeros, bits), size));
            let [to, from] = [to, from].map(|base| self.offset(base, start, 1).pointer());
            let bytes = self.apply(Prim::Sub, end, start).raw.into_int_value();
            self.llvm.build_memcpy(to, 1, from, 1, bytes).built();
            let rest = self.apply(Prim::And, bits, carried);
            Some((rest, any(rest)))
        };
        let copy_runs = || {
            self.repeat(bits, copy_first_run);
            None
        };
        self.choose(any(bits), Odds::Unknown, copy_runs, || None);
        self.give(self.int(Type::I32, 0));
    }

    /// For each lane of a part, the element at its offset, an integer of up to 32 bits.
    pub fn gather(&self, pointer: Val<'c>, offsets: Val<'c>, size: usize, ty: Type) -> Val<'c> {
        let pieces: Vec<_> = if self.machine.has_fast_gather()
            && ty.bits == 32
            && size == 4
            && ty.lanes.is_multiple_of(8)
        {
            let offsets = self.cast(offsets, Type::I32.with_lanes(ty.lanes()));
            let eight =
                |first| self.gather_eight(pointer, self.slice(&[offsets], first..first + 8));
            let pieces = (0..ty.lanes()).step_by(8).map(eight);
            pieces.map(|piece| self.reinterpret(piece, ty.with_lanes(8))).collect()
        } else {
            let load =
                |offset| self.load_aligned(self.offset(pointer, offset, size), ty.element(), size);
            let (mut known, key) = (self.separated.borrow_mut(), (self.current_block(), offsets));
            let scalars = known.entry(key).or_insert_with(|| self.scalar_offsets(offsets));
            scalars.iter().copied().map(load).collect()
        };
        self.slice(&pieces, 0..ty.lanes())
    }

    fn gather_eight(&self, pointer: Val<'c>, offsets: Val<'c>) -> Val<'c> {
        let ty = offsets.ty;
        let arguments =
            [self.int(ty, 0), pointer, offsets, self.int(ty, -1), self.int(Type::I8, 4)];
        result_of(self.call_intrinsic("llvm.x86.avx2.gather.d.d.256", &[], &arguments), ty)
    }

    /// Each lane as an i64. Leaving the vector unit is the slow step, so they do it a word at a time.
    fn scalar_offsets(&self, offsets: Val<'c>) -> Vec<Val<'c>> {
        let (per_word, element) = (8 / offsets.ty.bytes(), offsets.ty.element());
        let count = offsets.ty.lanes().div_ceil(per_word);
        let words = self.slice(&[offsets], 0..per_word * count);
        let words = self.reinterpret(words, Type::new(element.kind, 64).with_lanes(count));
        let split = |index| {
            let mut word = self.slice(&[words], index..index + 1);
            (0..per_word).map(move |position| {
                if position > 0 {
                    word = self.apply_int(Prim::Shr, word, element.bits.into());
                }
                if position + 1 == per_word {
                    return Val { ty: Type::I64, ..word };
                }
                // Otherwise LLVM extracts each lane separately after all. And where it knows one to be
                // positive, version 22 can forget to clear the bits above it.
                word = self.opaque(word);
                self.cast(self.cast(word, element), Type::I64)
            })
        };
        (0..count).flat_map(split).take(offsets.ty.lanes()).collect()
    }

    pub fn atomic(&self, prim: Prim, pointer: Val<'c>, value: Val<'c>) {
        let operation = match prim {
            Prim::Add if value.ty.is_float() => Rmw::LLVMAtomicRMWBinOpFAdd,
            Prim::Add => Rmw::LLVMAtomicRMWBinOpAdd,
            Prim::Min if value.ty.is_signed() => Rmw::LLVMAtomicRMWBinOpMin,
            Prim::Max if value.ty.is_signed() => Rmw::LLVMAtomicRMWBinOpMax,
            Prim::Min => Rmw::LLVMAtomicRMWBinOpUMin,
            Prim::Max => Rmw::LLVMAtomicRMWBinOpUMax,
            Prim::And => Rmw::LLVMAtomicRMWBinOpAnd,
            Prim::Or => Rmw::LLVMAtomicRMWBinOpOr,
            Prim::Xor => Rmw::LLVMAtomicRMWBinOpXor,
            _ => unreachable!("{prim:?} is not atomic"),
        };
        // The end of the parallel loop orders these before any read.
        let ordering = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
        let (pointer, value) = (pointer.raw.as_value_ref(), value.raw.as_value_ref());
        // SAFETY: the builder is in a block, and the operands are live.
        unsafe {
            LLVMBuildAtomicRMW(self.llvm.as_mut_ptr(), operation, pointer, value, ordering, 0)
        };
    }

    /// Loads an integer that another thread may be storing.
    pub fn load_relaxed(&self, pointer: Val<'c>, ty: Type) -> Val<'c> {
        let value = self.load(pointer, ty);
        relax(value.raw.as_instruction_value().expect("a load is an instruction"));
        value
    }

    /// Stores an integer that another thread may be loading.
    pub fn store_relaxed(&self, pointer: Val<'c>, value: Val<'c>) {
        let store = self.llvm.build_store(pointer.pointer(), value.raw).built();
        align(store, value.ty.bytes());
        relax(store);
    }

    pub fn prefetch(&self, pointer: Val<'c>) {
        let [read, keep_near, data] = [0, 3, 1].map(|setting| self.int(Type::I32, setting));
        self.call_intrinsic("llvm.prefetch", &[Type::HANDLE], &[pointer, read, keep_near, data]);
    }
}

/// The destination, the source, the mask's bits and the size of an element.
const COPY_MASKED: [Type; 4] = [Type::HANDLE, Type::HANDLE, Type::U64, Type::U64];

fn align(access: InstructionValue, bytes: usize) {
    access.set_alignment(bytes as u32).expect("element sizes are powers of two");
}

fn relax(access: InstructionValue) {
    access
        .set_atomic_ordering(inkwell::AtomicOrdering::Monotonic)
        .expect("it is a load or a store");
}
