fn main() -> hlpipe::Result<()> {
    hlpipe::aot::build("../blur.hlpipe", "blur", Default::default())
}
