"""A save reaches the file that was named, and leaves the old bytes if it fails or is killed."""

import fcntl
import json
import os
import subprocess
import tempfile

import mxnet as mx
import pytest

from harness import library, native
from harness.process import can_mount, run_snippet, with_mounts


def dump_profile(path):
    mx.profiler.set_config(filename=path)
    mx.profiler.dump()


WRITERS = {
    "arrays": lambda path: mx.nd.save(path, {"w": mx.nd.ones(4)}),
    "symbol": lambda path: mx.sym.var("x").save(path),
    "profile": dump_profile,
    "records": lambda path: mx.recordio.MXRecordIO(path, "w").write(b"record"),
}


@pytest.mark.parametrize("old", [b"", b"old", b"old" * 10_000], ids=len)
@pytest.mark.parametrize("writer", WRITERS)
def test_every_way_to_the_file_sees_the_new_bytes(writer, old, tmp_path):
    fresh, real, hard, soft = (tmp_path / name for name in ("fresh", "real", "hard", "soft"))
    WRITERS[writer](str(fresh))
    real.touch(0o640)
    hard.hardlink_to(real)
    soft.symlink_to("real")
    if os.geteuid() == 0:
        subprocess.run(["chown", "1:1", real], capture_output=True, check=False)
    before = real.stat()
    with real.open("rb", buffering=0) as held:
        for name in real, hard, soft, f"/proc/self/fd/{held.fileno()}":
            real.write_bytes(old)
            WRITERS[writer](str(name))
            held.seek(0)
            assert held.read() == hard.read_bytes() == soft.read_bytes() == fresh.read_bytes()
    # The mode, the file's number, its device, its count of links, its owner and its group.
    assert real.stat()[:6] == before[:6]
    assert sorted(os.listdir(tmp_path)) == ["fresh", "hard", "real", "soft"]


