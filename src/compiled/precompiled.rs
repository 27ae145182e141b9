//! Runs code that a build script made.

use super::Arg;
use super::frame::Frame;
use crate::buffer::Strided;
use crate::host::Linked;
use crate::ir::program::Import;
use crate::runtime::abi::Entry;
use crate::runtime::{Runtime, cpu};
use crate::{Error, Host, Parameter, Result};
use std::sync::atomic::AtomicBool;

/// A pipeline whose code is linked into this program. The functions that `aot::build` writes use it.
pub struct Precompiled {
    entry: Entry,
    parameters: Vec<Parameter>,
    hooks: Linked,
    runtime: Runtime,
}

impl Precompiled {
    /// Takes the first variant whose features, which are joined by dashes, this CPU has.
    ///
    /// # Safety
    /// That version of hlpipe made each entry, for these parameters and those features and imports.
    pub unsafe fn new(
        host: &Host,
        version: &str,
        parameters: Vec<Parameter>,
        variants: &[(&str, Entry, &[Import])],
    ) -> Result<Precompiled> {
        let own = env!("CARGO_PKG_VERSION");
        if version != own {
            return Err(Error::Load(format!("hlpipe {version} made it, and this is {own}")));
        }
        let best = variants.iter().find(|(features, ..)| cpu::has_all(features));
        let &(_, entry, imports) =
            best.ok_or_else(|| Error::Load("this CPU runs none of its targets".into()))?;
        let (hooks, runtime) = (host.link(imports, 0)?, Runtime::new(host.resources()));
        Ok(Precompiled { entry, parameters, hooks, runtime })
    }

    /// Takes an argument for each parameter, in order.
    pub fn run(&self, args: &mut [Arg]) -> Result<()> {
        let count = self.parameters.len();
        if args.len() != count {
            return Err(Error::Argument(format!("it takes {count} arguments, not {}", args.len())));
        }
        args.iter().zip(&self.parameters).try_for_each(|(arg, parameter)| arg.check(parameter))?;
        let mut frame = Frame::new(&self.parameters, args)?;
        let argv = frame.argv();
        // SAFETY: the frame has the code's parameters and describes `args`, whose outputs are
        // exclusive, and the hooks were linked for it. It checks everything else itself.
        let entry = |context| unsafe { (self.entry)(context, argv) };
        let outcome = self.runtime.run(&self.hooks, &AtomicBool::new(false), entry);
        args.iter_mut().filter_map(Arg::view_mut).for_each(|mut v| Strided::repair_bools(&mut v));
        Ok(outcome?)
    }
}
