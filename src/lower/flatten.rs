//! Chooses the layout of each realization, and turns coordinates into positions in memory.

use super::arguments::Arguments;
use super::externs::{set_field, set_region};
use super::failure::{Code, check, message};
use super::footprint::Footprints;
use super::stage::Realized;
use super::stmt::{Bias, Block, For, Mode, Span, Stmt, branch};
use super::storage::{CACHE_LINE, StorageId, Storages};
use crate::Target;
use crate::ir::program::{Field, Service};
use crate::ir::{
    Dimension, Expr, ExprMap, Exprs, Linear, Memory, Op, Pipeline, Source, Type, deeper,
};
use rustc_hash::FxHashMap;

/// A realization whose size has a constant bound below this is always given that size.
const LARGEST_FIXED_SIZE: i128 = 1 << 18;
const LARGEST_ALLOCATION: i64 = 1 << 44;

/// Shorter rows are not padded to whole cache lines.
const SHORTEST_PADDED_ROW: i64 = 512;
/// Rows that lie a multiple of this apart compete for a few sets of the cache.
const CONFLICTING_STRIDE: i64 = 1024;

pub fn flatten(
    exprs: &mut Exprs,
    (pipeline, funcs, target): (&Pipeline, &[Realized], &Target),
    storages: &Storages,
    arguments: &Arguments,
    footprints: &Footprints,
    block: Block,
) -> Block {
    let (layouts, done) = Default::default();
    // A device and the virtual machine each know only the memory that the program allocated. And a
    // loan ends with its task, which beside an async Func is before the consumer runs.
    let has_forks = pipeline.funcs.iter().any(|func| func.schedule.asynchronous);
    let borrows_memoized = target.gpu.is_none() && !target.is_portable() && !has_forks;
    Flattener {
        exprs,
        pipeline,
        funcs,
        storages,
        arguments,
        footprints,
        borrows_memoized,
        layouts,
        done,
    }
    .block(block)
}

struct Flattener<'a> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    funcs: &'a [Realized],
    storages: &'a Storages,
    arguments: &'a Arguments,
    footprints: &'a Footprints,
    /// Whether a memoized result is read where the cache keeps it, or else copied out.
    borrows_memoized: bool,
    layouts: FxHashMap<StorageId, Layout>,
    done: ExprMap<Expr>,
}

struct Layout {
    /// Before folding.
    shape: Vec<Dimension<Expr>>,
    elements: Expr,
}

