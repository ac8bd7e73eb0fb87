use super::*;
use crate::cpu::testing::{any_window, assert_close, chooser, noise, transposed};
use crate::memory::derived::CacheKey;

/// Batch, groups, input and output channels, then `[input, kernel, stride, dilation, pad]` for each axis.
const CASES: &[([usize; 4], &[[usize; 5]])] = &[
    ([2, 1, 3, 5], &[[300, 5, 3, 2, 4]]),
    ([1, 1, 3, 8], &[[37, 7, 2, 1, 3], [75, 7, 2, 1, 3]]),
    ([3, 2, 6, 4], &[[5, 2, 1, 1, 1], [6, 3, 2, 1, 0], [7, 2, 1, 2, 3]]),
    ([1, 1, 70, 13], &[[7, 1, 1, 1, 0]; 2]),
    ([2, 2, 10, 14], &[[13, 1, 1, 1, 0]; 2]),
    ([5, 1, 9, 7], &[[3, 1, 1, 1, 0]; 2]),
    ([2, 1, 9, 7], &[[8, 1, 2, 1, 0]; 2]),
    ([2, 1, 130, 7], &[[14, 3, 2, 1, 1]; 2]),
    ([3, 1, 40, 2], &[[33, 5, 1, 1, 2]; 2]),
    // Winograd, with each size of tile and of padding, and in more than one round.
    ([1, 1, 70, 35], &[[14, 3, 1, 1, 1]; 2]),
    ([21, 1, 16, 70], &[[2, 3, 1, 1, 1]; 2]),
    ([2, 1, 17, 18], &[[9, 3, 1, 1, 0], [22, 3, 1, 1, 2]]),
    ([2, 1, 16, 16], &[[90, 3, 1, 1, 1]; 2]),
    ([7, 1, 200, 130], &[[4, 3, 1, 1, 1], [5, 3, 1, 1, 1]]),
    // Its other forms, with the threads on strips of their own and not, and in several stages.
    ([2, 1, 17, 18], &[[23, 5, 1, 1, 2], [20, 5, 1, 1, 4]]),
    ([1, 1, 150, 50], &[[17, 1, 1, 1, 0], [17, 7, 1, 1, 3]]),
    ([2, 1, 49, 70], &[[17, 7, 1, 1, 6], [19, 1, 1, 1, 0]]),
    ([1, 1, 50, 48], &[[30, 1, 1, 1, 0], [31, 3, 1, 1, 0]]),
    ([1, 1, 48, 200], &[[9, 3, 1, 1, 1], [8, 1, 1, 1, 0]]),
    // Depthwise with whole vectors of channels, in each shape that has a kernel of its own.
    ([2, 48, 48, 48], &[[9, 3, 1, 1, 1], [16, 3, 1, 1, 2]]),
    ([1, 16, 16, 16], &[[9, 3, 3, 2, 4], [30, 3, 2, 1, 1]]),
    ([2, 40, 40, 40], &[[4, 5, 1, 1, 2], [7, 5, 1, 1, 2]]),
    ([1, 32, 32, 32], &[[11, 5, 2, 1, 0], [19, 5, 2, 1, 1]]),
    // Depthwise, and depthwise with two filters for each channel.
    ([2, 19, 19, 19], &[[7, 3, 1, 1, 1]; 2]),
    ([1, 5, 5, 5], &[[70, 3, 2, 1, 1], [50, 5, 1, 2, 9]]),
    ([2, 3, 3, 3], &[[3000, 3, 1, 1, 2000]]),
    ([2, 4, 4, 8], &[[6, 3, 1, 1, 1]; 2]),
    // With the channels last: several bunches of panels, small groups, and joined taps with a stride beyond them.
    ([1, 1, 600, 150], &[[7, 1, 1, 1, 0]; 2]),
    ([1, 40, 160, 320], &[[9, 3, 1, 1, 1]; 2]),
    ([1, 1100, 1100, 1100], &[[4, 3, 2, 1, 1]; 2]),
    ([2, 1, 2, 70], &[[9, 2, 3, 1, 1], [30, 3, 4, 1, 2]]),
    // Direct, in several bands, with each mix of strides, and with a dilation.
    ([2, 3, 24, 15], &[[70, 3, 1, 1, 1], [61, 3, 1, 1, 1]]),
    ([2, 2, 18, 8], &[[71, 3, 2, 1, 1], [66, 5, 2, 1, 2]]),
    ([1, 1, 5, 6], &[[12, 4, 2, 1, 1], [11, 3, 1, 2, 2]]),
    ([3, 2, 8, 8], &[[9, 2, 1, 1, 0], [13, 3, 2, 1, 0]]),
    // Staged: in uneven rounds, in groups, with uneven phases on three axes, and with filters as wide as the input.
    ([5, 1, 26, 27], &[[60, 2, 1, 1, 1], [64, 2, 1, 2, 0]]),
    ([3, 2, 70, 68], &[[21, 3, 2, 1, 1], [17, 4, 2, 1, 1]]),
    ([2, 1, 17, 16], &[[7, 3, 2, 1, 1], [9, 3, 1, 1, 1], [20, 5, 3, 1, 2]]),
    ([3, 1, 1, 18], &[[20, 4, 1, 1, 1], [37, 37, 1, 1, 0]]),
    ([2, 1, 2, 3], &[[9, 3, 2, 1, 1], [4, 4, 1, 1, 0], [5, 5, 2, 1, 0]]),
    ([3, 35, 35, 35], &[[15, 5, 1, 1, 2], [14, 4, 1, 1, 1]]),
    ([2, 33, 33, 33], &[[9, 3, 2, 1, 1]; 2]),
    // Phases that need more padding after the input than before it: with joined taps, and for Winograd.
    ([1, 1, 16, 8], &[[8, 3, 2, 1, 1]; 3]),
    ([2, 1, 16, 8], &[[4096, 3, 2, 1, 1]]),
    ([7, 1, 16, 8], &[[11, 7, 2, 1, 1], [20, 7, 2, 1, 1]]),
    ([8, 1, 16, 8], &[[1, 3, 1, 2, 3], [16, 3, 2, 1, 1]]),
    ([2, 1, 26, 25], &[[20, 5, 2, 1, 1], [22, 6, 2, 1, 1]]),
    ([0, 1, 3, 4], &[[6, 3, 1, 1, 1]]),
    ([2, 1, 0, 4], &[[6, 3, 1, 1, 1]]),
];

