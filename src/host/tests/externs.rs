use super::*;

#[test]
fn a_function_is_called_only_as_it_was_registered() -> Result<()> {
    let host = Host::new().function("scale", |x: f32, by: i8| x * f32::from(by));
    let parameters = [Scalar(Type::F32), Scalar(Type::I8)];
    let rig = Rig::new(host.clone(), &import("scale", &parameters, Type::F32));
    assert_eq!(rig.call(&[1.5f32.to_bits().into(), 0xfe])?, u64::from((-3f32).to_bits()));

    let refusal = |imports: [Import; 1]| host.link(&imports, 0).err().unwrap().to_string();
    assert_eq!(
        refusal(import("scale", &[Text], Type::F32)),
        "the pipeline calls `scale(text) -> f32`, but the host registered `scale(f32, i8) -> f32`"
    );
    assert!(refusal(import("scale", &parameters, Type::F64)).contains("but the host registered"));
    assert!(refusal(import("abs", &[Scalar(Type::I32)], Type::I32)).contains("not registered"));
    Ok(())
}

#[test]
fn a_stage_answers_a_query_and_then_fills_its_output() -> Result<()> {
    let parameters = [Text, Scalar(Type::I32), Input, Output];
    let host = Host::new().stage("shift", &parameters, |stage| {
        let (by, x) = (stage.scalar::<i32>(1)?, stage.shape(3)?.dims()[0]);
        if by < 0 {
            return Err(Error::Run { code: 42, message: stage.text(0)?.into() });
        } else if stage.is_query() {
            return stage.require(2, &[x.min + by], &[x.extent]);
        }
        let input = stage.input::<bool>(2)?;
        stage.output::<u8>(3)?.fill_with(|at| 10 + u8::from(input[[at[0] + by]]));
        assert!(stage.output::<u8>(3).is_err(), "it is exclusive");
        Ok(())
    });
    let rig = Rig::new(host, &import("shift", &parameters, Type::I32));
    let (mut input_dims, mut output_dims) = ([dim(0, 0, 1)], [dim(2, 3, 1)]);
    let mut call = |by: i32, input: *mut u8, ty, output: *mut u8| {
        let input = describe(Type::BOOL, input, &mut input_dims);
        let output = describe(ty, output, &mut output_dims);
        rig.call(&[word(c"backwards"), by as u32 as u64, word(&input), word(&output)])
    };
    call(5, ptr::null_mut(), Type::U8, ptr::null_mut())?;
    // The last is what scratch memory might hold.
    let (mut input, mut output) = ([1, 0, 0xff], [0; 3]);
    let (from, to) = (input.as_mut_ptr(), output.as_mut_ptr());
    call(5, from, Type::U8, to)?;
    let expected = (42, "the extern function `shift` failed: backwards".into());
    assert_eq!(failure(call(-1, from, Type::U8, to)), expected);
    assert!(failure(call(5, from, Type::I8, to)).1.ends_with("holds i8, not u8"));
    assert_eq!((input_dims, output), ([dim(7, 3, 1)], [11, 10, 11]));
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_library_supplies_only_what_it_defines() -> Result<()> {
    use crate::runtime::Hooks;
    let directory = tempfile::tempdir().unwrap();
    let source = "#include <stdlib.h>\nint parse(const char *text) { return atoi(text); }\n";
    fs::write(directory.path().join("parse.c"), source).unwrap();
    let mut cc = std::process::Command::new("cc");
    cc.current_dir(&directory).args(["-shared", "-fPIC", "parse.c", "-o", "parse.so"]);
    assert!(cc.status().unwrap().success());
    // SAFETY: the library has no initializers, and its one function is called as it is declared.
    unsafe {
        assert!(Host::new().library(directory.path().join("parse.c")).is_err());
        let host = Host::new().library(directory.path().join("parse.so"))?;
        assert!(host.link(&import("atoi", &[Text], Type::I32), 0).is_err());
        let linked = host.link(&import("parse", &[Text], Type::I32), 0)?;
        drop(host);
        let parse = *linked.imports().cast::<extern "C" fn(*const std::ffi::c_char) -> i32>();
        assert_eq!(parse(c"31".as_ptr()), 31);
    }
    Ok(())
}