impl Flattener<'_> {
    fn block(&mut self, block: Block) -> Block {
        let mut flat = Vec::with_capacity(block.len());
        for mut stmt in block {
            match stmt {
                Stmt::Realize(storage) => self.allocate(storage, &mut flat),
                Stmt::Expose { descriptor, memory, region } => {
                    self.expose(descriptor, memory, region, &mut flat)
                }
                Stmt::Memoize { storage, key, eviction_key, body } => {
                    let body = self.block(body);
                    self.memoize(storage, key, eviction_key, body, &mut flat);
                }
                Stmt::Prefetch(element) if !self.is_laid_out(element) => {}
                _ => {
                    stmt.exprs_mut().into_iter().for_each(|e| *e = self.expr(*e));
                    for inner in stmt.blocks_mut() {
                        *inner = deeper(|| self.block(std::mem::take(inner)));
                    }
                    match stmt {
                        Stmt::For(each) => {
                            hoist_allocations(self.exprs, self.storages, each, &mut flat)
                        }
                        other => flat.push(other),
                    }
                }
            }
        }
        flat
    }

    fn is_laid_out(&self, element: Expr) -> bool {
        let Op::Element(memory) = self.exprs[element].op else { return false };
        self.footprints.regions.contains_key(&self.storages[memory].storage)
    }

    fn expr(&mut self, e: Expr) -> Expr {
        if !self.exprs.reads_memory(e) {
            return e;
        }
        if let Some(&flat) = self.done.get(&e) {
            return flat;
        }
        let node = self.exprs[e].clone();
        let mut operands: Vec<Expr> =
            deeper(|| node.operands.iter().map(|&operand| self.expr(operand)).collect());
        let flat = match node.op {
            Op::Element(memory) => {
                for (dim, (flat, &original)) in operands.iter_mut().zip(&node.operands).enumerate()
                {
                    *flat = self.confine(memory, dim, original, *flat);
                }
                let index = self.position(memory, &operands);
                self.exprs.make(Op::Load(memory), node.ty, &[index])
            }
            _ => self.exprs.with_operands(e, &operands),
        };
        self.done.insert(e, flat);
        flat
    }

    fn shape(&self, memory: Memory) -> Vec<Dimension<Expr>> {
        let layout = self.layouts.get(&self.storages[memory].storage);
        layout.map_or_else(|| self.arguments.assumed_shape(memory), |layout| &layout.shape).to_vec()
    }

    /// Clamps a coordinate to the memory, if its bounds were not trusted.
    fn confine(&mut self, memory: Memory, dim: usize, original: Expr, coordinate: Expr) -> Expr {
        let key = (self.storages[memory].storage, dim, original);
        if !self.footprints.untrusted.contains(&key) {
            return coordinate;
        }
        let Dimension { min, extent, .. } = self.shape(memory)[dim];
        let exprs = &mut *self.exprs;
        let span = Span::with_extent(exprs, min, extent);
        let clamped = exprs.clamp(coordinate, span.min, span.max);
        if clamped == coordinate || !exprs.reads_memory(coordinate) {
            return clamped;
        }
        // Partitioning cannot remove a clamp on data, so make it cheap: one unsigned min.
        let (below, above) = self.footprints.neighbours.get(&key).copied().unwrap_or_default();
        let min = exprs.offset(min, below);
        let (last, zero, most) = (
            exprs.offset(extent, -1 - below - above),
            exprs.index(0),
            exprs.index(i32::MAX.into()),
        );
        let parts = [exprs.sub(coordinate, min), exprs.clamp(last, zero, most)];
        let [from_min, last] = parts.map(|index| exprs.cast(Type::U32, index));
        let from_min = exprs.min(from_min, last);
        let from_min = exprs.cast(Type::INDEX, from_min);
        exprs.add(min, from_min)
    }

    fn position(&mut self, memory: Memory, coordinates: &[Expr]) -> Expr {
        let mut shape = self.shape(memory);
        let mut coordinates = coordinates.to_vec();
        if let Some((dim, factor)) = self.storages[self.storages[memory].storage].fold {
            let from_min = self.exprs.sub(coordinates[dim], shape[dim].min);
            (coordinates[dim], shape[dim].min) =
                (self.exprs.modulo(from_min, factor), self.exprs.index(0));
        }
        position(self.exprs, &shape, &coordinates)
    }

    fn allocate(&mut self, storage: StorageId, block: &mut Block) {
        let (Some(need), Source::Func(func)) =
            (self.footprints.regions.get(&storage), self.storages[storage].source)
        else {
            return;
        };
        let exprs = &mut *self.exprs;
        let (name, vars) = (&self.pipeline[func].name, &self.pipeline[func].vars);
        let bytes = self.pipeline[func].types.iter().map(|ty| ty.bytes() as i64).min().unwrap_or(1);
        let (zero, one, unused) = (exprs.index(0), exprs.index(1), exprs.not(need.when));
        let mut shape: Vec<_> = need
            .region
            .iter()
            .map(|span| Dimension { min: span.min, extent: span.extent(exprs), stride: zero })
            .collect();

        let mut sizes = Vec::new();
        for stored in &self.funcs[func.index()].layout {
            let mut size = shape[stored.dim].extent;
            if let Some((_, factor)) =
                self.storages[storage].fold.filter(|&(dim, _)| dim == stored.dim)
            {
                size = exprs.min(size, factor);
            } else if let Some(bound) = stored.bound {
                let what = format!(
                    "the storage of Func {name} along {} is bounded to ",
                    exprs.name(vars[stored.dim])
                );
                let message = message![exprs, what, bound, ", but ", size, " is needed"];
                let fits = exprs.le(size, bound);
                let fits = exprs.or(fits, unused);
                block.extend(check(exprs, fits, Code::StorageBoundTooSmall, &message));
                size = bound;
            }
            if let Some(alignment) = stored.alignment {
                let alignment = exprs.max(alignment, one);
                size = round_up(exprs, size, alignment);
            }
            sizes.push(size);
        }
        let mut room = LARGEST_FIXED_SIZE;
        for size in &mut sizes {
            let most = exprs.upper_bound(*size).max(1);
            room = if most <= room { room / most } else { 0 };
            *size = if room > 0 { exprs.index(most as i64) } else { exprs.max(*size, one) };
        }

        let mut total = exprs.float(Type::F64, bytes as f64);
        let (mut elements, mut is_padded) = (one, false);
        for (stored, &size) in self.funcs[func.index()].layout.iter().zip(&sizes) {
            if !is_padded && exprs.range(elements).max >= (SHORTEST_PADDED_ROW / bytes).into() {
                (elements, is_padded) = (pad(exprs, elements, bytes), true);
            }
            shape[stored.dim].stride = elements;
            elements = exprs.mul(elements, size);
            let size = exprs.cast(Type::F64, size);
            total = exprs.mul(total, size);
        }
        if exprs.range(elements).max > (LARGEST_ALLOCATION / bytes).into() {
            // The size is found again in floats, which cannot wrap. No allocator can meet the second choice.
            let (limit, impossible) =
                (exprs.float(Type::F64, LARGEST_ALLOCATION as f64), exprs.index(1 << 59));
            let fits = exprs.le(total, limit);
            elements = exprs.select(fits, elements, impossible);
        }
        if exprs.as_int(elements).is_none() {
            elements = exprs.select(need.when, elements, zero);
        }
        block.extend(
            self.storages[storage]
                .memories
                .iter()
                .map(|&memory| Stmt::Allocate { memory, elements }),
        );
        self.layouts.insert(storage, Layout { shape, elements });
    }

    fn expose(
        &mut self,
        descriptor: Expr,
        memory: Memory,
        mut region: Vec<Span>,
        block: &mut Block,
    ) {
        for (dim, span) in region.iter_mut().enumerate() {
            *span = span.map(|end| self.confine(memory, dim, end, end));
        }
        let index = self.position(memory, &region.iter().map(|span| span.min).collect::<Vec<_>>());
        let value = self.exprs.make(Op::Address(memory), Type::HANDLE, &[index]);
        let shape = self.shape(memory);
        let exprs = &mut *self.exprs;
        let (least, most) = (exprs.index(i32::MIN.into()), exprs.index(i32::MAX.into()));
        let mut fields: Vec<Expr> = shape.iter().map(|dimension| dimension.stride).collect();
        fields.extend(
            region
                .iter()
                .flat_map(|span| [span.min, span.max, span.extent(exprs)])
                .collect::<Vec<_>>(),
        );
        let fits: Vec<Expr> = fields
            .into_iter()
            .map(|e| Span { min: least, max: most }.covers(exprs, Span { min: e, max: e }))
            .collect();
        let fits = exprs.all(fits);
        let message = message![
            exprs,
            format!("{} is too large to pass to the host", self.storages[memory].name)
        ];
        block.extend(check(exprs, fits, Code::AllocationTooLarge, &message));
        block.push(Stmt::SetField { descriptor, field: Field::Host, value });
        set_region(exprs, descriptor, &region, block);
        block.extend(
            shape
                .iter()
                .enumerate()
                .map(|(dim, d)| set_field(exprs, descriptor, Field::Stride(dim), d.stride)),
        );
    }

    /// The cache holds whole allocations, so their shape is part of the key.
    fn memoize(
        &mut self,
        storage: StorageId,
        mut key: Vec<Expr>,
        eviction_key: Option<Expr>,
        mut body: Block,
        block: &mut Block,
    ) {
        let Some(layout) = self.layouts.get(&storage) else { return };
        let exprs = &mut *self.exprs;
        key.extend(layout.shape.iter().flat_map(|dimension| dimension.parts()));
        key.retain(|&part| exprs.as_bits(part).is_none());
        let (zero, null) = (exprs.index(0), exprs.int(Type::U64, 0));
        let (mut found, mut loans) = (exprs.bool(true), Vec::new());
        for &memory in &self.storages[storage].memories {
            let handle = exprs.make(Op::Address(memory), Type::HANDLE, &[zero]);
            let bytes = exprs.affine(layout.elements, self.storages[memory].ty.bytes() as i64, 0);
            let slot = memory.index();
            let (service, ty, arguments) = match self.borrows_memoized {
                true => (Service::Borrow { slot }, Type::HANDLE, [&[bytes], &key[..]].concat()),
                false => {
                    (Service::Recall { slot }, Type::BOOL, [&[handle, bytes], &key[..]].concat())
                }
            };
            let answer = exprs.local("remembered", ty);
            block.push(Stmt::Service { result: Some(answer), service, arguments });
            let arguments = [&[handle, bytes, eviction_key.unwrap_or(null)], &key[..]].concat();
            let service = Service::Remember { slot, evictable: eviction_key.is_some() };
            body.push(Stmt::Service { result: None, service, arguments });
            let mut hit = exprs.var(answer);
            if self.borrows_memoized {
                let address = exprs.reinterpret(Type::U64, hit);
                loans.push((memory, address));
                hit = exprs.lt(null, address);
            }
            found = exprs.and(found, hit);
        }
        for (memory, address) in loans {
            // The body writes every value of a tuple, also those that were found.
            let address = exprs.select(found, address, null);
            block.push(Stmt::Alias { memory, handle: exprs.reinterpret(Type::HANDLE, address) });
        }
        block.extend(branch(exprs, found, Bias::Unknown, Vec::new(), body));
    }
}

