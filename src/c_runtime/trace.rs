//! Trace events through `halide_trace`.

use crate::hook::{Handler, USER_CONTEXT, UserContext, in_context};
use crate::messages::{self, c_text};
use crate::runtime::abi::{ElementType, code};
use crate::runtime::{Failure, TraceEvent, TraceKind, lock};
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{ptr, slice};

/// Halide's `halide_trace_event_t`.
#[repr(C)]
pub struct Event {
    func: *const c_char,
    /// The lanes, packed.
    value: *const u8,
    coordinates: *const i32,
    tag: *const c_char,
    ty: ElementType,
    kind: u32,
    parent: i32,
    value_index: u32,
    coordinate_count: i32,
}

type Trace = unsafe extern "C" fn(UserContext, *const Event) -> i32;

static TRACE: Handler<Trace> = Handler::new(halide_default_trace);
static NEXT_ID: AtomicI32 = AtomicI32::new(1);
static SINK: Mutex<Sink> = Mutex::new(Sink::Unchosen);

/// Where the default handler puts events.
enum Sink {
    Unchosen,
    Text,
    Packets(BufWriter<Box<dyn Write + Send>>),
}

/// Gives the id that the handler chose.
pub fn report(event: &TraceEvent) -> Result<i32, Failure> {
    let (func, tag, size) = (c_text(event.func), c_text(&event.tag), event.ty.bytes());
    // In words, so that the handler finds the lanes aligned.
    let mut value = vec![0u64; (event.values.len() * size).div_ceil(8)];
    for (lane, bits) in event.values.iter().enumerate() {
        value[lane * size / 8] |= bits << (lane * size % 8 * 8);
    }
    let event = Event {
        func: func.as_ptr(),
        value: if value.is_empty() { ptr::null() } else { value.as_ptr().cast() },
        coordinates: event.coordinates.as_ptr(),
        tag: tag.as_ptr(),
        ty: event.ty,
        kind: event.kind as u32,
        parent: event.parent,
        value_index: event.value_index,
        coordinate_count: event.coordinates.len() as i32,
    };
    // SAFETY: all that the event points to outlives the call.
    match unsafe { halide_trace(USER_CONTEXT.get(), &event) } {
        code::TRACE_FAILED => Err(Failure::new(code::TRACE_FAILED, "cannot write the trace")),
        id => Ok(id),
    }
}

fn write(event: &TraceEvent) -> io::Result<()> {
    let mut sink = lock(&SINK);
    if let Sink::Unchosen = *sink {
        let open = |path| File::options().create(true).append(true).open(path);
        *sink = match std::env::var_os("HL_TRACE_FILE") {
            Some(path) => Sink::Packets(BufWriter::new(Box::new(open(path)?))),
            None => Sink::Text,
        };
    }
    if let Sink::Packets(file) = &mut *sink {
        file.write_all(&event.packet())?;
        return if event.kind == TraceKind::EndPipeline { file.flush() } else { Ok(()) };
    }
    drop(sink);
    messages::print(&format!("{event}\n"));
    Ok(())
}

/// # Safety
/// The pointer is null, or to this many items.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// # Safety
/// The pointer is null, or to a C string.
unsafe fn text<'a>(start: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: the caller's promise.
    if start.is_null() { "".into() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy() }
}

weak! {
    fn halide_trace(context: UserContext, event: *const Event) -> i32 {
        // SAFETY: the handler takes what this function does.
        unsafe { TRACE.get()(context, event) }
    }

    fn halide_set_custom_trace(trace: Option<Trace>) -> Trace {
        TRACE.set(trace)
    }

    fn halide_default_trace(context: UserContext, event: *const Event) -> i32 {
        // SAFETY: the caller passes a valid event.
        let Event { ty, kind, parent, value_index, .. } = *unsafe { &*event };
        let Some(&kind) = TraceKind::ALL.get(kind as usize) else { return code::TRACE_FAILED };
        let lanes = if kind.has_value() { usize::from(ty.lanes) } else { 0 };
        // SAFETY: likewise.
        let (func, tag, value, coordinates) = unsafe {
            let event = &*event;
            let coordinates = items(event.coordinates, event.coordinate_count as usize).to_vec();
            (text(event.func), text(event.tag), items(event.value, lanes * ty.bytes()), coordinates)
        };
        let bits = |lane: &[u8]| lane.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let values = &value.chunks(ty.bytes().max(1)).map(bits).collect::<Vec<_>>();
        let (id, func) = (NEXT_ID.fetch_add(1, Relaxed), &func);
        let event = TraceEvent { id, parent, kind, func, ty, value_index, values, coordinates, tag };
        in_context(context, || write(&event)).map_or(code::TRACE_FAILED, |()| id)
    }

    fn halide_shutdown_trace() -> c_int {
        match std::mem::replace(&mut *lock(&SINK), Sink::Unchosen) {
            Sink::Packets(mut file) => file.flush().map_or(code::TRACE_FAILED, |()| 0),
            _ => 0,
        }
    }
}

#[cfg(unix)]
weak! {
    /// The file stays the caller's. Zero asks for text.
    fn halide_set_trace_file(descriptor: c_int) {
        *lock(&SINK) = match descriptor {
            ..0 => Sink::Unchosen,
            0 => Sink::Text,
            _ => {
                // SAFETY: the caller keeps it open, and it is leaked so that nothing here closes it.
                let file: File = unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) };
                Sink::Packets(BufWriter::new(Box::new(Box::leak(Box::new(file)))))
            }
        };
    }
}
