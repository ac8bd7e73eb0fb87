//! The key-value store.

use std::sync::Arc;

use super::arguments::{c_string, narrow, utf8};
use super::boundary::guard;
use super::callback::{UserData, c_text, call_out};
use super::handles::get_all;
use super::prelude::*;
use crate::array::Array;
use crate::kvstore::{Compression, KVStore, Key, Role};

/// A key as the caller passes it.
trait RawKey: Copy {
    unsafe fn read(self, list: &str) -> Result<Key>;
}

impl RawKey for c_int {
    unsafe fn read(self, _: &str) -> Result<Key> {
        Ok(Key::Number(self))
    }
}

impl RawKey for *const c_char {
    unsafe fn read(self, list: &str) -> Result<Key> {
        ensure!(!self.is_null(), "the argument {list} holds a null key");
        // SAFETY: the caller's promise.
        heap::string(utf8(list, unsafe { c_string(list, self) }?)?).map(Key::Name)
    }
}

const USUAL_NAMES: [&str; 2] = ["keys", "vals"];

unsafe fn entries<K: RawKey>(
    count: u32,
    keys: *const K,
    vals: *mut NDArrayHandle,
    names: [&str; 2],
) -> Result<Vec<(Key, Array)>> {
    let entries =
        list!(keys as names[0], count).iter().zip(get_all(names[1], list!(vals as names[1], count))?);
    // SAFETY: the caller's promise.
    heap::try_collect(entries.map(|(key, value)| Ok((unsafe { key.read(names[0]) }?, value.array()?))))
}

/// Makes a store. One whose type has `device` or `nccl` in it keeps each value on one of the devices that push
/// to it, and any other on the CPU. Distributed types are refused, except to a server or a scheduler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreCreate(kind: *const c_char, out: *mut KVStoreHandle) -> c_int {
    boundary(|| out!(out).set(KVStoreHandle::new(KVStore::new(text!(kind))?)?))
}

/// Frees the store.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreFree(handle: KVStoreHandle) -> c_int {
    guard(|| handle.free())
}

/// Stores a copy of each value under a new key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInit(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.init(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// As `MXKVStoreInit`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInitEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.init(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// Sums the values of each key, and gives the sum to the updater, or stores it if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePush(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.push(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// As `MXKVStorePush`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.push(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// Copies the value of each key to an array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePull(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.pull(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// As `MXKVStorePull`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { handle.get()?.pull(&entries(num, keys, vals, USUAL_NAMES)?) })
}

/// As `MXKVStorePull`, which leaves sparse arrays alone. Without `ignore_sparse` they get the whole value too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: bool,
) -> c_int {
    let pull = if ignore_sparse { KVStore::pull } else { KVStore::pull_all };
    // SAFETY: the C API's promise.
    boundary(|| unsafe { pull(&*handle.get()?, &entries(num, keys, vals, USUAL_NAMES)?) })
}

/// As `MXKVStorePullWithSparse`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: bool,
) -> c_int {
    let pull = if ignore_sparse { KVStore::pull } else { KVStore::pull_all };
    // SAFETY: the C API's promise.
    boundary(|| unsafe { pull(&*handle.get()?, &entries(num, keys, vals, USUAL_NAMES)?) })
}

unsafe fn arrays(row_ids: *const NDArrayHandle, count: u32) -> Result<Vec<Array>> {
    heap::try_collect(objects!(row_ids, count).iter().map(|rows| rows.array()))
}

/// Gives each `row_sparse` array the rows of its key that its entry of `row_ids` names, in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        handle.get()?.pull_rows(&entries(num, keys, vals, USUAL_NAMES)?, &arrays(row_ids, num)?)
    })
}

/// As `MXKVStorePullRowSparse`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        handle.get()?.pull_rows(&entries(num, keys, vals, USUAL_NAMES)?, &arrays(row_ids, num)?)
    })
}

/// Initializes keys, then pulls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcast(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *const c_int,
    onum: mx_uint,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        let (store, targets) = (handle.get()?, entries(onum, okeys, outs, ["okeys", "outs"])?);
        store.broadcast(&entries(vnum, vkeys, vals, ["vkeys", "vals"])?, &targets)
    })
}

/// As `MXKVStoreBroadcast`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcastEx(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *mut *const c_char,
    onum: mx_uint,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        let (store, targets) = (handle.get()?, entries(onum, okeys, outs, ["okeys", "outs"])?);
        store.broadcast(&entries(vnum, vkeys, vals, ["vkeys", "vals"])?, &targets)
    })
}

/// Pushes, then pulls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPull(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *const c_int,
    onum: mx_uint,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        let (store, targets) = (handle.get()?, entries(onum, okeys, outs, ["okeys", "outs"])?);
        store.push(&entries(vnum, vkeys, vals, ["vkeys", "vals"])?)?;
        store.pull(&targets)
    })
}

