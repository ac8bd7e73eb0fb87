use super::*;
use crate::cpu::testing::{assert_close, noise};

fn check<T: Real>(batch: usize, [rows, depth, columns]: [usize; 3], tolerance: f64) {
    let (left, right) = (noise::<T>(batch * rows * depth, 1), noise::<T>(batch * depth * columns, 2));
    let before = noise::<T>(batch * rows * columns, 3);
    for variant in 0..8 {
        let [flip_left, flip_right, accumulate] = [1, 2, 4].map(|bit| variant & bit != 0);
        let mut expected = Vec::new();
        for (index, before) in before.iter().enumerate() {
            let (item, row, column) = (index / columns / rows, index / columns % rows, index % columns);
            let terms = (0..depth).map(|step| {
                let a = if flip_left { step * rows + row } else { row * depth + step };
                let b = if flip_right { column * depth + step } else { step * columns + column };
                left[item * rows * depth + a].to_f64() * right[item * depth * columns + b].to_f64()
            });
            let start = if accumulate { before.to_f64() } else { 0.0 };
            expected.push(start + terms.sum::<f64>() + (index % 7) as f64);
        }
        let matrix = |data, rows, columns, flip| match flip {
            true => Matrix::new(data, columns, rows).transposed(),
            false => Matrix::new(data, rows, columns),
        };
        let (a, b) = (matrix(&left, rows, depth, flip_left), matrix(&right, depth, columns, flip_right));
        let finish = |row: usize, first: usize, values: &mut [T]| {
            for (index, value) in (row * columns + first..).zip(values) {
                *value += T::from_f64((index % 7) as f64);
            }
        };
        if batch == 1 && !flip_left {
            let mut actual = before.clone();
            Packed::new(b, None)
                .unwrap()
                .multiply(a, Output { data: &mut actual, accumulate, finish: Some(&finish) });
            assert_close(&actual, &expected, tolerance, &("packed", rows, depth, columns, variant));
        }
        if batch == 1 {
            let mut actual = before.clone();
            multiply(a, b, Output { data: &mut actual, accumulate, finish: None }).unwrap();
            finish(0, 0, &mut actual);
            assert_close(&actual, &expected, tolerance, &("unfinished", rows, depth, columns, variant));
        }
        let mut actual = before.clone();
        let output = Output { data: &mut actual, accumulate, finish: Some(&finish) };
        if batch == 1 { multiply(a, b, output) } else { multiply_batch(batch, a, b, output) }.unwrap();
        assert_close(&actual, &expected, tolerance, &(batch, rows, depth, columns, variant));
    }
}

#[test]
fn products_match_the_definition() {
    let edges =
        [[0, 3, 4], [3, 0, 4], [3, 4, 0], [1, 1, 1], [1, 300, 200], [3, 17, 5], [200, 300, 1], [9, 70, 3]];
    let blocks = [[7, 5, 33], [64, 100, 49], [13, 1100, 50], [50, 400, 196], [11, 20, 1301], [101, 65, 130]];
    let thin = [[7, 21, 2100], [2, 5000, 7], [1, 9000, 1], [20, 130, 90]];
    for shape in edges.into_iter().chain(blocks).chain(thin) {
        for batch in [1, 3] {
            check::<f32>(batch, shape, 1e-5);
            check::<f64>(batch, shape, 1e-13);
        }
    }
}
