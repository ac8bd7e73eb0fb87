//! The back end and the device pool, on the simulated GPU.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::simulator::*;
use super::*;
use crate::device::{Device, DeviceKind};
use crate::dtype::{DType, Element, f16};
use crate::error::{Kind, Result};
use crate::memory::{Block, pool};

const MIB: usize = 1 << 20;

fn gpu(id: u32) -> Device {
    Device { kind: DeviceKind::Gpu, id }
}

fn put<T: Pod>(id: u32, values: &[T]) -> Result<Block> {
    let block = Block::new(gpu(id), size_of_val(values))?;
    upload(id, block.address(), cast_slice(values)).map(|()| block)
}

fn get<T: Pod>(id: u32, block: &Block) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); block.len() / size_of::<T>()];
    download(id, cast_slice_mut(&mut values), block.address()).map(|()| values)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: Kind, words: &str) {
    let error = outcome.err().expect("it should fail");
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

#[test]
fn a_gpu_that_cannot_be_used_says_why() {
    let causes = [
        ("--driver-version 11040 --hide cuMemcpyPeerAsync", "too old: it supports CUDA 11.4"),
        ("--no-driver", "gpu(0) is unavailable: no NVIDIA driver could be loaded"),
        ("--devices 0", "finds no GPU"),
        ("--hide cuMemcpyPeerAsync", "no function cuMemcpyPeerAsync"),
    ];
    for (settings, cause) in causes {
        simulated(settings, || {
            assert_eq!(device_count(), 0);
            assert_fails(Block::new(gpu(0), 1), Kind::DeviceUnavailable, cause);
            synchronize_all().unwrap();
        });
    }
    simulated("--devices 2", || {
        assert!(!fail_call(2, 803));
        assert_fails(check(0), Kind::DeviceUnavailable, "kernel module differ");
        assert_eq!(device_count(), 2);
        assert_fails(check(2), Kind::DeviceUnavailable, "out of range; the GPUs are gpu(0) to gpu(1)");
    });
}

#[test]
fn fills_write_their_range_and_nothing_else() {
    simulated("", || {
        for pattern in [&[7][..], &[1, 2], &[1, 2, 3, 4], &[5; 8], &[1, 2, 3, 4, 5, 6, 7, 8]] {
            let block = put(0, &[9u8; 8016]).unwrap();
            fill(0, block.address() + 8, 8000, pattern).unwrap();
            let wanted = [&[9; 8], &pattern.repeat(8000 / pattern.len())[..], &[9; 8]].concat();
            assert_eq!(get::<u8>(0, &block).unwrap(), wanted);
        }
        // More elements than the largest grid has threads.
        let block = Block::new(gpu(0), 129 * MIB).unwrap();
        fill(0, block.address(), block.len(), &3u64.to_le_bytes()).unwrap();
        assert!(get::<u64>(0, &block).unwrap().iter().all(|&value| value == 3));
        assert_fails(fill(0, block.address(), 6, &[0; 4]), Kind::Internal, "pattern");
    });
}

#[test]
fn only_reads_wait_and_a_freed_block_is_reused_in_order() {
    simulated("", || {
        let (first, kept) = (put(0, &[1u32; 100]).unwrap(), put(0, &[0u32; 100]).unwrap());
        copy(0, kept.address(), 0, first.address(), 400).unwrap();
        let address = first.address();
        drop(first);
        let second = std::thread::spawn(|| put(0, &[2u32; 100]).unwrap()).join().unwrap();
        assert_eq!((second.address(), calls(c"cuStreamSynchronize")), (address, 0));
        assert_eq!((get(0, &kept).unwrap(), get(0, &second).unwrap()), (vec![1u32; 100], vec![2u32; 100]));
    });
}

#[test]
fn a_peer_copy_is_ordered_on_both_streams() {
    simulated("--devices 2", || {
        let (source, target) = (put(0, &[1u8; 64]).unwrap(), put(1, &[0u8; 64]).unwrap());
        for (value, read_source_first) in [(2u8, true), (4, false)] {
            fill(0, source.address(), 64, &[value]).unwrap();
            copy(1, target.address(), 0, source.address(), 64).unwrap();
            fill(0, source.address(), 64, &[9]).unwrap();
            if read_source_first {
                assert_eq!(get::<u8>(0, &source).unwrap(), [9; 64]);
            }
            assert_eq!(get::<u8>(1, &target).unwrap(), [value; 64]);
        }
    });
}

#[test]
fn pinned_memory_is_pinned_only_with_a_gpu_in_use_and_is_free_after_an_upload() {
    simulated("MXKEEL_CPU_MEMORY_LIMIT=64MiB", || {
        let pinned = Device { kind: DeviceKind::CpuPinned, id: 0 };
        drop(Block::new(pinned, MIB).unwrap());
        assert_eq!(calls(c"cuInit"), 0);
        let (device, mut host) = (Block::new(gpu(0), 64).unwrap(), Block::new(pinned, 40 * MIB).unwrap());
        assert_eq!(pinned_bytes(), 40 * MIB);
        host.bytes_mut()[..64].fill(1);
        upload(0, device.address(), &host.bytes()[..64]).unwrap();
        host.bytes_mut()[..64].fill(2);
        assert_eq!(get::<u8>(0, &device).unwrap(), [1; 64]);
        assert_fails(Block::new(pinned, 40 * MIB), Kind::OutOfMemory, "Limit 64.0 MiB");
        drop(host);
        fail_call(2, 999);
        assert_fails(Block::new(Device::CPU, 40 * MIB), Kind::OutOfMemory, "cpu(0)");
        assert_eq!(pinned_bytes(), 40 * MIB, "pages that are still pinned must stay mapped");
        Block::new(Device::CPU, 40 * MIB).expect("cached pinned pages should be given up");
        assert_eq!(pinned_bytes(), 0);
    });
}

#[test]
fn the_limit_and_the_reserve_hold() {
    simulated("--memory 1GiB MXKEEL_GPU_MEMORY_LIMIT=50%", || {
        let first = Block::new(gpu(0), 300 * MIB).unwrap();
        let words = "out of memory on gpu(0): the call needs 300.0 MiB. Limit 512.0 MiB, live 300.0 MiB";
        assert_fails(Block::new(gpu(0), 300 * MIB), Kind::OutOfMemory, words);
        drop(first);
        let _second = Block::new(gpu(0), 500 * MIB).unwrap();
        assert_eq!(memory_info(0).unwrap(), (524 * MIB, 1024 * MIB));
    });
    simulated("--memory 100MiB MXNET_GPU_MEM_POOL_RESERVE=30", || {
        assert_fails(Block::new(gpu(0), 72 * MIB), Kind::OutOfMemory, "keeps 30.0 MiB free");
        assert_fails(Block::new(gpu(0), usize::MAX), Kind::OutOfMemory, "gpu(0)");
        Block::new(gpu(0), 70 * MIB).unwrap();
    });
    for setting in
        ["MXNET_GPU_MEM_POOL_RESERVE=100", "MXNET_GPU_MEM_POOL_TYPE=Big", "MXKEEL_GPU_MEMORY_LIMIT=x"]
    {
        let name = setting.split_once('=').unwrap().0;
        simulated(setting, || assert_fails(pool(gpu(0)), Kind::InvalidArgument, name));
    }
}

#[test]
fn without_the_cache_an_overrun_loses_the_gpus() {
    simulated("--devices 2 MXNET_GPU_MEM_POOL_TYPE=Unpooled", || {
        drop(put(0, &[0u8; 100]).unwrap());
        let block = put(0, &[0u64; 5]).unwrap();
        assert_eq!(allocated_bytes(0), 40);
        fill(0, block.address(), 48, &1u64.to_le_bytes()).unwrap();
        assert_fails(synchronize_all(), Kind::DeviceLost, "CUDA error 700");
        assert_fails(Block::new(gpu(0), 8), Kind::DeviceLost, "device lost: gpu(0)");
        assert_fails(put(1, &[3u8]), Kind::DeviceLost, "no GPU can be used");
        synchronize_all().unwrap();
    });
}

#[test]
fn launches_are_checked_against_the_kernel() {
    simulated("", || {
        let (kernel, grid) = (Kernel::new("fill", "fill"), Grid::elements(1));
        let launch = |dtype, arguments| kernel.of(dtype).launch(0, grid, arguments);
        assert_fails(launch(DType::Int8, &[]), Kind::Internal, "no kernel fill_int8");
        assert_fails(
            launch(DType::Int64, &[&0usize, &0u32, &0u64]),
            Kind::Internal,
            "[8, 8, 8] bytes, not [8, 4, 8]",
        );
        assert_fails(launch(DType::Int64, &[&0usize]), Kind::Internal, "not [8]");
        launch(DType::Int64, &[&0usize, &0u64, &0u64]).and(synchronize(0)).unwrap();
    });
}

/// Multiplies padded matrices of small integers, so that every sum is exact.
fn check_product<T: Element>([batches, m, n, k]: [usize; 4], transposed: [bool; 3], beta: f64) -> Result<()> {
    let [a, b, c] = [(m, k, 0), (k, n, 1), (m, n, 2)].map(|(rows, columns, which)| {
        let transposed = transposed[which];
        let (lines, length) = if transposed { (columns, rows) } else { (rows, columns) };
        let batch_stride = if which == 1 && transposed { 0 } else { lines * (length + 3) };
        let len = batch_stride * (batches - 1) + lines * (length + 3);
        let value = |i: usize| {
            if which == 2 && beta == 0.0 { f64::NAN } else { ((i * i / 3 + which) % 7) as f64 - 3.0 }
        };
        let values: Vec<T> = (0..len).map(|i| T::from_f64(value(i))).collect();
        (Matrix { address: 0, row_stride: length + 3, batch_stride, transposed }, values)
    });
    let index = |matrix: Matrix, batch: usize, i: usize, j: usize| {
        batch * matrix.batch_stride
            + if matrix.transposed { j * matrix.row_stride + i } else { i * matrix.row_stride + j }
    };
    let mut wanted = c.1.clone();
    for (batch, i, j) in (0..batches * m * n).map(|flat| (flat / n / m, flat / n % m, flat % n)) {
        let term = |l| a.1[index(a.0, batch, i, l)].to_f64() * b.1[index(b.0, batch, l, j)].to_f64();
        let old = &mut wanted[index(c.0, batch, i, j)];
        *old = T::from_f64(
            0.5 * (0..k).map(term).sum::<f64>() + if beta == 0.0 { 0.0 } else { beta * old.to_f64() },
        );
    }
    let blocks = [put(0, &a.1)?, put(0, &b.1)?, put(0, &c.1)?];
    let [a, b, c] =
        [(a.0, 0), (b.0, 1), (c.0, 2)].map(|(matrix, i)| Matrix { address: blocks[i].address(), ..matrix });
    let mut scratch = None;
    let mut reserve = |bytes| Ok(scratch.insert(Block::new(gpu(0), bytes)?).address());
    Gemm { dtype: T::DTYPE, batches, m, n, k, alpha: 0.5, a, b, beta, c }.launch(0, &mut reserve)?;
    let same = |(got, wanted): (&T, &T)| got == wanted || got.to_f64().is_nan() && wanted.to_f64().is_nan();
    let right = get::<T>(0, &blocks[2])?.iter().zip(&wanted).all(same);
    assert!(right, "{} {:?} {transposed:?} {beta}", T::DTYPE, [batches, m, n, k]);
    Ok(())
}

#[test]
fn matrix_products_are_right_with_and_without_cublas() {
    for settings in ["--no-cublas", "--driver-version 12000", "--driver-version 13000"] {
        simulated(&format!("{settings} MXNET_GPU_MEM_POOL_TYPE=Unpooled"), || {
            let shapes =
                [[1, 1, 1, 1], [3, 65, 7, 19], [2, 5, 130, 8], [1, 9, 4, 0], [1, 0, 4, 2], [1, 3, 2, 3000]];
            for (shape, variant) in
                shapes.into_iter().flat_map(|shape| (0..5).map(move |variant| (shape, variant)))
            {
                let (transposed, beta) = ([1, 2, 4].map(|bit| variant & bit != 0), f64::from(variant % 3));
                let before = calls(c"cuLaunchKernel");
                check_product::<f16>(shape, transposed, beta).unwrap();
                check_product::<f32>(shape, transposed, beta).unwrap();
                check_product::<f64>(shape, transposed, beta).unwrap();
                // A layout that cuBLAS refused would go unnoticed, since our kernels then take over.
                let ours = shape[1] > 0 && (settings == "--no-cublas" || transposed[2] || shape[3] == 0);
                // The long inner dimension is cut into parts, which a second launch adds up.
                let launches = if shape[3] == 3000 { 2 } else { 1 };
                assert_eq!(calls(c"cuLaunchKernel") - before, 3 * launches * u64::from(ours));
            }
            // Enough work for the large tile.
            check_product::<f32>([32, 131, 129, 17], [true, false, false], 1.0).unwrap();
            check_product::<f16>([64, 70, 133, 9], [false, true, false], 0.0).unwrap();
        });
    }
}

#[test]
fn the_cache_is_given_up_for_a_module_or_a_cublas_handle() {
    for (settings, function) in [("--no-cublas", c"cuModuleLoadData"), ("", c"cublasCreate_v2")] {
        simulated(&format!("--memory 64MiB {settings}"), || {
            let _small_segment = Block::new(gpu(0), 1).unwrap();
            drop(Block::new(gpu(0), 30 * MIB).unwrap());
            take_memory(0, 32 * MIB);
            check_product::<f32>([1, 2, 3, 4], [false; 3], 0.0).unwrap();
            assert_eq!((calls(function), allocated_bytes(0)), (2, 2 * MIB));
        });
    }
}

/// Uses every kind of call, from the start of the driver on.
fn everything() -> Result<()> {
    let (here, there) = (Block::new(gpu(0), 3 * MIB)?, Block::new(gpu(1), 16)?);
    let mut pinned = Block::new(Device { kind: DeviceKind::CpuPinned, id: 0 }, 8)?;
    pinned.bytes_mut().copy_from_slice(&7u64.to_le_bytes());
    fill(0, here.address(), 16, &5u64.to_le_bytes())?;
    crate::memory::upload(0, here.address(), pinned.bytes())?;
    copy(1, there.address(), 0, here.address(), 16)?;
    drop(here);
    pool(gpu(0))?.empty_cache();
    assert_eq!(get::<u64>(1, &there)?, [7, 5]);
    check_product::<f32>([1, 2, 3, 4], [false; 3], 1.0)
}

/// Runs `test` in a forked child, and returns what it returns.
fn in_child(test: impl FnOnce() -> bool) -> bool {
    let mut status = 0;
    // SAFETY: no other thread of this process is running, and the child only runs the test.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            crate::fork::after_in_child();
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(test)).map_or(2, i32::from));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) < 2, "the child's status is {status}");
    libc::WEXITSTATUS(status) == 1
}