fn cases() -> impl Iterator<Item = Convolution> {
    let listed = CASES.iter().map(|&([batch, groups, input_channels, output_channels], axes)| Convolution {
        batch,
        groups,
        input_channels,
        output_channels,
        window: Window::padded(axes),
    });
    listed.chain((0..300).map(|seed| {
        let mut choose = chooser(seed);
        let groups = choose(1..4);
        let [input_channels, output_channels] = [0; 2].map(|_| groups * [1, 1, 3, 17][choose(0..4)]);
        Convolution {
            batch: choose(1..4),
            groups,
            input_channels,
            output_channels,
            window: any_window(&mut choose, 3),
        }
    }))
}

/// The input, the weight and the output's gradient, which doubles as the residual.
fn operands<T: Real>(case: &Convolution) -> [Vec<T>; 3] {
    [
        noise(case.batch * case.input_channels * case.window.inputs(), 1),
        noise(case.output_channels * case.filter_len(), 2),
        noise(case.batch * case.output_channels * case.window.outputs(), 3),
    ]
}

/// The gradients of the input and the weight, and the output.
fn results<T: Real>(case: &Convolution) -> [Vec<T>; 3] {
    let [input, weight, gradient] = operands::<T>(case);
    let (scale, shift) = (noise(case.output_channels, 4), noise(case.output_channels, 5));
    let clamp = Some((-T::ONE, T::from_f64(30.0)));
    let epilogue = Epilogue {
        scale: Some(&scale),
        shift: Some(&shift),
        residual: Some(&gradient),
        accumulates: false,
        clamp,
    };
    let mut results = [&input, &weight, &gradient].map(|like| vec![T::from_f64(f64::NAN); like.len()]);
    case.data_gradient(&gradient, &weight, &mut results[0]).unwrap();
    case.weight_gradient(&input, &gradient, &mut results[1]).unwrap();
    case.forward(&input, Weights::plain(&weight), &mut results[2], &epilogue).unwrap();
    results
}

