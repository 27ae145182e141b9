use super::*;
use std::path::Path;

/// Writes an i16 buffer that holds 1 to 6 in 3 columns, and is stored column by column.
fn debug(directory: &Path, path: &str) -> Result<u64> {
    let (mut elements, mut dims) = ([1i16, 4, 2, 5, 3, 6], [dim(0, 3, 2), dim(9, 2, 1)]);
    let buffer = describe(Type::I16, elements.as_mut_ptr(), &mut dims);
    let rig = Rig::new(Host::new().debug_directory(directory), &[]);
    rig.ask(Service::DebugToFile { path: path.into() }, &[word(&buffer)])
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn each_format_has_its_header_and_then_the_elements() {
    let directory = tempfile::tempdir().unwrap();
    let written = |name: &str| {
        debug(directory.path(), name).unwrap();
        fs::read(directory.path().join(name)).unwrap()
    };
    let elements = [1i16, 2, 3, 4, 5, 6].map(i16::to_le_bytes).concat();
    assert_eq!(written("f.tmp"), [&words(&[3, 2, 1, 1, 5])[..], &elements].concat());

    let dictionary =
        format!("{:117}\n", "{'descr': '<i2', 'fortran_order': False, 'shape': (2,3,)}");
    assert_eq!(
        written("f.npy"),
        [b"\x93NUMPY\x01\0v\0", dictionary.as_bytes(), &elements].concat()
    );

    let matrix = words(&[14, 72, 6, 8, 10, 1, 5, 8, 3, 2, 1, 1, b'f'.into(), 0, 3, 12]);
    assert_eq!(written("f.mat")[124..], [&b"\0\x01IM"[..], &matrix, &elements, &[0; 4]].concat());

    let tiff = written("f.tiff");
    let field = |tag: u32| {
        let entry = tiff[10..].chunks(12).find(|entry| entry[..4] == words(&[tag | 4 << 16]));
        u32::from_le_bytes(entry.unwrap()[8..].try_into().unwrap()) as usize
    };
    assert_eq!((field(256), field(257), field(279)), (3, 2, 12));
    assert_eq!(tiff[field(273)..], elements);
}

#[cfg(unix)]
#[test]
fn nothing_is_written_outside_the_directory() {
    use std::os::unix::fs::symlink;
    let outside = tempfile::tempdir().unwrap();
    let (inside, target) = (outside.path().join("inside"), outside.path().join("f.tmp"));
    fs::create_dir(&inside).unwrap();
    symlink(outside.path(), inside.join("up")).unwrap();
    symlink(&target, inside.join("link.tmp")).unwrap();
    for path in ["../f.tmp", "up/f.tmp", target.to_str().unwrap(), "..", ""] {
        assert_eq!(failure(debug(&inside, path)).0, -13, "{path}");
    }
    debug(&inside, "link.tmp").unwrap();
    debug(&inside, inside.join("absolute.tmp").to_str().unwrap()).unwrap();
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn a_trace_file_is_whole_when_the_pipeline_ends() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rig = Rig::new(Host::new().trace_to(file.reopen().unwrap()), &[]);
    for (event, parent) in [(TraceKind::BeginPipeline, 0), (TraceKind::EndPipeline, 1)] {
        let (name, tag) = ("f".into(), "".into());
        rig.ask(Service::Trace { name, event, ty: Type::I32, value_index: 0, tag }, &[parent])?;
    }
    let packet = |id, event, parent| words(&[32, id, 3, event, parent, 0, 0, b'f'.into()]);
    assert_eq!(fs::read(file).unwrap(), [packet(1, 8, 0), packet(2, 9, 1)].concat());
    Ok(())
}
