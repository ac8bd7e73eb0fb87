//! What a monitor is told that a value is called, after the name of its node. Programs match these against patterns.

use crate::autograd::End;
use crate::engine::Op;

/// Of the operators whose one input is `data`, those that call it so in MXNet. The rest call it `input0`.
#[rustfmt::skip]
const NAMING_THEIR_INPUT: &[&str] = &[
    "_contrib_index_array", "_contrib_MultiBoxPrior", "_contrib_quadratic", "_image_normalize",
    "_image_to_tensor", "_np_all", "_np_any", "_np_diag", "_np_diagflat", "_np_diagonal", "_np_roll",
    "_np_trace", "_npi_diag_indices_from", "_npi_dsplit", "_npi_equal_scalar", "_npi_flip",
    "_npi_greater_equal_scalar", "_npi_greater_scalar", "_npi_hsplit", "_npi_less_equal_scalar",
    "_npi_less_scalar", "_npi_nan_to_num", "_npi_not_equal_scalar", "_npi_pad", "_npi_rot90", "_npi_tril",
    "_npi_unique", "_ravel_multi_index", "_split_v2", "_unravel_index", "all_finite", "col2im",
    "depth_to_space", "diag", "Dropout", "GridGenerator", "IdentityAttachKLSparseReg", "im2col",
    "L2Normalization", "log_softmax", "LRN", "MakeLoss", "moments", "Pad", "Pooling", "Pooling_v1", "repeat",
    "reverse", "SliceChannel", "space_to_depth", "squeeze", "SwapAxis", "tile",
];

pub fn of_input(op: &Op, position: usize) -> String {
    let name = op.name_of_input(position);
    match op.name() {
        "_npi_concatenate" | "_npi_hstack" | "_npi_dstack" => format!("data{position}"),
        "_np_atleast_1d" | "_np_atleast_2d" | "_np_atleast_3d" => format!("ary{position}"),
        own if name == "data" && op.lists_one_input() && !NAMING_THEIR_INPUT.contains(&own) => {
            "input0".into()
        }
        _ => name,
    }
}

/// MXNet has a node `NAME_backward`, which takes the gradients of the outputs and gives those of the inputs.
pub fn of_gradient(op: &Op, end: End) -> String {
    match end {
        End::Output(output) => format!("backward_input{output}"),
        End::Input(_) if (1..op.arity()).all(|input| op.is_auxiliary(input)) => "backward_output".into(),
        End::Input(input) => format!("backward_output{input}"),
    }
}
