//! Runs the kernels of probes.cu, and compares them with the host's arithmetic.

use std::ffi::{CString, c_void};
use std::process::Command;
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use simulated_gpu::driver::*;

const PROBES: &str = include_str!("ptx/probes.ptx");

/// A device of the test's own.
struct Gpu {
    stream: CUstream,
    module: CUmodule,
}

impl Gpu {
    fn new(ptx: &str) -> Self {
        static SET_UP: Once = Once::new();
        static NEXT: AtomicI32 = AtomicI32::new(0);
        // SAFETY: the environment is read only through the standard library, which locks it.
        SET_UP.call_once(|| unsafe { std::env::set_var("SIMULATED_GPU_DEVICES", "1000") });
        let (mut context, mut gpu) = (null_mut(), Self { stream: null_mut(), module: null_mut() });
        assert_eq!(cuInit(0), 0);
        assert_eq!(cuDevicePrimaryCtxRetain(Some(&mut context), NEXT.fetch_add(1, SeqCst)), 0);
        assert_eq!(cuCtxSetCurrent(context), 0);
        assert_eq!(cuStreamCreate(Some(&mut gpu.stream), 1), 0);
        let text = CString::new(ptx).unwrap();
        // SAFETY: the image is a C string.
        assert_eq!(unsafe { cuModuleLoadData(Some(&mut gpu.module), text.as_ptr().cast()) }, 0);
        gpu
    }

    fn function(&self, name: &str) -> Result<CUfunction, i32> {
        let (mut function, name) = (null_mut(), CString::new(name).unwrap());
        // SAFETY: the name is a C string.
        let code = unsafe { cuModuleGetFunction(Some(&mut function), self.module, name.as_ptr()) };
        if code == 0 { Ok(function) } else { Err(code) }
    }

    fn upload<T>(&self, values: &[T]) -> u64 {
        let (mut address, bytes) = (0, size_of_val(values));
        assert_eq!(cuMemAlloc_v2(Some(&mut address), bytes), 0);
        // SAFETY: pageable memory is read before the call returns.
        assert_eq!(unsafe { cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), bytes, self.stream) }, 0);
        address
    }

    fn launch(&self, name: &str, [blocks, x, y, shared]: [u32; 4], arguments: &[&[u64]]) -> i32 {
        let mut pointers: Vec<_> = arguments.iter().map(|words| words.as_ptr() as *mut c_void).collect();
        let function = self.function(name).unwrap();
        // SAFETY: each test passes its kernel's arguments.
        unsafe {
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                x,
                y,
                1,
                shared,
                self.stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        }
    }

    /// Runs a kernel whose first parameter points to `values`, and returns what they become.
    fn run<T>(
        &self,
        name: &str,
        shape: [u32; 4],
        mut values: Vec<T>,
        rest: &[&[u64]],
    ) -> Result<Vec<T>, i32> {
        let address = [self.upload(&values)];
        let mut code = self.launch(name, shape, &[&[&address[..]], rest].concat());
        if code == 0 {
            // SAFETY: `values` outlives the wait.
            unsafe {
                cuMemcpyDtoHAsync_v2(
                    values.as_mut_ptr().cast(),
                    address[0],
                    size_of_val(&values[..]),
                    self.stream,
                )
            };
            code = cuStreamSynchronize(self.stream);
        }
        if code == 0 { Ok(values) } else { Err(code) }
    }

    /// For the kernels that give `width` results for each element.
    fn map<T: Clone + Default>(&self, name: &str, x: &[T], width: usize) -> Vec<T> {
        let y = vec![T::default(); x.len() * width];
        self.run(name, [2, 48, 1, 0], y, &[&[self.upload(x)], &[x.len() as u64]]).unwrap()
    }
}

fn mathematics(x: f64, other: f64) -> Vec<f64> {
    use libm::*;
    let unary = [
        exp, exp2, expm1, log, log2, log10, log1p, sqrt, cbrt, sin, cos, tan, asin, acos, atan, sinh, cosh,
        tanh, asinh, acosh, atanh, erf, erfc, lgamma, tgamma, floor, ceil, trunc, round, rint, fabs,
    ];
    let binary = [pow, fmod, atan2, hypot, fmin, copysign];
    let rest = [x / other, 1.0 / sqrt(x), if x.abs() <= 1.0 { x } else { f64::NAN }];
    unary.iter().map(|f| f(x)).chain(binary.iter().map(|f| f(x, other))).chain(rest).collect()
}

