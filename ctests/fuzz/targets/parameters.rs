//! The parameters' parsers, and the operators behind them, forward and backward.
//!
//! The first line names an operator. Each other line is `key=value`, or else an input: the words are
//! a value to fill it with, a type and a shape.
#![no_main]

use std::ffi::{CString, c_int};
use std::ptr::{null, null_mut};

use mxkeel_fuzz::{Handle, MXNDArrayFree, Text, handles, ok, trial};

#[rustfmt::skip]
unsafe extern "C" {
    safe fn MXAutogradSetIsRecording(is_on: c_int, previous: &mut c_int) -> c_int;
    safe fn MXAutogradSetIsTraining(is_on: c_int, previous: &mut c_int) -> c_int;
    fn NNGetOpHandle(name: Text, operator: &mut Handle) -> c_int;
    fn MXAutogradMarkVariables(count: u32, variables: &Handle, requests: &u32, gradients: &Handle) -> c_int;
    fn MXAutogradBackward(count: u32, outputs: *const Handle, heads: *const Handle, retain: c_int) -> c_int;
    fn MXImperativeInvoke(
        operator: Handle, input_count: c_int, inputs: *const Handle, count: &mut c_int, outputs: &mut *const Handle,
        pair_count: c_int, keys: *const Text, values: *const Text,
    ) -> c_int;
}

/// Gives the outputs, or none if the call fails.
fn invoke(name: &str, inputs: &[Handle], pairs: &[(&str, &str)]) -> Vec<Handle> {
    let text = |text: &str| CString::new(text).unwrap_or_default();
    let pairs: Vec<_> = pairs.iter().map(|(key, value)| (text(key), text(value))).collect();
    let (keys, values): (Vec<_>, Vec<_>) =
        pairs.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr())).unzip();
    let (mut operator, mut count, mut outputs) = (null_mut(), 0, null());
    let (input_count, pair_count) = (inputs.len() as c_int, keys.len() as c_int);
    // SAFETY: the texts are C strings, and each list goes with its length.
    unsafe {
        let (inputs, keys, values) = (inputs.as_ptr(), keys.as_ptr(), values.as_ptr());
        let succeeded = ok(NNGetOpHandle(text(name).as_ptr(), &mut operator))
            && ok(MXImperativeInvoke(
                operator,
                input_count,
                inputs,
                &mut count,
                &mut outputs,
                pair_count,
                keys,
                values,
            ));
        handles(outputs, if succeeded { count as usize } else { 0 })
    }
}

fn input(line: &str) -> Vec<Handle> {
    invoke(
        "_full",
        &[],
        &["value", "dtype", "shape"].into_iter().zip(line.splitn(3, ' ')).collect::<Vec<_>>(),
    )
}

libfuzzer_sys::fuzz_target!(|call: &[u8]| trial(|| {
    let call = String::from_utf8_lossy(call);
    let (name, rest) = call.split_once('\n').unwrap_or((&call, ""));
    let pairs: Vec<_> = rest.lines().filter_map(|line| line.split_once('=')).collect();
    let [inputs, gradients] =
        [(); 2].map(|()| rest.lines().filter(|line| !line.contains('=')).flat_map(input).collect::<Vec<_>>());
    for (variable, gradient) in inputs.iter().zip(&gradients) {
        // SAFETY: each list has one element.
        ok(unsafe { MXAutogradMarkVariables(1, variable, &1, gradient) });
    }
    assert!(
        ok(MXAutogradSetIsTraining(call.len() as c_int % 2, &mut 0))
            && ok(MXAutogradSetIsRecording(1, &mut 0))
    );
    let outputs = invoke(name, &inputs, &pairs);
    assert!(ok(MXAutogradSetIsRecording(0, &mut 0)));
    // SAFETY: the list goes with its length.
    ok(unsafe { MXAutogradBackward(outputs.len() as u32, outputs.as_ptr(), null(), 0) });
    [inputs, gradients, outputs].concat().into_iter().for_each(|array| assert!(ok(MXNDArrayFree(array))));
}));