/// As `MXKVStorePushPull`, with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPullEx(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *mut *const c_char,
    onum: mx_uint,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        let (store, targets) = (handle.get()?, entries(onum, okeys, outs, ["okeys", "outs"])?);
        store.push(&entries(vnum, vkeys, vals, ["vkeys", "vals"])?)?;
        store.pull(&targets)
    })
}

/// As `MXKVStoreSetUpdaterEx`, with one function. For a string key it gets the number of keys that were initialized
/// before that one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdater(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXKVStoreSetUpdaterEx(handle, updater, None, updater_handle) }
}

/// Sets the functions that a push calls to update a stored value. The push fails if one of them returns after a call
/// of its own has failed, or after `NNAPISetLastError`, without having run an operator since. With both
/// null, a push replaces the value again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdaterEx(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    str_updater: MXKVStoreStrUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    let data = UserData::new(updater_handle);
    let update = move |key: &Key, position: usize, sum: Array, stored: Array| {
        let handles = || NDArrayHandle::new_all([sum, stored].map(|array| Some(array.into())));
        match (key, updater, str_updater) {
            (Key::Name(key), _, Some(updater)) => {
                let (key, handles) = (c_text(key)?, handles()?);
                // SAFETY: the caller promises a function of this type that stays valid.
                call_out(|| unsafe { updater(key.as_ptr(), handles[0], handles[1], data.pointer()) })
            }
            (_, Some(updater), _) => {
                let number = if let &Key::Number(number) = key { number } else { narrow(position)? };
                let handles = handles()?;
                // SAFETY: as above.
                call_out(|| unsafe { updater(number, handles[0], handles[1], data.pointer()) })
            }
            _ => bail!("the store has no updater for a key like {key}"),
        }
    };
    boundary(|| {
        let is_given = updater.is_some() || str_updater.is_some();
        drop(handle.get()?.updater.replace(is_given.then(|| Arc::new(update) as _)));
        Ok(())
    })
}

/// Gives the type that the store was made with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetType(handle: KVStoreHandle, kind: *mut *const c_char) -> c_int {
    boundary(|| out!(kind).set(Returned::new(Slot::Text).text(heap::string(&handle.get()?.kind)?)?))
}

/// Gives 0, the rank of the only worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetRank(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    boundary(|| handle.get().and_then(|_| out!(ret).set(0)))
}

/// Gives 1, the number of workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetGroupSize(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    boundary(|| handle.get().and_then(|_| out!(ret).set(1)))
}

/// Gives 0, since there are no other nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetNumDeadNode(
    handle: KVStoreHandle,
    _node_id: c_int,
    number: *mut c_int,
    _timeout_sec: c_int,
) -> c_int {
    boundary(|| handle.get().and_then(|_| out!(number).set(0)))
}

/// Gives 1 unless `DMLC_ROLE` is `server` or `scheduler`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    boundary(|| out!(ret).set((Role::current() == Role::Worker).into()))
}

/// Gives 1 if `DMLC_ROLE` is `server`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsServerNode(ret: *mut c_int) -> c_int {
    boundary(|| out!(ret).set((Role::current() == Role::Server).into()))
}

/// Gives 1 if `DMLC_ROLE` is `scheduler`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsSchedulerNode(ret: *mut c_int) -> c_int {
    boundary(|| out!(ret).set((Role::current() == Role::Scheduler).into()))
}

/// Returns at once, since no worker uses a server.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreRunServer(
    handle: KVStoreHandle,
    _controller: MXKVStoreServerController,
    _controller_handle: *mut c_void,
) -> c_int {
    boundary(|| handle.get().map(drop))
}

/// Sets how later pushes are compressed: `type` is `2bit` or `none`, and `threshold` is 0.5 by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetGradientCompression(
    handle: KVStoreHandle,
    num_params: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let (store, parsed) = (handle.get()?, Compression::parse(&pairs!(keys, vals, num_params)));
        store.compression.replace(parsed.map_err(|error| error.during("gradient compression"))?);
        Ok(())
    })
}

/// Has no effect, since there are no servers.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreSendCommmandToServers(
    handle: KVStoreHandle,
    _cmd_id: c_int,
    _cmd_body: *const c_char,
) -> c_int {
    boundary(|| handle.get().map(drop))
}

/// Takes `DMLC_ROLE` in place of the environment's. The other variables have no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(
    num_vars: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    boundary(|| {
        Role::choose(&pairs!(keys, vals, num_vars));
        Ok(())
    })
}

/// Returns at once, since there is no other worker to wait for.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreBarrier(handle: KVStoreHandle) -> c_int {
    boundary(|| handle.get().map(drop))
}

/// Has no effect, since there is no other worker to wait for.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreSetBarrierBeforeExit(handle: KVStoreHandle, _barrier_before_exit: c_int) -> c_int {
    boundary(|| handle.get().map(drop))
}