/// Fails each call of `everything` in turn, each time in a new process.
fn sweep(code: i32, check: impl Fn(Result<()>)) {
    let reached = |nth| {
        in_child(|| {
            fail_call(nth, code);
            let outcome = everything();
            let fired = !fail_call(0, 0);
            if fired {
                check(outcome);
            }
            fired
        })
    };
    assert!((1..).take_while(|&nth| reached(nth)).count() > 50);
}

#[test]
fn any_call_can_run_out_of_memory_or_give_an_unknown_code_and_nothing_is_lost() {
    for settings in ["--devices 2", "--devices 2 MXNET_GPU_MEM_POOL_TYPE=Unpooled"] {
        simulated(settings, || {
            for (code, kind) in [(2, Kind::OutOfMemory), (12345, Kind::DeviceUnavailable)] {
                sweep(code, |outcome| {
                    outcome.unwrap_or_else(|error| assert_eq!(error.kind(), kind, "{error}"));
                    everything().unwrap();
                    (0..2).for_each(|id| pool(gpu(id)).unwrap().empty_cache());
                    assert_eq!([0, 1].map(allocated_bytes), [0, 0]);
                });
            }
        });
    }
}

#[test]
fn any_call_can_lose_the_device_and_the_cpu_goes_on() {
    simulated("--devices 2", || {
        sweep(719, |outcome| {
            // A driver that failed to start has no device to lose.
            if calls(c"cuDeviceGet") == 0 {
                return assert_fails(outcome, Kind::DeviceUnavailable, "CUDA error 719");
            }
            outcome.unwrap_or_else(|error| assert_eq!(error.kind(), Kind::DeviceLost, "{error}"));
            assert_fails(everything(), Kind::DeviceLost, "CUDA error 719");
            Block::new(Device { kind: DeviceKind::CpuPinned, id: 0 }, 3 * MIB).unwrap().bytes_mut().fill(1);
        });
    });
}

#[test]
fn a_forked_child_has_lost_the_gpu_and_the_parent_has_not() {
    simulated("", || {
        let mut block = Some(put(0, &[4u8]).unwrap());
        in_child(|| {
            assert_fails(get::<u8>(0, &block.take().unwrap()), Kind::DeviceLost, "forked after CUDA started");
            assert_fails(Block::new(gpu(0), 1), Kind::DeviceLost, "device lost");
            synchronize_all().unwrap();
            let Err(error) = driver::start() else { panic!("the driver should refuse a child") };
            assert!(error.to_string().contains("CUDA error 3"), "{error}");
            true
        });
        assert_eq!(get::<u8>(0, &block.unwrap()).unwrap(), [4]);
    });
}

#[test]
fn waits_and_frees_are_quiet_after_the_driver_has_shut_down() {
    simulated("", || {
        let block = put(0, &[4u8]).unwrap();
        fail_call(1, codes::DEINITIALIZED);
        synchronize_all().unwrap();
        drop(block);
        pool(gpu(0)).unwrap().empty_cache();
        assert_eq!(pool(gpu(0)).unwrap().statistics().reserved, 0);
    });
}
