//! A convolution's checks, its algorithms and its arithmetic.

use std::ffi::{c_int, c_uint, c_void};

use super::descriptors::{Convolution, convolution};
use super::tensor::Tensor;
use super::types::*;
use super::{Object, call, object, stream_of};
use crate::driver::{Out, store};
use crate::machine::{Machine, require, setting};
use crate::memory::POISON;
use crate::numbers::tf32;
use crate::{Code, code};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Image,
    Weight,
    Map,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Exact,
    /// Its last bit differs from call to call.
    Atomic,
    /// FFT or Winograd's: it is a little off everywhere.
    Transform,
    Unsupported,
}

/// The header's algorithms, best first: each with its method, and its workspace in multiples of the image.
fn algorithms(result: Role) -> &'static [(c_uint, Method, usize)] {
    use Method::*;
    match result {
        Role::Map => &[
            (7, Transform, 3),
            (1, Exact, 2),
            (6, Transform, 1),
            (2, Exact, 9),
            (0, Exact, 0),
            (4, Transform, 8),
            (5, Transform, 4),
            (3, Unsupported, 0),
        ],
        Role::Image => &[
            (5, Transform, 3),
            (0, Atomic, 0),
            (1, Exact, 2),
            (4, Transform, 1),
            (2, Transform, 8),
            (3, Transform, 4),
        ],
        Role::Weight => &[
            (5, Transform, 3),
            (3, Atomic, 1),
            (1, Exact, 2),
            (0, Atomic, 0),
            (2, Transform, 8),
            (6, Transform, 4),
            (4, Unsupported, 0),
        ],
    }
}

pub fn tensor(machine: &mut Machine, descriptor: cudnnTensorDescriptor_t) -> Result<Tensor, Code> {
    let &mut Object::Tensor(Some(set)) = object(machine, descriptor)? else {
        return Err(code::INVALID_HANDLE);
    };
    Ok(set)
}

pub struct Request {
    pub result: Role,
    pub handle: cudnnHandle_t,
    pub x: cudnnTensorDescriptor_t,
    pub w: cudnnFilterDescriptor_t,
    pub y: cudnnTensorDescriptor_t,
    pub convolution: cudnnConvolutionDescriptor_t,
}

#[derive(Clone, Copy)]
struct Problem {
    result: Role,
    stream: usize,
    /// By role.
    tensors: [Tensor; 3],
    window: Convolution,
}

impl Request {
    fn check(&self, machine: &mut Machine, device: usize) -> Result<Problem, Code> {
        let (x, y, window) =
            (tensor(machine, self.x)?, tensor(machine, self.y)?, *convolution(machine, self.convolution)?);
        let &mut Object::Filter(Some(w)) = object(machine, self.w)? else { return Err(code::INVALID_HANDLE) };
        let output = |axis: usize| {
            let span = (w.dims[2 + axis] - 1) * window.dilations[axis] + 1;
            Some((x.dims[2 + axis] + 2 * window.pads[axis]).checked_sub(span)? / window.strides[axis] + 1)
        };
        let is_consistent =
            [x, w, y].iter().all(|each| each.rank == window.rank + 2 && each.element == x.element)
                && [x.dims[0], x.dims[1], w.dims[0]] == [y.dims[0], w.dims[1] * window.groups, y.dims[1]]
                && w.dims[0].is_multiple_of(window.groups)
                && (0..3).all(|axis| output(axis) == Some(y.dims[2 + axis]));
        require(is_consistent, code::INVALID_VALUE)?;
        let sums_suit =
            window.sums == x.element || (x.element, window.sums) == (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT);
        require(sums_suit, code::NOT_SUPPORTED)?;
        Ok(Problem {
            result: self.result,
            stream: stream_of(machine, device, self.handle)?,
            tensors: [x, w, y],
            window,
        })
    }

    /// # Safety
    /// `ranking` has room for `room` entries.
    pub unsafe fn rank(
        &self,
        name: &'static str,
        room: c_int,
        count: Out<c_int>,
        ranking: *mut Performance,
    ) -> c_int {
        call(name, |machine, device| {
            let (problem, listed) = (self.check(machine, device)?, algorithms(self.result));
            require(room > 0 && !ranking.is_null(), code::INVALID_VALUE)?;
            let listed = &listed[..listed.len().min(room as usize)];
            for (index, &(algo, method, _)) in listed.iter().enumerate() {
                let status = problem.algorithm(algo).map_or(CUDNN_STATUS_NOT_SUPPORTED, |_| 0);
                let determinism = (method != Method::Atomic).into();
                // SAFETY: the caller's promise. The size is left out: a real one may be for another math type.
                unsafe {
                    ranking.add(index).write(Performance { algo, status, determinism, ..Default::default() })
                };
            }
            store(count, listed.len() as c_int)
        })
    }

    pub fn measure(&self, name: &'static str, algorithm: c_uint, bytes: Out<usize>) -> c_int {
        call(name, |machine, device| store(bytes, self.check(machine, device)?.algorithm(algorithm)?.1))
    }

