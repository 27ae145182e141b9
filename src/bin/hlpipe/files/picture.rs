//! PNG, JPEG, TIFF and PNM files, as buffers over (x, y) or (x, y, c).
//!
//! A sample keeps its meaning when its type changes: white is 255, 65535 or 1.0.

use anyhow::{Context, Result, bail, ensure};
use hlpipe::buffer::Strided;
use hlpipe::ir::Type;
use hlpipe::{Parameter, View, ViewMut};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::pnm::{GraymapHeader, PixmapHeader, PnmEncoder, PnmHeader, SampleEncoding};
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader};
use std::io::{Seek, Write};
use std::path::Path;

const JPEG_QUALITY: u8 = 95;

/// A decoded picture, and the form in which a parameter wants it.
pub struct Reader {
    pub extents: Vec<i32>,
    picture: DynamicImage,
}

impl Reader {
    /// Two dimensions get grey. Three get colour and any alpha, unless `channels` says otherwise.
    pub fn open(path: &Path, parameter: &Parameter, channels: Option<i32>) -> Result<Reader> {
        let rank = parameter.rank;
        check_form(parameter.ty, rank)?;
        let file = ImageReader::open(path)?.with_guessed_format()?;
        if file.format() == Some(ImageFormat::Jpeg) {
            ensure!(has_an_end(&std::fs::read(path)?), "the picture is cut short");
        }
        let mut decoder = file.into_decoder()?;
        image::Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);

        let mut extents = vec![picture.width().try_into()?, picture.height().try_into()?];
        match channels {
            None if rank == 2 => {}
            None => extents.push(3 + i32::from(picture.color().has_alpha())),
            Some(channels @ 1..=4) if rank == 3 => extents.push(channels),
            Some(_) => bail!("--channels takes 1 to 4, for a buffer of 3 dimensions"),
        }
        Ok(Reader { extents, picture })
    }

    pub fn read_into(self, buffer: ViewMut) -> Result<()> {
        let (ty, channels) = (buffer.ty(), channels_of(&buffer));
        let mut buffer = interleaved(buffer)?;
        if ty != Type::F32 {
            return Ok(
                buffer.read_from(convert(self.picture, channels, ty == Type::U16).as_bytes())?
            );
        }
        let samples = match channels {
            1 => self.picture.to_luma32f().into_raw(),
            2 => self.picture.to_luma_alpha32f().into_raw(),
            3 => self.picture.into_rgb32f().into_raw(),
            _ => self.picture.into_rgba32f().into_raw(),
        };
        Ok(buffer.read_from(bytemuck::cast_slice::<f32, u8>(&samples))?)
    }
}

pub fn write(buffer: View, extension: &str, out: &mut (impl Write + Seek)) -> Result<()> {
    let (ty, channels) = (buffer.ty(), channels_of(&buffer));
    check_form(ty, buffer.shape().rank())?;
    ensure!(!buffer.shape().is_empty(), "a picture cannot be empty");
    let advice = match channels {
        1..=4 => "use .png or .npy",
        _ => "dimension 2 holds the channels, so use .npy",
    };
    let allowed: &[i32] = match extension {
        "png" => &[1, 2, 3, 4],
        "tif" | "tiff" => &[1, 3, 4],
        "pgm" => &[1],
        "ppm" => &[3],
        _ => &[1, 3],
    };
    ensure!(
        allowed.contains(&channels),
        "a .{extension} file cannot hold {channels} channels; {advice}"
    );

    let picture = to_picture(buffer)?;
    match ImageFormat::from_extension(extension).context("unknown kind of picture")? {
        ImageFormat::Jpeg => convert(picture, channels, false)
            .write_with_encoder(JpegEncoder::new_with_quality(out, JPEG_QUALITY))?,
        ImageFormat::Pnm => {
            // The encoder has 16 bits for grey only.
            let picture = convert(picture, channels, channels == 1 && ty != Type::U8);
            picture.write_with_encoder(PnmEncoder::new(out).with_header(pnm_header(&picture)))?
        }
        format => picture.write_to(out, format)?,
    }
    Ok(())
}