def test_a_file_without_a_name_and_a_link_to_no_file(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    WRITERS["symbol"](str(tmp_path / "link"))
    with tempfile.TemporaryFile(dir=tmp_path) as held:
        WRITERS["symbol"](f"/dev/fd/{held.fileno()}")
        assert held.read() == (tmp_path / "absent").read_bytes() != b""
    assert sorted(os.listdir(tmp_path)) == ["absent", "link"]


def test_a_snapshot_reaches_an_open_file():
    with tempfile.NamedTemporaryFile() as held:
        run_snippet(
            "", environment={"MXKEEL_MEMORY_SNAPSHOT": held.name, "MXKEEL_MEMORY_HISTORY": "9"}
        )
        assert json.load(held)["version"] == 1


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_the_programs_own_lock_does_not_stop_it(lock):
    with tempfile.NamedTemporaryFile() as held:
        lock(held, fcntl.LOCK_EX)
        mx.nd.save(held.name, [mx.nd.ones(1)])
        lock(held, fcntl.LOCK_EX)
        assert mx.nd.load(held.name)[0].asscalar() == 1


def test_a_limit_on_the_size_of_files(tmp_path):
    run_snippet(f"""
        import json, os, pytest, resource, signal
        from pathlib import Path
        os.chdir({str(tmp_path)!r})
        for name, size in [("small", 10), ("large", 100_000), ("trace", 10)]:
            Path(name).write_bytes(b"x" * size)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for name in "small", "large", "new":
            with pytest.raises(mx.MXNetError, match="File too large"):
                mx.nd.save(name, [mx.nd.zeros(10_000)])
        assert Path("small").read_bytes() == b"x" * 10
        assert Path("large").read_bytes() == b"x" * 100_000
        mx.nd.save("large", [mx.nd.ones(1)])
        assert mx.nd.load("large")[0].asscalar() == 1

        mx.profiler.set_config(filename="trace", continuous_dump=False)
        mx.profiler.dump(finished=False)
        first = Path("trace").read_bytes()
        mx.profiler.set_state("run")
        [mx.nd.ones(1) for _ in range(100)]
        for name in "trace", "small":
            mx.profiler.set_config(filename=name, continuous_dump=False)
            with pytest.raises(mx.MXNetError, match="File too large"):
                mx.profiler.dump()
        assert (Path("trace").read_bytes(), Path("small").read_bytes()) == (first, b"x" * 10)
        assert sorted(os.listdir()) == ["large", "small", "trace"]
        mx.profiler.set_config(filename="/dev/null")
        mx.profiler.dump()
    """)


def test_running_out_of_memory_midway(tmp_path):
    run_snippet(f"""
        import itertools, os
        from harness import keel
        os.chdir({str(tmp_path)!r})
        arrays = [mx.nd.ones(10_000), mx.nd.eye(3).tostype("csr")]
        mx.nd.save("w", [mx.nd.zeros(20_000)])
        for nth in itertools.count(1):
            try:
                with keel.fault("pool_allocation", nth):
                    mx.nd.save("w", arrays)
                break
            except mx.MXNetError:
                assert [array.asnumpy().tolist() for array in mx.nd.load("w")] == [[0] * 20_000]
        assert nth > 2 and len(mx.nd.load("w")) == 2 and os.listdir() == ["w"]
    """)


@pytest.fixture(scope="module")
def failing_files(tmp_path_factory):
    built = tmp_path_factory.mktemp("preload") / "failing_files.so"
    native.run(
        "cc", "-shared", "-fPIC", library.TESTS / "harness/failing_files.c", "-o", built, "-ldl"
    )
    return str(built)


@pytest.mark.parametrize("is_primitive", [0, 1])
def test_a_failure_or_a_kill_at_every_write(is_primitive, failing_files, tmp_path):
    code = f"""
        import ctypes, itertools, os, pytest
        from pathlib import Path
        os.chdir({str(tmp_path)!r})
        shim, arrays = ctypes.CDLL({failing_files!r}), [mx.nd.ones(5000)] * 2
        name, link = Path("w"), Path("link")

        def save(**settings):
            "Gives 0 for success, 1 for an error, 2 if nothing was injected, and -9 after a kill."
            if (child := os.fork()) == 0:
                for key, value in settings.items():
                    ctypes.c_int.in_dll(shim, key).value = value
                try:
                    mx.nd.save("w", arrays)
                except mx.MXNetError:
                    os._exit(1)
                os._exit(0 if ctypes.c_int.in_dll(shim, "fired") else 2)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        save()
        new, spoiled = name.read_bytes(), 0
        for size, mode in itertools.product([9, 5000, 9000], ["once", "persistent", "kills"]):
            for nth in itertools.count(1):
                [os.remove(each) for each in os.listdir()]
                mx.nd.save("w", [mx.nd.zeros(size)] * 2)
                name.chmod(0o640)
                link.hardlink_to(name)
                old, how = name.read_bytes(), {{}} if mode == "once" else {{mode: 1}}
                status = save(countdown=nth, is_primitive={is_primitive}, **how)
                assert name.read_bytes() == (new if status in (0, 2) else old), (mode, nth, status)
                assert name.stat().st_mode & 0o777 == 0o640
                assert status == -9 or sorted(os.listdir()) == ["link", "w"]
                if mode == "once" or status == 2:
                    assert name.samefile(link)
                elif link.read_bytes() not in (old, new):
                    spoiled += 1
                    with pytest.raises(mx.MXNetError, match="interrupted"):
                        mx.nd.load("link")
                if status == 2:
                    break
            assert nth > 6
        assert spoiled
    """
    run_snippet(code, environment={"LD_PRELOAD": failing_files, "TMPDIR": str(tmp_path)})


def test_saves_and_loads_of_one_name_take_turns(tmp_path):
    run_snippet(f"""
        import os
        from concurrent.futures import ThreadPoolExecutor
        os.chdir({str(tmp_path)!r})

        def save(value, name="w"):
            mx.nd.save(name, [mx.nd.full(5000 + value % 2, value)] * 20)

        def work(value):
            for _ in range(10):
                save(value, "link" if value == 3 else "w")
                for name in ["w", "link"] * 3:
                    assert np.ptp(np.hstack([each.asnumpy() for each in mx.nd.load(name)])) == 0

        save(0)
        os.link("w", "link")
        child = os.fork()
        list(ThreadPoolExecutor(3).map(work, [1, 2, 3] if child else [4, 5, 6]))
        if child == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert os.path.samefile("w", "link") and sorted(os.listdir()) == ["link", "w"]
    """)


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
def test_mounts_read_only_folders_and_full_disks(tmp_path):
    mounts = f"""cd {tmp_path} && mkdir fixed small && touch a b target && mount --bind a target &&
        mount -t tmpfs tmpfs fixed && touch fixed/target && mount -o remount,ro fixed &&
        mount --bind b fixed/target && mount -t tmpfs -o size=1m tmpfs small"""
    code = """
        import os, pytest

        def holds(name, size):
            return mx.nd.load(name)[0].asnumpy().tolist() == [size] * size

        for size, name, other in (1, "target", "a"), (2, "a", "target"), (3, "fixed/target", "b"):
            mx.nd.save(name, [mx.nd.full(size, size)])
            assert holds(name, size) and holds(other, size)
        # Neither size fits twice, and at last there is no room for a copy anywhere.
        for folder, size in [(".", 1), (".", 150_000), (".", 160_000), ("fixed", 170_000)]:
            os.environ["TMPDIR"] = folder
            mx.nd.save("small/w", [mx.nd.full(size, size)])
            free = os.statvfs("small").f_bfree
            with pytest.raises(mx.MXNetError, match="No space left"):
                mx.nd.save("small/w", [mx.nd.zeros(260_000), mx.nd.zeros(10_000)])
            assert holds("small/w", size) and os.statvfs("small").f_bfree == free
        assert os.listdir("small") == ["w"] and len(os.listdir()) == 5
    """
    run_snippet(code, launcher=with_mounts(mounts))
