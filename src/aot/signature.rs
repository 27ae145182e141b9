//! The order of a compiled function's parameters.

use crate::description::{USER_CONTEXT, is_ordered};
use crate::ir::{ArgumentId, Program, Type};
use crate::signature::position;
use crate::{Error, Parameter, Pipeline, Result, Role, Target};

/// The user context if there is one, the inputs in their author's order, and then the outputs.
pub struct Signature {
    /// Each with the pipeline's argument. A user context that the pipeline does not use has none.
    pub parameters: Vec<(Parameter, Option<ArgumentId>)>,
    pub has_user_context: bool,
}

impl Signature {
    pub fn new(pipeline: &Pipeline, target: &Target) -> Result<Signature> {
        let all = pipeline.parameters();
        let names = |wanted: fn(&Parameter) -> bool| {
            all.iter().filter(|parameter| wanted(parameter)).map(|p| &*p.name).collect::<Vec<_>>()
        };
        let mut order = match (&pipeline.declared.order, names(is_ordered)) {
            (Some(order), _) => order.iter().map(String::as_str).collect(),
            (None, inputs) if inputs.len() <= 1 => inputs,
            (None, inputs) => {
                return Err(Error::Argument(format!(
                    "a pipeline's file does not keep the order of its inputs (`{}`); give it with \
                     --inputs, or in a description beside the file",
                    inputs.join("`, `")
                )));
            }
        };
        let context = Parameter::new(USER_CONTEXT, Role::Scalar, Type::HANDLE, 0);
        let own = all.iter().find(|parameter| parameter.name == USER_CONTEXT);
        if let Some(other) = own.filter(|own| (own.role, own.ty) != (context.role, context.ty)) {
            return Err(other.error("has the name of the user context"));
        }
        if (own.is_some() || target.has("user_context")) && order.first() != Some(&USER_CONTEXT) {
            order.insert(0, USER_CONTEXT);
        }
        let has_user_context = order.first() == Some(&USER_CONTEXT);
        order.extend(names(|parameter| parameter.role == Role::Output));
        let parameters = order.into_iter().map(|name| match position(&all, name) {
            Ok(index) => (all[index].clone(), Some(ArgumentId::new(index))),
            Err(_) => (context.clone(), None),
        });
        Ok(Signature { parameters: parameters.collect(), has_user_context })
    }

    /// The program with an entry point that takes these parameters.
    pub fn arrange(&self, program: &Program) -> Program {
        let mut program = program.clone();
        let entry = program.functions.last_mut().expect("there is an entry point");
        let given = std::mem::take(&mut entry.parameters);
        for (_, argument) in &self.parameters {
            let value = argument.map_or_else(|| entry.value(Type::U64), |id| given[id.index()]);
            entry.parameters.push(value);
        }
        program
    }
}