/// How many elements past the one at the mins a point lies.
///
/// The terms that vary are multiplied one by one, so that neighbouring accesses share them.
pub fn position(exprs: &mut Exprs, shape: &[Dimension<Expr>], coordinates: &[Expr]) -> Expr {
    let mut total = Linear::default();
    for (dimension, &coordinate) in shape.iter().zip(coordinates) {
        let mut fixed = exprs.difference(coordinate, dimension.min);
        let mut parts = fixed.extract(|atom, _| !exprs.is_uniform(atom)).terms;
        parts.push((exprs.index(1), std::mem::take(&mut fixed.constant)));
        parts.push((exprs.sum(&fixed), 1));
        for (part, coefficient) in parts {
            let product = exprs.mul(part, dimension.stride);
            total.add_scaled(&exprs.linear(product), coefficient);
        }
    }
    exprs.sum(&total)
}

fn round_up(exprs: &mut Exprs, size: Expr, multiple: Expr) -> Expr {
    let negated = exprs.affine(size, -1, 0);
    let shortfall = exprs.modulo(negated, multiple);
    exprs.add(size, shortfall)
}

/// Makes a long row start on a cache line, and not share its sets with the rows round it.
fn pad(exprs: &mut Exprs, row: Expr, bytes: i64) -> Expr {
    let [zero, line, shortest, conflicting] =
        [0, CACHE_LINE as i64, SHORTEST_PADDED_ROW, CONFLICTING_STRIDE]
            .map(|n| exprs.index(n / bytes));
    let aligned = round_up(exprs, row, line);
    let phase = exprs.modulo(aligned, conflicting);
    let conflicts = exprs.eq(phase, zero);
    let extra = exprs.select(conflicts, line, zero);
    let (is_long, padded) = (exprs.le(shortest, row), exprs.add(aligned, extra));
    exprs.select(is_long, padded, row)
}

/// Allocates once, outside a serial loop, what each iteration would allocate alike.
fn hoist_allocations(exprs: &Exprs, storages: &Storages, mut each: For, block: &mut Block) {
    let mut hoisted = Vec::new();
    let mut is_first = each.mode == Mode::Serial;
    each.body.retain(|stmt| match *stmt {
        // One that follows a check or a binding may rely on it.
        Stmt::Allocate { memory, elements }
            if is_first
                && !exprs.mentions(elements, each.counter)
                && storages.stack_bytes(exprs, memory, elements).is_none() =>
        {
            block.push(stmt.clone());
            hoisted.push(memory);
            false
        }
        Stmt::Free(memory) => !hoisted.contains(&memory),
        _ => {
            is_first &= matches!(stmt, Stmt::Allocate { .. } | Stmt::Produce { .. });
            true
        }
    });
    each.independent &= hoisted.is_empty();
    block.push(Stmt::For(each));
    block.extend(hoisted.into_iter().map(Stmt::Free));
}
