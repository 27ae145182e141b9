//! Blurs a picture that is held in ordinary memory. Run it with `cargo run --example blur`.

use hlpipe::{Pipeline, Shape, View, args, jit};

fn main() -> hlpipe::Result<()> {
    let pipeline = Pipeline::from_bytes(include_bytes!("blur.hlpipe"))?;
    let blur = jit::compile(&pipeline)?;

    // Interleaved RGB, whose left half is black and whose right half is white.
    let (width, height) = (64, 48);
    let pixels: Vec<u8> = (0..width * height)
        .flat_map(|i| [if i % width < width / 2 { 0 } else { 255 }; 3])
        .collect();
    let input = View::with_shape(&pixels, Shape::interleaved(width, height, 3)?)?;

    let output = blur.realize(args! { "input" => &input }, &[width, height, 3])?.single::<u8>()?;
    let edge: Vec<u8> = (28..36).map(|x| output[[x, 0, 0]]).collect();
    println!("The edge is now {edge:?}");
    Ok(())
}
