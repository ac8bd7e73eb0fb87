//! Listing, describing and calling operators.

use std::ffi::CString;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arguments::{self, Out};
use super::handles::{self, HandleKind};
use super::prelude::*;
use crate::autograd::{self, Inputs, Traceds};
use crate::engine::{Definition, registry};
use crate::memory::PerThread;
use crate::parameters::Argument;
use crate::sync::Once;

/// C strings that live as long as the process, and the list of pointers to them.
#[derive(Default)]
pub struct StaticTexts {
    _texts: Vec<CString>,
    addresses: Vec<usize>,
}

impl StaticTexts {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let texts: Vec<CString> =
            texts.into_iter().map(|text| CString::new(text).unwrap_or_default()).collect();
        Self {
            addresses: texts.iter().map(|text| text.as_ptr().expose_provenance()).collect(),
            _texts: texts,
        }
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    pub fn get(&self, index: usize) -> *const c_char {
        std::ptr::with_exposed_provenance(self.addresses[index])
    }

    pub fn pointer(&self) -> *mut *const c_char {
        self.addresses.as_ptr().cast_mut().cast()
    }
}

/// What frontends generate the function of an operator or an iterator from.
pub struct Description {
    /// The name and the summary, and then an operator's count parameter and return type.
    pub head: StaticTexts,
    pub names: StaticTexts,
    pub kinds: StaticTexts,
    pub descriptions: StaticTexts,
}

impl Description {
    pub fn new(head: &[&str], arguments: &[Argument]) -> Self {
        Self {
            head: StaticTexts::new(head.iter().copied()),
            names: StaticTexts::new(arguments.iter().map(|argument| argument.name)),
            kinds: StaticTexts::new(arguments.iter().map(|argument| argument.kind.as_str())),
            descriptions: StaticTexts::new(arguments.iter().map(|argument| argument.description)),
        }
    }
}

impl AtomicSymbolCreator {
    pub fn at(position: usize) -> Self {
        Self(std::ptr::without_provenance_mut(HandleKind::Operator.of_entry(position)))
    }

    fn position(self) -> Result<usize> {
        HandleKind::Operator.entry(self.0.addr(), registry::all().len())
    }

    pub fn definition(self) -> Result<&'static Definition> {
        Ok(&registry::all()[self.position()?])
    }

    fn description(self) -> Result<&'static Description> {
        static ALL: Once<Vec<Once<Description>>> = Once::new();
        let position = self.position()?;
        let all = ALL.get_or_init(|| registry::all().iter().map(|_| Once::new()).collect());
        let definition = &registry::all()[position];
        let head = [definition.name, definition.summary, definition.count_key, ""];
        Ok(all[position].get_or_init(|| Description::new(&head, &definition.arguments())))
    }
}

/// Lists every operator name, aliases included. The list is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListAllOpNames(out_size: *mut u32, out_array: *mut *mut *const c_char) -> c_int {
    static NAMES: Once<StaticTexts> = Once::new();
    boundary(|| {
        let names = NAMES.get_or_init(|| {
            let names = registry::all()
                .iter()
                .flat_map(|definition| definition.aliases.iter().chain([&definition.name]));
            StaticTexts::new(names.copied().collect::<std::collections::BTreeSet<_>>())
        });
        out!(out_size).set_count(names.len())?;
        out!(out_array).set(names.pointer())
    })
}

/// Lists every operator once. The list is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAtomicSymbolCreators(
    out_size: *mut u32,
    out_array: *mut *mut AtomicSymbolCreator,
) -> c_int {
    static HANDLES: Once<Vec<usize>> = Once::new();
    boundary(|| {
        let positions = 0..registry::all().len();
        let handles = HANDLES
            .get_or_init(|| positions.map(|position| HandleKind::Operator.of_entry(position)).collect());
        out!(out_size).set_count(handles.len())?;
        out!(out_array).set(handles.as_ptr().cast_mut().cast())
    })
}

/// Gives an operator's own name, which is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolName(
    creator: AtomicSymbolCreator,
    name: *mut *const c_char,
) -> c_int {
    boundary(|| out!(name).set(creator.description()?.head.get(0)))
}

/// Describes an operator and its arguments. An argument whose type starts with `NDArray` or `Symbol` is an
/// input. `key_var_num_args` names the parameter that counts a list of inputs, or is empty. All of it is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolInfo(
    creator: AtomicSymbolCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    key_var_num_args: *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let described = creator.description()?;
        out!(name).set(described.head.get(0))?;
        out!(description).set(described.head.get(1))?;
        out!(key_var_num_args).set(described.head.get(2))?;
        optional_out!(return_type).set(described.head.get(3))?;
        out!(num_args).set_count(described.names.len())?;
        out!(arg_names).set(described.names.pointer())?;
        out!(arg_type_infos).set(described.kinds.pointer())?;
        out!(arg_descriptions).set(described.descriptions.pointer())
    })
}

