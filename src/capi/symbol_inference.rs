//! Inferring a symbol's shapes and types.

use std::fmt::Display;

use super::arguments::narrow;
use super::prelude::*;
use super::returned::Buffer;
use crate::dtype::DType;
use crate::graph::{Graph, Inference, Inputs};
use crate::shape::PartialShape;

/// Reads `count` shapes whose dimensions are `data[offsets[i]..offsets[i + 1]]`.
pub unsafe fn read_shapes<I, D>(
    count: u32,
    offsets: *const I,
    data: *const D,
    names: [&str; 2],
) -> Result<Vec<PartialShape>>
where
    I: TryInto<usize> + Display + Copy,
    D: Into<i64> + Copy,
{
    let offsets = list!(offsets as names[0], if count == 0 { 0 } else { count as usize + 1 });
    let offsets = heap::try_collect(offsets.iter().map(|&offset| super::arguments::count(names[0], offset)))?;
    ensure!(offsets.is_sorted(), "the offsets in {} must not decrease", names[0]);
    let (data, numpy) =
        (list!(data as names[1], offsets.last().copied().unwrap_or(0)), Mode::current().numpy);
    heap::try_collect(
        offsets
            .windows(2)
            .map(|ends| PartialShape::decode(data[ends[0]..ends[1]].iter().map(|&dim| dim.into()), numpy)),
    )
}

/// Reads `count` names, and their shapes as [`read_shapes`] does. The last argument has the header's names.
pub unsafe fn read_named_shapes<'a, D: Into<i64> + Copy>(
    count: u32,
    keys: *mut *const c_char,
    offsets: *const u32,
    data: *const D,
    [keys_name, offsets_name, data_name]: [&str; 3],
) -> Result<Vec<(&'a str, PartialShape)>> {
    let keys = list!(keys as keys_name, count);
    // SAFETY: the caller's promise.
    let (keys, shapes) = unsafe {
        (
            super::arguments::texts(keys_name, keys)?,
            read_shapes(count, offsets, data, [offsets_name, data_name])?,
        )
    };
    heap::collect(keys.into_iter().zip(shapes))
}

/// A fact for each variable, from facts that go by `keys`, or else by position among the arguments.
unsafe fn place<F: Clone + Default>(
    graph: &Graph,
    keys: *mut *const c_char,
    facts: Vec<F>,
) -> Result<Vec<F>> {
    // For positional facts, Python passes an empty list of keys, whose memory is zeros.
    if !keys.is_null() && list!(keys, facts.len().min(1)).iter().all(|key| !key.is_null()) {
        let named = graph.by_name(texts!(keys, facts.len()).into_iter().zip(facts))?;
        return heap::collect(named.into_iter().map(Option::unwrap_or_default));
    }
    let count = graph.inputs(Inputs::Arguments).count();
    ensure!(facts.len() <= count, "the symbol has {count} arguments, but {} were given", facts.len());
    let mut placed = heap::filled(F::default(), graph.variables.len())?;
    graph.inputs(Inputs::Arguments).zip(facts).for_each(|((position, _), fact)| placed[position] = fact);
    Ok(placed)
}

/// Where one list of shapes goes: its length, the ranks, and the dimensions.
type ShapeList<N, R, D> = (*mut N, *mut *const R, *mut *mut *const D);

const LIST_NAMES: [[&str; 3]; 3] = [
    ["in_size", "in_ndim", "in_data"],
    ["out_size", "out_ndim", "out_data"],
    ["aux_size", "aux_ndim", "aux_data"],
];

/// -1, or 0 where that means unknown or the type has no sign.
fn unknown<T: TryFrom<i64> + Default>(numpy: bool) -> T {
    T::try_from(-i64::from(numpy)).unwrap_or_default()
}

unsafe fn infer_shapes<I, N, R, D>(
    (sym, count, keys, offsets, data): (SymbolHandle, u32, *mut *const c_char, *const I, *const D),
    lists: [ShapeList<N, R, D>; 3],
    (complete, is_partial): (*mut c_int, bool),
) -> Result<()>
where
    I: TryInto<usize> + Display + Copy,
    N: TryFrom<usize> + Copy,
    R: TryFrom<usize> + TryFrom<i64> + Default + Copy,
    D: TryFrom<usize> + TryFrom<i64> + Into<i64> + Default + Copy,
{
    let (graph, numpy) = (Graph::new(&sym.symbol()?)?, Mode::current().numpy);
    // SAFETY: the caller's promise.
    let shapes = Inference::new(
        &graph,
        unsafe {
            place(&graph, keys, read_shapes(count, offsets, data, ["arg_ind_ptr", "arg_shape_data"])?)
        }?,
        numpy,
    )?;
    let found = [
        heap::collect(shapes.inputs(Inputs::Arguments))?,
        heap::collect(shapes.outputs())?,
        heap::collect(shapes.inputs(Inputs::Auxiliary))?,
    ];
    for (list, (shapes, (size, ndim, data))) in found.into_iter().zip(lists).enumerate() {
        let (encode, names) =
            (|size: Option<usize>| size.map_or(Ok(unknown(numpy)), narrow::<D>), LIST_NAMES[list]);
        let dims = shapes.iter().flat_map(|shape| shape.dims().unwrap_or_default()).copied().map(encode);
        let ranks = shapes.iter().map(|shape| shape.rank().map_or(Ok(unknown(numpy)), narrow::<R>));
        let mut next = Buffer::Dims(list).fill(&heap::try_collect(dims)?)?.cast_const();
        let starts = heap::collect(shapes.iter().map(|shape| {
            let start = next;
            next = next.wrapping_add(shape.rank().unwrap_or(0));
            start
        }))?;
        out!(size as names[0]).set_count(shapes.len())?;
        out!(ndim as names[1]).set(Buffer::Ranks(list).fill(&heap::try_collect(ranks)?)?)?;
        out!(data as names[2]).set(Buffer::Starts(list).fill(&starts)?)?;
    }
    out!(complete).set((is_partial || shapes.is_complete()).into())
}

