//! Calls the host and the runtime, which take addresses and trust them.

use super::descriptors::Exposed;
use super::link::Site;
use super::step::{Frame, Step};
use super::thread::Thread;
use crate::bytecode::module::Import;
use crate::bytecode::opcodes::{Element, MathFunction};
use crate::ir::program::{Parameter, Service};
use smallvec::SmallVec;
use std::ffi::CString;

/// What a function did wrong.
pub type Misdeed = &'static str;

/// A [`Kernel`](super::step::Kernel).
pub unsafe fn call(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract, by which the slots are those that the import takes.
    unsafe {
        let site = &thread.function.sites[(*step).immediate as usize];
        let mut words: SmallVec<[u64; 16]> =
            site.inputs.iter().flat_map(|&input| frame.lanes(input)).collect();
        let outcome = match &thread.executable.imports[site.ordinal] {
            Import::Math(function) => Ok(math(*function, site.inputs[0].ty.element, &words)),
            Import::Extern(function) => thread.call_host(site, &function.parameters, &mut words),
            Import::Service(service) => thread.call_service(site, service, &mut words),
        };
        match (outcome, site.result) {
            (Err(deed), _) => return thread.fault(deed),
            (Ok(word), Some(result)) => frame.fill(result, word.to_le_bytes().as_ptr()),
            (Ok(_), None) => {}
        }
        step.add(1)
    }
}

impl Thread<'_> {
    /// # Safety
    /// The site's request is for this service, and the words are those of its slots.
    unsafe fn call_service(
        &mut self,
        site: &Site,
        service: &Service,
        words: &mut [u64],
    ) -> Result<u64, Misdeed> {
        match service {
            Service::Lock if self.holds_lock => return Err("took a lock while it held one"),
            Service::Lock | Service::Unlock => self.holds_lock = *service == Service::Lock,
            Service::Recall { .. } | Service::Remember { .. } => {
                let memory = usize::try_from(words[1]).ok().and_then(|bytes| match service {
                    Service::Recall { .. } => self.regions.writable(words[0], bytes),
                    _ => self.regions.readable(words[0], bytes),
                });
                let memory = memory.filter(|memory| !memory.is_null());
                words[0] =
                    memory.ok_or("memoized memory that is not its own")?.expose_provenance() as u64;
            }
            Service::DebugToFile { .. } => {
                let exposed = Exposed::new(&self.regions, words[0], false)?;
                if exposed.descriptor.host.is_null() || exposed.repeats_elements() {
                    return Err("wrote out a buffer that has no memory, or too little");
                }
                // SAFETY: the descriptor has been checked.
                return Ok(unsafe { self.request(&site.request, &[exposed.address()]) });
            }
            _ => {}
        }
        // SAFETY: the one address that any of these takes has been checked.
        Ok(unsafe { self.request(&site.request, words) })
    }

    /// # Safety
    /// The site's request is for an extern that has these parameters, and there is a word for each.
    unsafe fn call_host(
        &mut self,
        site: &Site,
        parameters: &[Parameter],
        words: &mut [u64],
    ) -> Result<u64, Misdeed> {
        let (mut texts, mut buffers) = (Vec::new(), Vec::new());
        for (parameter, word) in parameters.iter().zip(&mut *words) {
            match parameter {
                Parameter::Scalar(ty) => *word &= u64::MAX >> (64 - ty.bits),
                Parameter::Text => {
                    *word = texts.push_mut(self.text(*word)?).as_ptr().expose_provenance() as u64;
                }
                Parameter::Input | Parameter::Output => {
                    let exposed =
                        Exposed::new(&self.regions, *word, *parameter == Parameter::Output)?;
                    if buffers.iter().any(|earlier| exposed.clashes_with(earlier)) {
                        return Err("passed an output that overlaps another buffer");
                    }
                    *word = buffers.push_mut(exposed).address();
                }
            }
        }
        // SAFETY: each text and descriptor is a copy that has been checked, and is still alive.
        let result = unsafe { self.request(&site.request, words) };
        buffers.iter().for_each(|buffer| buffer.take_answer(&self.regions));
        Ok(result)
    }

    fn text(&self, handle: u64) -> Result<CString, Misdeed> {
        let mut bytes = Vec::new();
        loop {
            let byte = self.regions.readable(handle.wrapping_add(bytes.len() as u64), 1);
            // SAFETY: the byte may be read.
            match unsafe { *byte.ok_or("passed a text that has no end")? } {
                0 => return Ok(CString::new(bytes).expect("it holds no zero")),
                byte => bytes.push(byte),
            }
        }
    }
}

/// The `libm` crate gives the same bits on every host, which C libraries do not.
fn math(function: MathFunction, element: Element, words: &[u64]) -> u64 {
    macro_rules! evaluate {
        ($F:ty) => {{
            type M = libm::Libm<$F>;
            let [a, b] = [words[0], words[words.len() - 1]].map(|word| <$F>::from_bits(word as _));
            match function {
                MathFunction::Sin => M::sin(a),
                MathFunction::Cos => M::cos(a),
                MathFunction::Tan => M::tan(a),
                MathFunction::Asin => M::asin(a),
                MathFunction::Acos => M::acos(a),
                MathFunction::Atan => M::atan(a),
                MathFunction::Atan2 => M::atan2(a, b),
                MathFunction::Sinh => M::sinh(a),
                MathFunction::Cosh => M::cosh(a),
                MathFunction::Tanh => M::tanh(a),
                MathFunction::Asinh => M::asinh(a),
                MathFunction::Acosh => M::acosh(a),
                MathFunction::Atanh => M::atanh(a),
                MathFunction::Exp => M::exp(a),
                MathFunction::Log => M::log(a),
                MathFunction::Pow => M::pow(a, b),
            }
            .to_bits()
        }};
    }
    if element == Element::F32 { evaluate!(f32).into() } else { evaluate!(f64) }
}
