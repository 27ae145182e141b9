//! Checks what the pipeline and the facts say of the arguments, and then lets lowering assume it.

use super::{Arguments, PART_NAMES};
use crate::ir::{ArgumentId, DeclaredScalar, Dimension, Expr, Exprs, Pipeline, Prim, Type};
use crate::lower::Facts;
use crate::lower::assume::Assumptions;
use crate::lower::failure::{Code, check, message};
use crate::lower::inline::Inliner;

impl Arguments {
    /// An integer is clamped as well as checked, which tells every analysis its range.
    pub(super) fn assume_range(
        &mut self,
        exprs: &mut Exprs,
        name: &str,
        value: Expr,
        range: DeclaredScalar,
    ) -> Expr {
        let (ty, mut assumed) = (exprs.ty(value), value);
        let ends = [
            (range.min, "least", Code::ScalarTooSmall, Prim::Max),
            (range.max, "most", Code::ScalarTooLarge, Prim::Min),
        ];
        for (bits, side, code, clamp) in ends {
            let Some(bits) = bits else { continue };
            let bits = exprs.int(ty.with_kind(crate::ir::Kind::UInt), bits);
            let end = exprs.reinterpret(ty, bits);
            let holds =
                if clamp == Prim::Max { exprs.le(end, value) } else { exprs.le(value, end) };
            let message =
                message![exprs, format!("{name} must be at {side} "), end, ", but is ", value];
            self.requirements.extend(check(exprs, holds, code, &message));
            if ty.is_integer() && !ty.is_bool() {
                assumed = exprs.prim(clamp, &[assumed, end]);
            }
        }
        assumed
    }

    /// Each constraint is evaluated with those before it, constants first.
    pub(super) fn assume_shapes(
        &mut self,
        exprs: &mut Exprs,
        pipeline: &Pipeline,
        facts: &Facts,
        inliner: &mut Inliner,
        known: &mut Assumptions,
    ) {
        let mut equalities = Vec::new();
        for (index, argument) in pipeline.arguments.iter().enumerate() {
            let Some(buffer) = argument.buffer() else { continue };
            let given = facts.shapes.get(&ArgumentId::new(index)).map_or(&[][..], Vec::as_slice);
            let given: Vec<_> = given
                .iter()
                .map(|d| d.map(|part| part.map(|value| exprs.int(Type::I32, value))))
                .collect();
            // The buffers of a tuple hold one region.
            let tuple = pipeline
                .outputs
                .iter()
                .map(|&func| &pipeline[func].buffers)
                .find(|ids| ids[1..].contains(&ArgumentId::new(index)));
            let first = tuple
                .and_then(|ids| pipeline[ids[0]].buffer())
                .map_or(&[][..], |first| &first.shape);
            let alike: Vec<_> = first
                .iter()
                .map(|d| Dimension { stride: None, ..d.map(|var| Some(exprs.var(var))) })
                .collect();
            for values in [&buffer.constraints, &given, &alike] {
                for (dim, (vars, values)) in buffer.shape.iter().zip(values).enumerate() {
                    for ((var, value), part) in
                        vars.parts().into_iter().zip(values.parts()).zip(PART_NAMES)
                    {
                        let what = format!("buffer {} must have {part} ", argument.name);
                        equalities.extend(value.map(|value| (var, value, what, dim)));
                    }
                }
            }
        }
        equalities.sort_by_key(|equality| exprs.as_int(equality.1).is_none());
        let mut settled = Vec::new();
        for (var, declared, what, dim) in equalities {
            inliner.assume(known.clone());
            let (actual, value) = (exprs.var(var), inliner.uniform(exprs, declared));
            let message =
                message![exprs, what, value, format!(" in dimension {dim}, but has "), actual];
            // Compared as indices, since that is how addresses will use the value.
            let (exact, passed) = (inliner.index(exprs, declared), exprs.cast(Type::INDEX, actual));
            let agrees = exprs.eq(passed, exact);
            self.constraints.extend(check(exprs, agrees, Code::ConstraintViolated, &message));
            if !settled.contains(&var) && exprs.is_uniform(value) {
                settled.push(var);
                known.equate(actual, value);
            }
        }
    }

    pub(super) fn assume_requirements(
        &mut self,
        exprs: &mut Exprs,
        pipeline: &Pipeline,
        inliner: &mut Inliner,
        mut known: Assumptions,
    ) {
        inliner.assume(known.clone());
        for requirement in &pipeline.requirements {
            let condition = inliner.uniform(exprs, requirement.condition);
            let message: Vec<Expr> =
                requirement.message.iter().map(|&part| inliner.uniform(exprs, part)).collect();
            self.requirements.extend(check(exprs, condition, Code::RequirementFailed, &message));
            if exprs.is_uniform(condition) && exprs.as_bool(condition).is_none() {
                known.add(exprs, condition);
            }
        }
        inliner.assume(known);
    }
}
