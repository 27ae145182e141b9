//! The kernels that jump, call and allocate. Each is a [`Kernel`](super::step::Kernel), and relies on
//! that contract: its slots have the types that the verifier demands, and its jumps stay in the code.

use super::link::Site;
use super::regions::Origin;
use super::step::{Frame, Place, Step, next};
use super::thread::Thread;

pub unsafe fn finish(_: *const Step, _: Frame, thread: &mut Thread) -> *const Step {
    thread.finish(0)
}

pub unsafe fn fail(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    match unsafe { frame.get((*step).inputs[0]) } {
        0 => thread.fault("failed with the code 0"),
        status => thread.finish(status),
    }
}

pub unsafe fn branch(step: *const Step, _: Frame, _: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe { step.byte_offset((*step).immediate as isize) }
}

pub unsafe fn branch_unless(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        match frame.get::<u8>((*step).inputs[0]) {
            0 => branch(step, frame, thread),
            _ => next(step, frame, thread),
        }
    }
}

pub unsafe fn repeat(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        let Step { result, inputs: [counter, end, _], .. } = *step;
        let (counter, end) = (frame.get::<i64>(counter).wrapping_add(1), frame.get::<i64>(end));
        frame.set(result, counter);
        if counter < end { branch(step, frame, thread) } else { next(step, frame, thread) }
    }
}

pub unsafe fn call(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract, by which the arguments suit the callee.
    unsafe {
        let Site { ordinal, inputs, .. } = &thread.function.sites[(*step).immediate as usize];
        let callee = &thread.executable.functions[*ordinal];
        match thread.call(callee, |_, own| pass(frame, inputs, own, &callee.parameters)) {
            0 => step.add(1),
            status => thread.finish(status),
        }
    }
}

pub unsafe fn parallel(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    if thread.holds_lock || thread.fuel.is_some() {
        return thread.fault("began a parallel loop while it held a lock, or in a bounds query");
    }
    // SAFETY: the kernel's contract, by which the arguments suit the callee after its two bounds.
    unsafe {
        let Site { ordinal, inputs, .. } = &thread.function.sites[(*step).immediate as usize];
        let callee = &thread.executable.functions[*ordinal];
        let count = frame.get::<i64>(inputs[0].offset).max(0);
        let status = thread.parallel(callee, count, &|own, part| {
            own.set(callee.parameters[0].offset, part[0]);
            own.set(callee.parameters[1].offset, part[1]);
            pass(frame, &inputs[1..], own, &callee.parameters[2..]);
        });
        if status == 0 { step.add(1) } else { thread.finish(status) }
    }
}

/// # Safety
/// Each argument and its parameter are slots of one type in their frames.
unsafe fn pass(caller: Frame, arguments: &[Place], callee: Frame, parameters: &[Place]) {
    for (argument, &parameter) in arguments.iter().zip(parameters) {
        // SAFETY: the caller's promise.
        unsafe { callee.fill(parameter, caller.at(argument.offset)) };
    }
}

pub unsafe fn data(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        frame.set((*step).result, thread.regions.handle(1 + (*step).immediate as usize));
        next(step, frame, thread)
    }
}

pub unsafe fn local(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        let id = thread.first_local + (*step).immediate as usize;
        frame.set((*step).result, thread.regions.handle(id));
        next(step, frame, thread)
    }
}

pub unsafe fn allocate(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract. The memory is ours until it leaves the table.
    unsafe {
        let bytes = frame.get::<i64>((*step).inputs[0]);
        let memory = Some(thread.allocate(bytes)).filter(|memory| !memory.is_null());
        let handle = memory.and_then(|at| thread.regions.add(at, bytes as usize, Origin::Heap));
        if let (Some(memory), None) = (memory, handle) {
            thread.free(memory);
        }
        frame.set((*step).result, handle.unwrap_or(0));
        next(step, frame, thread)
    }
}

pub unsafe fn free(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        let Some(memory) = thread.regions.free(frame.get((*step).inputs[0])) else {
            return thread.fault("freed what it had not allocated");
        };
        thread.free(memory);
        next(step, frame, thread)
    }
}