/// The outputs of a call: arrays that the caller passes in to be written, or else new ones that it gets back.
pub struct CallOutputs<'a> {
    count: Out<'a, c_int>,
    handles: Out<'a, *mut NDArrayHandle>,
    storage_types: Out<'a, *const c_int>,
    pub targets: SmallVec<[Arc<NDArray>; 6]>,
}

impl CallOutputs<'_> {
    #[inline(always)]
    pub unsafe fn new(
        num_outputs: *mut c_int,
        outputs: *mut *mut NDArrayHandle,
        out_stypes: *mut *const c_int,
    ) -> Result<Self> {
        let (count, handles, storage_types) = (out!(num_outputs), out!(outputs), optional_out!(out_stypes));
        let outputs = list!(outputs, 1)[0];
        let targets =
            if outputs.is_null() { SmallVec::new() } else { objects!(outputs, list!(num_outputs, 1)[0]) };
        ensure!(outputs.is_null() || !targets.is_empty(), "*outputs is not null, but *num_outputs is 0");
        Ok(Self { count, handles, storage_types, targets })
    }

    /// Gives the caller `results`, unless it passed targets.
    pub fn finish(self, mut results: impl ExactSizeIterator<Item = autograd::Traced>) -> Result<()> {
        static DENSE: [c_int; 256] = [0; 256];
        static FORMATS: [c_int; 3] = [0, 1, 2];
        /// Most calls have one output, whose list then needs no memory.
        static ONLY_OUTPUT: PerThread<usize> = PerThread::new();
        let count = results.len().max(self.targets.len());
        let format_of = |target: &Arc<NDArray>| target.describe(|_, format, _| format as c_int).unwrap_or(0);
        if count == 1
            && let Some(list) = ONLY_OUTPUT.with(|only| std::ptr::from_mut(only).cast())
        {
            let Some(result) = results.next() else {
                return self.storage_types.set(&FORMATS[format_of(&self.targets[0]) as usize]);
            };
            self.storage_types.set(&FORMATS[result.array.format() as usize])?;
            out!(list).set(NDArrayHandle::new(result)?)?;
            self.count.set(1)?;
            return self.handles.set(list);
        }
        let mut returned = Returned::new(Slot::Outputs);
        let results: autograd::Traceds = heap::collect_small(results)?;
        let formats = results
            .iter()
            .map(|result| result.array.format() as c_int)
            .chain(self.targets.iter().map(format_of));
        let is_dense = count <= DENSE.len() && formats.clone().all(|format| format == 0);
        self.storage_types.set(if is_dense {
            DENSE.as_ptr()
        } else {
            returned.list(heap::collect(formats)?)
        })?;
        let results = results.into_iter();
        if self.targets.is_empty() {
            self.count.set_count(count)?;
            self.handles
                .set(returned.list(NDArrayHandle::new_all(results.map(|result| Some(result.into())))?))?;
        }
        Ok(())
    }
}

/// As `MXImperativeInvokeEx`, without the storage types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvoke(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
) -> c_int {
    let no_types = std::ptr::null_mut();
    // SAFETY: the same promise.
    unsafe {
        MXImperativeInvokeEx(
            creator,
            num_inputs,
            inputs,
            num_outputs,
            outputs,
            num_params,
            param_keys,
            param_vals,
            no_types,
        )
    }
}

/// Runs an operator. If `*outputs` is null, it gets new arrays, which the caller must free. Otherwise the results
/// are written to the `*num_outputs` arrays there, which a failed call leaves as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvokeEx(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
    out_stypes: *mut *const c_int,
) -> c_int {
    boundary(|| {
        let (definition, handles, mut given) =
            (creator.definition()?, list!(inputs, num_inputs), Inputs::default());
        given.reserve(handles.len())?;
        handles::peek_at_inputs("inputs", handles, |input| input.traced().map(|traced| given.push(traced)))?;
        // SAFETY: the C API's promise.
        let outputs = unsafe { CallOutputs::new(num_outputs, outputs, out_stypes) }?;
        let mut pairs = SmallVec::new();
        let texts =
            [("param_keys", list!(param_keys, num_params)), ("param_vals", list!(param_vals, num_params))];
        // SAFETY: the C API's promise.
        unsafe { arguments::add_pairs(texts, &mut pairs) }?;
        let mut results = Traceds::new();
        autograd::invoke(definition, &pairs, &mut given, &outputs.targets, &mut results)?;
        super::callback::note_outcome(None);
        outputs.finish(results.drain(..))
    })
}

/// Lists the functions of the API that came before operators. There are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListFunctions(out_size: *mut u32, out_array: *mut *mut FunctionHandle) -> c_int {
    boundary(|| {
        out!(out_array).set(std::ptr::dangling_mut())?;
        out!(out_size).set(0)
    })
}
