//! Blurs a step from black to white, and then makes a mistake.

use hlpipe::{Buffer, Host};

fn main() -> hlpipe::Result<()> {
    let step = Buffer::from_fn(&[64, 48, 3], |at| if at[0] < 32 { 0u8 } else { 255 })?;
    let mut blurred = Buffer::<u8>::new(&[64, 48, 3])?;
    blur::blur(step.view(), blurred.view_mut())?;
    (28..36).for_each(|x| print!("{} ", blurred[[x, 0, 0]]));
    println!();

    let on_one_thread = blur::blur_with(&Host::new().threads(1))?;
    if let Err(error) = on_one_thread(step.view().flip(0)?, blurred.view_mut()) {
        println!("{error}");
    }
    Ok(())
}