#[test]
fn libdevice_matches_the_host() {
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        2.5,
        1e-40,
        1e-8,
        88.0,
        -100.5,
        123456.7,
        1e22,
        -3e38,
        f32::INFINITY,
        f32::NAN,
    ];
    let singles: Vec<f32> = (0..200).map(|i| (i - 100) as f32 * 0.0731).chain(special).collect();
    let doubles: Vec<f64> = singles.iter().map(|&x| x.into()).collect();
    let gpu = Gpu::new(PROBES);
    let narrow = gpu.map("mathematics_float32", &singles, 40);
    let wide = gpu.map("mathematics_float64", &doubles, 40);
    for (i, (&x, &other)) in doubles.iter().zip(doubles.iter().rev()).enumerate() {
        for (function, wanted) in mathematics(x, other).into_iter().enumerate() {
            // lgamma has only an absolute bound near its negative roots.
            let scale = if function == 23 { wanted.abs().max(1.0) } else { wanted.abs() };
            let check = |got: f64, wanted: f64, epsilon: f64, least: f64| {
                let close = got == wanted
                    || (got - wanted).abs() <= 12.0 * (epsilon * scale + least) && wanted.is_finite();
                assert!(
                    close || got.is_nan() && wanted.is_nan(),
                    "function {function} of {x}, {other}: {got}, not {wanted}"
                );
            };
            check(narrow[40 * i + function].into(), (wanted as f32).into(), f32::EPSILON.into(), 1.5e-45);
            check(wide[40 * i + function], wanted, f64::EPSILON, 5e-324);
        }
    }
}

#[test]
fn integers_match_the_host() {
    let scattered = (1..150u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64 >> (i % 64));
    let x: Vec<i64> = scattered.chain([0, 1, -1, i64::MIN, i64::MAX, 65520]).collect();
    let gpu = Gpu::new(PROBES);
    let check = |name, wrap: fn(i64) -> i64| {
        for (i, got) in gpu.map(name, &x, 12).chunks(12).enumerate() {
            let (a, b) = (wrap(x[i]), wrap(x[x.len() - 1 - i]));
            let ([a0, a1, ..], [b0, b1, ..]) = (a.to_le_bytes(), b.to_le_bytes());
            let shuffled = (a as u32).reverse_bits()
                ^ ((b as u32) << 5 | a as u32 >> 27)
                ^ u32::from_le_bytes([a0, b0, a1, b1]);
            let wanted = [
                wrap(a.wrapping_mul(b)),
                if b > 0 { a / b } else { 0 },
                if b > 0 { a % b } else { 0 },
                a / 7,
                a >> (b & 7),
                a.min(b),
                (a as f32 * 0.25) as i64,
                (a as f64).to_bits() as i64,
                (a.count_ones() + 100 * a.leading_zeros() + 10000 * (a as i32).leading_zeros()).into(),
                ((u128::from(a as u64) * u128::from(b as u64)) >> 64) as i64,
                shuffled.into(),
                half::f16::from_f32(a as f32).to_bits().into(),
            ];
            assert_eq!(got, wanted, "{name} of {a} and {b}");
        }
    };
    check("integers_int8", |x| (x as i8).into());
    check("integers_uint8", |x| (x as u8).into());
    check("integers_int32", |x| (x as i32).into());
    check("integers_int64", |x| x);
}

#[test]
fn struct_parameters_tables_and_calls_work() {
    let table = [u64::from_le_bytes([3, 0, 0, 0, 9, 0xfe, 4, 0]), 0];
    let rows =
        Gpu::new(PROBES).run("tables_and_calls", [1, 9, 5, 0], vec![[0i32; 4]; 45], &[&table]).unwrap();
    for (i, row) in rows.into_iter().enumerate() {
        let next = |&n: &usize| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        let steps = std::iter::successors(Some(i + 1), next).count() as i32 - 1;
        assert_eq!(row, [[9, -2, 4][i % 3], [2, 3, 5, 7, -11][i % 5], [1, 3][i % 2], steps]);
    }
}