/// Infers what it can of the shapes of the arguments, the outputs and the auxiliary states. Given shape `i` is
/// `arg_shape_data[arg_ind_ptr[i]]` up to `arg_ind_ptr[i + 1]`, and belongs to `keys[i]`, or to argument `i` if
/// `keys` is null. An unknown rank or dimension is 0, or -1 with numpy shapes. `complete` says that none is left.
/// The dimensions of each list lie in one buffer, shape after shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_size: *mut usize,
    in_ndim: *mut *const c_int,
    in_data: *mut *mut *const i64,
    out_size: *mut usize,
    out_ndim: *mut *const c_int,
    out_data: *mut *mut *const i64,
    aux_size: *mut usize,
    aux_ndim: *mut *const c_int,
    aux_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false))
    })
}

/// As `MXSymbolInferShapeEx64`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_size: *mut usize,
    in_ndim: *mut *const c_int,
    in_data: *mut *mut *const i64,
    out_size: *mut usize,
    out_ndim: *mut *const c_int,
    out_data: *mut *mut *const i64,
    aux_size: *mut usize,
    aux_ndim: *mut *const c_int,
    aux_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true))
    })
}

/// As `MXSymbolInferShapeEx64`, with 32-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_size: *mut u32,
    in_ndim: *mut *const c_int,
    in_data: *mut *mut *const c_int,
    out_size: *mut u32,
    out_ndim: *mut *const c_int,
    out_data: *mut *mut *const c_int,
    aux_size: *mut u32,
    aux_ndim: *mut *const c_int,
    aux_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false))
    })
}

/// As `MXSymbolInferShapeEx`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_size: *mut u32,
    in_ndim: *mut *const c_int,
    in_data: *mut *mut *const c_int,
    out_size: *mut u32,
    out_ndim: *mut *const c_int,
    out_data: *mut *mut *const c_int,
    aux_size: *mut u32,
    aux_ndim: *mut *const c_int,
    aux_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true))
    })
}

/// As `MXSymbolInferShapeEx64`, with unsigned 32-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShape(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_size: *mut u32,
    in_ndim: *mut *const u32,
    in_data: *mut *mut *const u32,
    out_size: *mut u32,
    out_ndim: *mut *const u32,
    out_data: *mut *mut *const u32,
    aux_size: *mut u32,
    aux_ndim: *mut *const u32,
    aux_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false))
    })
}

/// As `MXSymbolInferShape`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_size: *mut u32,
    in_ndim: *mut *const u32,
    in_data: *mut *mut *const u32,
    out_size: *mut u32,
    out_ndim: *mut *const u32,
    out_data: *mut *mut *const u32,
    aux_size: *mut u32,
    aux_ndim: *mut *const u32,
    aux_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    let lists = [(in_size, in_ndim, in_data), (out_size, out_ndim, out_data), (aux_size, aux_ndim, aux_data)];
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        infer_shapes((sym, num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true))
    })
}

/// Infers what it can of the element types, as `MXSymbolInferShapeEx64` does of shapes. An unknown type is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferType(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_size: *mut u32,
    in_data: *mut *const c_int,
    out_size: *mut u32,
    out_data: *mut *const c_int,
    aux_size: *mut u32,
    aux_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    boundary(|| {
        let graph = Graph::new(&sym.symbol()?)?;
        let given = heap::try_collect(
            list!(arg_type_data, num_args).iter().map(|&code| DType::from_optional_code(code)),
        )?;
        // SAFETY: the C API's promise.
        let types = Inference::new(&graph, unsafe { place(&graph, keys, given) }?, Mode::current().numpy)?;
        let found = [
            heap::collect(types.inputs(Inputs::Arguments))?,
            heap::collect(types.outputs())?,
            heap::collect(types.inputs(Inputs::Auxiliary))?,
        ];
        let lists = [(in_size, in_data), (out_size, out_data), (aux_size, aux_data)];
        for (list, (types, (size, data))) in found.into_iter().zip(lists).enumerate() {
            let codes = heap::collect(types.iter().map(|dtype| dtype.map_or(-1, DType::code)))?;
            out!(size as LIST_NAMES[list][0]).set_count(codes.len())?;
            out!(data as LIST_NAMES[list][2]).set(Buffer::Types(list).fill(&codes)?)?;
        }
        out!(complete).set(types.is_complete().into())
    })
}

/// As `MXSymbolInferType`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferTypePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_size: *mut u32,
    in_data: *mut *const c_int,
    out_size: *mut u32,
    out_data: *mut *const c_int,
    aux_size: *mut u32,
    aux_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    // SAFETY: the same promise.
    match unsafe {
        MXSymbolInferType(
            sym,
            num_args,
            keys,
            arg_type_data,
            in_size,
            in_data,
            out_size,
            out_data,
            aux_size,
            aux_data,
            complete,
        )
    } {
        0 => boundary(|| out!(complete).set(1)),
        failed => failed,
    }
}