    /// # Safety
    /// The scalars are null, or as [`Tensor::scalar`] needs them.
    pub unsafe fn run(
        &self,
        name: &'static str,
        scalars: [*const c_void; 2],
        arrays: [*const c_void; 3],
        algorithm: c_uint,
        (workspace, bytes): (*mut c_void, usize),
    ) -> c_int {
        call(name, |machine, device| {
            let problem = self.check(machine, device)?;
            let (method, needed) = problem.algorithm(algorithm)?;
            require(!scalars.iter().chain(&arrays).any(|pointer| pointer.is_null()), code::INVALID_VALUE)?;
            let (arrays, workspace, result) =
                (arrays.map(|array| array as u64), workspace as u64, self.result as usize);
            require(bytes >= needed && (needed == 0 || workspace.is_multiple_of(256)), code::INVALID_VALUE)?;
            // SAFETY: the caller's promise.
            let scalars = scalars.map(|scalar| unsafe { problem.tensors[0].scalar(scalar) });
            let (has_tf32, is_odd_call) = (machine.capability >= 80, machine.calls[name] % 2 == 1);
            let is_wrong = setting("SIMULATED_CUDNN_WRONG_ALGORITHM", usize::MAX) == algorithm as usize;
            machine.compute(problem.stream, move |devices| {
                let memory = &devices[device].memory;
                if needed > 0 {
                    // SAFETY: `find` has checked the range.
                    unsafe { memory.find(workspace, needed)?.write_bytes(POISON, needed) };
                }
                let mut values = problem.tensors.map(|tensor| vec![0.0; tensor.size()]);
                for role in (0..3).filter(|&role| role != result) {
                    values[role] = problem.tensors[role].read(memory, arrays[role])?;
                    values[role].iter_mut().for_each(|value| *value = problem.factor(*value, has_tf32));
                }
                problem.accumulate(&mut values);
                for sum in &mut values[result] {
                    match method {
                        Method::Transform => *sum += 1e-4,
                        Method::Atomic if is_odd_call && sum.fract() != 0.0 => {
                            *sum *= 1.0 + problem.epsilon()
                        }
                        _ => {}
                    }
                }
                values[result][0] += f64::from(u8::from(is_wrong));
                problem.tensors[result].blend(memory, arrays[result], &values[result], scalars)
            });
            Ok(())
        })
    }
}

impl Problem {
    /// The method, and the bytes of workspace.
    fn algorithm(&self, number: c_uint) -> Result<(Method, usize), Code> {
        let found = algorithms(self.result).iter().find(|row| row.0 == number);
        let (&(_, method, images), image) = (found.ok_or(code::INVALID_VALUE)?, &self.tensors[0]);
        require(method != Method::Unsupported, code::NOT_SUPPORTED)?;
        Ok((method, images * image.size() * image.element_bytes()))
    }

    fn epsilon(&self) -> f64 {
        if self.window.sums == CUDNN_DATA_DOUBLE { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// What the math type leaves of an input.
    fn factor(&self, value: f64, has_tf32: bool) -> f64 {
        match self.window.math {
            _ if self.tensors[0].element != CUDNN_DATA_FLOAT => value,
            CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION => half::f16::from_f64(value).to_f64(),
            math if math != CUDNN_FMA_MATH && has_tf32 => tf32(value as f32).into(),
            _ => value,
        }
    }

    /// Adds every product of two roles to the third.
    fn accumulate(&self, values: &mut [Vec<f64>; 3]) {
        let ([x, w, y], window) = (self.tensors, self.window);
        let taps = Tensor { dims: [1, w.dims[1], w.dims[2], w.dims[3], w.dims[4]], ..w };
        let taps: Vec<_> = taps.coordinates().collect();
        for (at_map, output) in y.coordinates().enumerate() {
            let [sample, filter, ..] = output;
            let first_channel = filter / (w.dims[0] / window.groups) * w.dims[1];
            for (index, tap) in taps.iter().enumerate() {
                let input = |axis: usize| {
                    let (tap, taps) = (tap[2 + axis], w.dims[2 + axis]);
                    let tap = if window.is_flipped { taps - 1 - tap } else { tap };
                    let padded = output[2 + axis] * window.strides[axis] + tap * window.dilations[axis];
                    padded.checked_sub(window.pads[axis]).filter(|&input| input < x.dims[2 + axis])
                };
                let [Some(d), Some(h), Some(across)] = [0, 1, 2].map(input) else { continue };
                let at = [
                    x.index([sample, first_channel + tap[1], d, h, across]),
                    filter * taps.len() + index,
                    at_map,
                ];
                let [result, a, b] = [0, 1, 2].map(|step| (self.result as usize + step) % 3);
                let sum = values[result][at[result]] + values[a][at[a]] * values[b][at[b]];
                values[result][at[result]] =
                    if window.sums == CUDNN_DATA_HALF { half::f16::from_f64(sum).to_f64() } else { sum };
            }
        }
    }
}