#[test]
fn reductions_votes_and_atomics_work() {
    let (gpu, x) = (Gpu::new(PROBES), (0..1000).map(f64::from).collect::<Vec<_>>());
    let totals = gpu.run("cooperate", [3, 128, 1, 0], vec![0u64; 4], &[&[gpu.upload(&x)], &[1000]]).unwrap();
    let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    let wanted =
        [499_500f64.to_bits(), 3 * 0xc0c0_c0c0, pair(1000f32.to_bits(), -999i32 as u32), pair(3 * 43, 3)];
    assert_eq!(totals, wanted);
}

#[test]
fn a_missing_barrier_shows() {
    let reverse =
        |barrier| Gpu::new(PROBES).run("reverse", [1, 64, 1, 256], vec![0i32; 64], &[&[barrier]]).unwrap();
    assert_eq!(reverse(1), (0..64).rev().collect::<Vec<_>>());
    assert_eq!(reverse(0)[..32], [-1; 32]);
}

/// A fault stays with the process, so each runs in a copy of this one that runs only the present test.
fn in_own_process(case: &str, work: impl FnOnce()) {
    match std::env::var("FAULT_CASE") {
        Ok(chosen) if chosen == case => work(),
        Ok(_) => {}
        Err(_) => {
            let mut copy = Command::new(std::env::current_exe().unwrap());
            copy.args(["--exact", std::thread::current().name().unwrap()]).env("FAULT_CASE", case);
            let report = String::from_utf8(copy.output().unwrap().stdout).unwrap();
            assert!(report.contains("ok. 1 passed"), "{case}: {report}");
        }
    }
}

#[test]
fn overruns_and_misalignment_are_fatal_and_only_show_at_a_wait() {
    for (case, shared, length) in [("global", 256, 63), ("shared", 252, 64)] {
        let run = || Gpu::new(PROBES).run("reverse", [1, 64, 1, shared], vec![0i32; length], &[&[1]]);
        in_own_process(case, || assert_eq!(run(), Err(700)));
    }
    in_own_process("misaligned", || {
        let gpu = Gpu::new(PROBES);
        let address = gpu.upload(&[0i32; 65]);
        assert_eq!(gpu.launch("reverse", [1, 64, 1, 256], &[&[address + 2], &[1]]), 0);
        assert_eq!(cuMemAlloc_v2(Some(&mut 0), 8), 0);
        assert_eq!(cuStreamSynchronize(gpu.stream), 716);
        assert_eq!(cuMemAlloc_v2(Some(&mut 0), 8), 716);
    });
}

#[test]
fn launch_limits_are_checked() {
    let gpu = Gpu::new(PROBES);
    for shape in [[0, 32, 1, 0], [1 << 31, 32, 1, 0], [1, 1025, 1, 0], [1, 64, 17, 0], [1, 32, 1, 49153]] {
        assert_eq!(gpu.launch("reverse", shape, &[&[0], &[1]]), 1, "{shape:?}");
    }
}

#[test]
fn unknown_instructions_and_modifiers_are_refused() {
    let decode = |line| {
        Gpu::new(&format!(".target sm_70\n.entry k() {{ .reg .b32 %r<2>; {line}; ret; }}"))
            .function("k")
            .err()
    };
    assert_eq!(decode("add.s32 %r0, %r1, 1"), None);
    for line in
        ["dp4a.u32.u32 %r0, %r1, %r1, %r1", "add.sat.s32 %r0, %r1, 1", "mov.u32 %r0, %clock", "bar.sync 1"]
    {
        assert_eq!(decode(line), Some(218), "{line}");
    }
}

#[test]
fn every_kernel_that_ships_can_be_interpreted() {
    let mut count = 0;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernels/ptx")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let gpu = Gpu::new(&text);
        for (name, _) in text.split(".entry ").skip(1).filter_map(|rest| rest.split_once('(')) {
            assert_eq!(gpu.function(name).err(), None, "{name}");
            count += 1;
        }
    }
    assert!(count > 0);
}
