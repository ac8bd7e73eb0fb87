use super::*;
use crate::cpu::window::Window;

fn bytes(len: usize, seed: u32) -> Vec<u8> {
    (0..len as u32)
        .map(|at| ((at + seed).wrapping_mul(at ^ 0x9E37_79B9).wrapping_mul(0x85EB_CA6B) >> 24) as u8)
        .collect()
}

fn check(geometry: Convolution, input: &[u8], weights: &[u8]) {
    let Convolution { batch, groups, input_channels, output_channels: filters, window } = geometry;
    let (channels, len) = (input_channels / groups, batch * window.outputs() * filters);
    let (weights, residual) = (bytemuck::cast_slice::<u8, i8>(weights), bytes(len, 3));
    for dtype in [DType::Int8, DType::Uint8] {
        let value = |byte: u8| if dtype == DType::Int8 { i32::from(byte as i8) } else { byte.into() };
        let mut sums = vec![0; len];
        for [output, tap, source] in window.contacts() {
            for (image, filter) in
                (0..batch).flat_map(|image| (0..filters).map(move |filter| (image, filter)))
            {
                let first = (image * window.inputs() + source) * input_channels
                    + filter / (filters / groups) * channels;
                let term = |at| {
                    value(input[first + at])
                        * i32::from(weights[(filter * channels + at) * window.taps() + tap])
                };
                sums[(image * window.outputs() + output) * filters + filter] +=
                    (0..channels).map(term).sum::<i32>();
            }
        }
        let split = if dtype == DType::Int8 { Method::SignedQuads } else { Method::SplitQuads };
        for method in
            [Method::Pairs, Method::Quads].into_iter().chain(channels.is_multiple_of(4).then_some(split))
        {
            let run = |epilogue: &Epilogue, output: &mut [u8]| {
                let weights = Weights { values: Values::Int8(weights), cache_key: None };
                run(
                    &Plan::new(&geometry, method),
                    Elements { bytes: input, dtype },
                    weights,
                    epilogue,
                    output,
                )
                .unwrap();
            };
            let [ones, zeros, small] = [1.0, 0.0, 1.0 / 512.0].map(|value| vec![value; filters]);
            let (mut floats, mut rounded) = (vec![f32::NAN; len], vec![0; len]);
            let plain = Epilogue {
                scale: &ones,
                shift: &zeros,
                residual: None,
                clamp: (f32::MIN, f32::MAX),
                is_float: true,
            };
            run(&plain, bytemuck::cast_slice_mut(&mut floats));
            assert!(
                floats.iter().zip(&sums).all(|(&a, &b)| a == b as f32),
                "{method:?} {dtype} {geometry:?}"
            );
            let added = Some((Elements { bytes: &residual, dtype }, 0.5));
            run(
                &Epilogue {
                    scale: &small,
                    shift: &ones,
                    residual: added,
                    clamp: (-128.0, 127.0),
                    is_float: false,
                },
                &mut rounded,
            );
            for ((&actual, &sum), &term) in rounded.iter().zip(&sums).zip(&residual) {
                let exact = (sum as f32 / 512.0 + 1.0 + 0.5 * value(term) as f32).clamp(-128.0, 127.0);
                assert_eq!(actual as i8, exact.round_ties_even() as i8, "{method:?} {dtype} {geometry:?}");
            }
        }
    }
}

#[test]
fn sums_are_exact_for_every_kind_of_window() {
    let windows: [&[[usize; 5]]; 9] = [
        &[[7, 1, 1, 1, 0], [7, 1, 1, 1, 0]],
        &[[9, 1, 2, 1, 0], [8, 1, 2, 1, 0]],
        &[[5, 1, 2, 1, 3], [4, 1, 3, 1, 1]],
        &[[23, 3, 1, 1, 1], [21, 3, 1, 1, 1]],
        &[[12, 7, 2, 1, 3], [11, 7, 2, 1, 3]],
        &[[9, 3, 1, 2, 2], [9, 2, 2, 3, 1]],
        &[[6, 1, 1, 1, 0], [9, 5, 1, 1, 2]],
        &[[130, 4, 1, 2, 3]],
        &[[4, 2, 2, 1, 1], [5, 3, 1, 1, 1], [4, 2, 1, 1, 0]],
    ];
    for window in windows.map(Window::padded) {
        for [groups, input_channels, output_channels] in [
            [1, 3, 5],
            [1, 18, 75],
            [1, 44, 75],
            [2, 8, 32],
            [3, 9, 27],
            [21, 21, 21],
            [72, 72, 72],
            [2, 2, 4],
        ] {
            let geometry = Convolution { batch: 2, groups, input_channels, output_channels, window };
            let weights = bytes(output_channels * input_channels / groups * window.taps(), 2);
            check(geometry, &bytes(2 * window.inputs() * input_channels, 1), &weights);
        }
    }
}

#[test]
fn the_longest_sum_of_the_largest_values_does_not_saturate() {
    let window = Window::padded(&[[2, 1, 1, 1, 0]]);
    let geometry = Convolution { batch: 1, groups: 1, input_channels: MAX_DEPTH, output_channels: 1, window };
    assert!(suits(&geometry) && !suits(&Convolution { input_channels: MAX_DEPTH + 1, ..geometry }));
    for (input, weight) in [(255, 128), (255, 127), (128, 128), (127, 128)] {
        check(geometry, &vec![input; 2 * MAX_DEPTH], &vec![weight; MAX_DEPTH]);
    }
}