fn expected(case: &Convolution) -> [Vec<f64>; 3] {
    let [input, weight, gradient] = operands::<f64>(case);
    let (scale, shift) = (noise::<f64>(case.output_channels, 4), noise::<f64>(case.output_channels, 5));
    let mut results = [&input, &weight, &gradient].map(|like| vec![0.0; like.len()]);
    let (contacts, window) = (case.window.contacts(), case.window);
    let (channels, filters) = (case.input_channels / case.groups, case.output_channels / case.groups);
    for plane in 0..case.batch * case.output_channels {
        let filter = plane % case.output_channels;
        for channel in 0..channels {
            let source = plane / filters * channels + channel;
            for [output, tap, at] in &contacts {
                let (at, output) = (source * window.inputs() + at, plane * window.outputs() + output);
                let tap = (filter * channels + channel) * window.taps() + tap;
                results[0][at] += gradient[output] * weight[tap];
                results[1][tap] += gradient[output] * input[at];
                results[2][output] += input[at] * weight[tap];
            }
        }
        for output in plane * window.outputs()..(plane + 1) * window.outputs() {
            results[2][output] =
                (results[2][output] * scale[filter] + shift[filter] + gradient[output]).clamp(-1.0, 30.0);
        }
    }
    results
}

#[test]
fn values_and_gradients_match_the_definition() {
    for case in cases() {
        let (expected, single, double) = (expected(&case), results::<f32>(&case), results::<f64>(&case));
        for part in 0..3 {
            assert_close(&single[part], &expected[part], 2e-5, &(part, case));
            assert_close(&double[part], &expected[part], 1e-12, &(part, case));
        }
    }
}

/// The output of [`results`], by way of arrays whose channels come last.
fn output_with_channels_last(case: &Convolution, weights: Weights<f32>) -> Vec<f32> {
    let ([input, _, residual], channels) = (operands::<f32>(case), case.output_channels);
    let input = transposed(&input, case.input_channels, case.window.inputs());
    let residual = transposed(&residual, channels, case.window.outputs());
    let (scale, shift, clamp) = (noise(channels, 4), noise(channels, 5), Some((-1.0, 30.0)));
    let epilogue = Epilogue {
        scale: Some(&scale),
        shift: Some(&shift),
        residual: Some(&residual),
        accumulates: false,
        clamp,
    };
    let mut output = vec![f32::NAN; residual.len()];
    case.forward_channels_last(&input, weights, &mut output, &epilogue).unwrap();
    transposed(&output, case.window.outputs(), channels)
}

#[test]
fn channels_last_match_the_definition_however_the_weights_are_packed() {
    for case in cases().filter(Convolution::suits_channels_last) {
        let ([_, values, _], cache_key) = (&operands::<f32>(&case), CacheKey::default());
        let first = output_with_channels_last(&case, Weights::plain(values));
        assert_close(&first, &expected(&case)[2], 2e-5, &case);
        for (count, cache_key) in [(1, Some(&cache_key)), (3, Some(&cache_key)), (8, None)] {
            threads::set_count(count);
            assert!(output_with_channels_last(&case, Weights::kept(values, cache_key)) == first, "{case:?}");
        }
    }
}

#[test]
fn the_thread_count_changes_no_bit() {
    for case in cases() {
        let [one, three, eight] = [1, 3, 8].map(|count| {
            threads::set_count(count);
            results::<f32>(&case)
        });
        assert!(one == three && one == eight, "{case:?}");
    }
}

#[test]
fn the_clamp_keeps_nan() {
    let mut values = [f32::NAN, -1.0, 7.0, 3.0].repeat(5);
    Epilogue { clamp: Some((0.0, 6.0)), ..Epilogue::default() }.apply(0, 0, &mut values);
    assert!(values.chunks(4).all(|four| four[0].is_nan() && four[1..] == [0.0, 6.0, 3.0]));
}

#[test]
fn an_input_that_no_window_reads_leaves_the_weight_gradient_alone() {
    let window = Window::padded(&[[8, 3, 2, 1, 0]; 2]);
    let case = Convolution { batch: 1, groups: 1, input_channels: 4, output_channels: 4, window };
    let (mut input, mut gradient) = (vec![1.0; 4 * 64], vec![0.0; 4 * 4 * 9]);
    input[3 * 8 + 7] = f32::NAN;
    case.weight_gradient(&input, &[1.0; 4 * 9], &mut gradient).unwrap();
    assert_eq!(gradient, [9.0; 4 * 4 * 9]);
}

#[test]
fn a_dilated_head_over_many_channels_takes_little_scratch() {
    threads::set_count(2);
    let window = Window::padded(&[[128, 3, 1, 24, 24]; 2]);
    let case = Convolution { batch: 1, groups: 1, input_channels: 1024, output_channels: 19, window };
    assert!(case.forward_scratch() < 4 << 20);
}
