//! Moves between planes and their columns, which hold a row of outputs for each tap. Neither is empty.

use super::lanewise::per_task;
use super::threads;
use super::window::Window;
use crate::dtype::Float;

/// Copies what each tap reads. The padding is zero.
pub fn unfold<T: Float>(window: &Window, planes: &[T], columns: &mut [T]) {
    let (outputs, stride, task) = (window.outputs(), window.0[2].stride, per_task(window.outputs()));
    threads::for_each_chunk(columns, task * outputs, |index, rows| {
        rows.fill(T::ZERO);
        for (row, at) in rows.chunks_mut(outputs).zip(index * task..) {
            let plane = &planes[at / window.taps() * window.inputs()..];
            for run in window.runs(at % window.taps(), 0..outputs) {
                let pairs =
                    row[run.position..][..run.len].iter_mut().zip(plane[run.input..].iter().step_by(stride));
                pairs.for_each(|(element, &pixel)| *element = pixel);
            }
        }
    });
}

/// The transpose of [`unfold`].
pub fn fold<T: Float>(window: &Window, columns: &[T], planes: &mut [T]) {
    let (outputs, stride) = (window.outputs(), window.0[2].stride);
    threads::for_each_chunk(planes, window.inputs(), |index, plane| {
        plane.fill(T::ZERO);
        for (tap, row) in
            columns[index * window.taps() * outputs..].chunks(outputs).take(window.taps()).enumerate()
        {
            for run in window.runs(tap, 0..outputs) {
                let pairs =
                    row[run.position..][..run.len].iter().zip(plane[run.input..].iter_mut().step_by(stride));
                pairs.for_each(|(&element, pixel)| *pixel += element);
            }
        }
    });
}
