use super::*;

fn shape(extents: &[i32], strides: &[i32]) -> Shape {
    let dim = |(&extent, &stride)| Dimension { min: 0, extent, stride };
    Shape::new(extents.iter().zip(strides).map(dim)).unwrap()
}

#[test]
fn a_shape_must_lie_inside_its_slice() {
    let data = [0, 1, 2, 3, 4, 5];
    let read = |shape| View::with_shape(&data, shape).map(|view| view.to_vec()).ok();
    assert_eq!(read(shape(&[3, 2], &[1, -3])), Some(vec![3, 4, 5, 0, 1, 2]));
    assert_eq!(read(shape(&[2, 2], &[0, 5])), Some(vec![0, 0, 5, 5]));
    assert_eq!(read(shape(&[0, 9], &[1, 1000])), Some(vec![]));
    assert_eq!(read(shape(&[], &[])), Some(vec![0]));
    assert_eq!(read(shape(&[3, 2], &[1, 4])), None);
    assert_eq!(read(shape(&[3, 2], &[-1, -4])), None);
    assert_eq!(read(shape(&[i32::MAX; 8], &[i32::MIN; 8])), None);
    assert!(View::<u8>::new(&[], &[]).is_err());
}

#[test]
fn impossible_shapes_are_refused() {
    assert!(Shape::dense(&[-1]).is_err());
    assert!(Shape::dense(&[2]).unwrap().with_mins(&[i32::MAX]).is_err());
    assert!(Shape::dense(&[2]).unwrap().with_mins(&[0, 0]).is_err());
    assert!(Shape::dense(&[1 << 16, 1 << 16, 2]).is_err());
    assert_eq!(Shape::dense(&[1 << 16, 1 << 16]).unwrap().len(), 1 << 32);
    assert!(Buffer::<f64>::new(&[i32::MAX, i32::MAX]).is_err());
    assert!(Buffer::zeros(Type::INDEX, Shape::default()).is_err());
}

#[test]
fn whatever_is_writable_has_distinct_elements() {
    let mut data = [0u8; 64];
    for a in -6..=6 {
        for b in -6..=6 {
            let Ok(mut view) = ViewMut::with_shape(&mut data, shape(&[3, 2], &[a, b])) else {
                continue;
            };
            view.fill_with(|at| (at[0] + 3 * at[1]) as u8);
            assert_eq!(view.to_vec(), [0, 1, 2, 3, 4, 5], "strides {a} and {b}");
        }
    }
    assert!(ViewMut::with_shape(&mut data, shape(&[3, 1, 2], &[-2, 0, 1])).is_ok());
    assert!(Buffer::<u8>::with_shape(shape(&[3, 2], &[1, 2])).is_err());
}

#[test]
fn an_owned_buffer_is_aligned_and_zero() {
    for strides in [[1, 5], [-1, -7]] {
        let buffer = Buffer::<u16>::with_shape(shape(&[5, 3], &strides)).unwrap();
        assert_eq!((buffer.as_ptr().addr() % 128, buffer.to_vec()), (0, vec![0; 15]));
    }
}

#[test]
fn views_rearrange_without_copying() -> Result<()> {
    let buffer = Buffer::from_fn(&[4, 3], |at| at[0] + 10 * at[1])?.with_mins(&[-1, 5])?;
    let part = buffer.view().crop(0, 0, 2)?.flip(1)?.transpose(0, 1)?;
    assert_eq!(part.to_vec(), [21, 11, 1, 22, 12, 2]);
    assert_eq!((part[[5, 0]], part.get(&[5, 2]), part.get(&[5])), (21, None, None));
    assert_eq!(part.as_slice(), None);
    assert_eq!(part.to_buffer()?.as_slice(), Some(&[21, 11, 1, 22, 12, 2][..]));
    for (d, min, extent) in [(0, -2, 1), (0, 2, 2), (1, 5, -1), (2, 0, 1), (0, i32::MAX, 2)] {
        assert!(buffer.view().crop(d, min, extent).is_err());
    }
    assert!(buffer.dynamic().typed::<u32>().is_err());
    Ok(())
}

#[test]
fn bytes_go_in_and_out_in_order() -> Result<()> {
    let mut buffer = Buffer::zeros(Type::U16, Shape::interleaved(2, 1, 2)?)?;
    let (bytes, mut written) = ([1, 0, 2, 0, 3, 0, 4, 1], Vec::new());
    buffer.read_from(&bytes[..]).unwrap();
    buffer.write_to(&mut written).unwrap();
    assert_eq!((written, buffer.typed::<u16>()?[[1, 0, 1]]), (bytes.to_vec(), 260));
    Ok(())
}

#[test]
fn bools_stay_valid() -> Result<()> {
    let mut bools = Buffer::<bool>::new(&[3])?;
    bools.read_from(&[0, 2, 255][..]).unwrap();
    assert_eq!(bools.as_bytes(), Some(&[0, 1, 1][..]));
    assert!(View::from_bytes(Type::BOOL, &[0, 2], Shape::dense(&[2])?).is_err());
    let aligned = Buffer::<u8>::new(&[9])?;
    assert!(
        View::from_bytes(Type::F32, &aligned.as_bytes().unwrap()[1..], Shape::default()).is_err()
    );
    Ok(())
}