/// Whether a JPEG file is whole. The decoder would paint what is missing grey, and say nothing.
fn has_an_end(jpeg: &[u8]) -> bool {
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // Segments of metadata are skipped, since a thumbnail in one has an end of its own.
    let mut rest = jpeg.get(2..).unwrap_or_default();
    while let [0xff, 0xc0..=0xfe, high, low, ..] = *rest {
        let length = usize::from(u16::from_be_bytes([high, low]));
        rest = rest.get(2 + length..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END_OF_IMAGE)
}

fn check_form(ty: Type, rank: usize) -> Result<()> {
    ensure!(
        [Type::U8, Type::U16, Type::F32].contains(&ty) && (2..=3).contains(&rank),
        "a picture is u8, u16 or f32 over (x, y) or (x, y, c), not {rank}-dimensional {ty}; use .npy"
    );
    Ok(())
}

fn channels_of<S>(buffer: &Strided<S>) -> i32 {
    buffer.shape().dims().get(2).map_or(1, |dim| dim.extent)
}

/// Puts the dimensions in the order that pictures are stored in: (c, x, y).
fn interleaved<S>(buffer: Strided<S>) -> hlpipe::Result<Strided<S>> {
    if buffer.shape().rank() == 3 { buffer.transpose(0, 2)?.transpose(1, 2) } else { Ok(buffer) }
}

/// The same picture with this many channels, of 16 bits if `deep` and otherwise of 8.
fn convert(picture: DynamicImage, channels: i32, deep: bool) -> DynamicImage {
    match (channels, deep) {
        (1, false) => picture.into_luma8().into(),
        (2, false) => picture.into_luma_alpha8().into(),
        (3, false) => picture.into_rgb8().into(),
        (_, false) => picture.into_rgba8().into(),
        (1, true) => picture.into_luma16().into(),
        (2, true) => picture.into_luma_alpha16().into(),
        (3, true) => picture.into_rgb16().into(),
        (_, true) => picture.into_rgba16().into(),
    }
}

/// Floats are clamped, and become 16 bits.
fn to_picture(buffer: View) -> Result<DynamicImage> {
    use DynamicImage::*;
    let (ty, channels, extents) = (buffer.ty(), channels_of(&buffer), buffer.shape().extents());
    let (width, height) = (extents[0] as u32, extents[1] as u32);
    let mut bytes = Vec::with_capacity(buffer.shape().len() * ty.bytes());
    interleaved(buffer)?.write_to(&mut bytes)?;
    let deep = |bytes: Vec<u8>| -> Vec<u16> {
        if ty == Type::U16 {
            return bytemuck::pod_collect_to_vec(&bytes);
        }
        let floats = bytes.as_chunks().0.iter().map(|&sample| f32::from_ne_bytes(sample));
        floats.map(|sample| (sample * f32::from(u16::MAX)).round() as u16).collect()
    };
    let picture = match (channels, ty != Type::U8) {
        (1, false) => ImageBuffer::from_raw(width, height, bytes).map(ImageLuma8),
        (2, false) => ImageBuffer::from_raw(width, height, bytes).map(ImageLumaA8),
        (3, false) => ImageBuffer::from_raw(width, height, bytes).map(ImageRgb8),
        (_, false) => ImageBuffer::from_raw(width, height, bytes).map(ImageRgba8),
        (1, true) => ImageBuffer::from_raw(width, height, deep(bytes)).map(ImageLuma16),
        (2, true) => ImageBuffer::from_raw(width, height, deep(bytes)).map(ImageLumaA16),
        (3, true) => ImageBuffer::from_raw(width, height, deep(bytes)).map(ImageRgb16),
        (_, true) => ImageBuffer::from_raw(width, height, deep(bytes)).map(ImageRgba16),
    };
    Ok(picture.expect("the buffer holds every sample"))
}

/// Left to itself, the encoder writes PAM, which few programs read.
fn pnm_header(picture: &DynamicImage) -> PnmHeader {
    let (width, height, encoding) = (picture.width(), picture.height(), SampleEncoding::Binary);
    let color = picture.color();
    let white = (1 << (color.bits_per_pixel() / u16::from(color.channel_count()))) - 1;
    if color.has_color() {
        PixmapHeader { encoding, width, height, maxval: white }.into()
    } else {
        GraymapHeader { encoding, width, height, maxwhite: white }.into()
    }
}
