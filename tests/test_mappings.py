"""The host pool leaves the process memory mappings and address space to spare."""

import pytest

from harness.process import run_snippet

PRELUDE = """
        import mmap, pytest, resource

        def mappings():
            return len(open("/proc/self/maps").readlines())

        def mapped_and_resident():
            counts = open("/proc/self/statm").read().split()
            return [int(pages) * mmap.PAGESIZE for pages in counts[:2]]

        def array(size, value=None):
            if value is not None:
                return mx.nd.full(size, value, dtype="uint8")
            made = mx.nd.empty(size, dtype="uint8")
            # Asking for the address gives it memory, which nothing touches.
            made.to_dlpack_for_write()
            return made
"""


def test_holes_give_their_pages_back_and_serve_again():
    code = """
        size, before = 2 * mmap.PAGESIZE, mappings()
        kept = [array(size, at % 251) for at in range(8000)]
        mapped, resident = mapped_and_resident()
        del kept[1::2]
        mx.cpu().empty_cache()
        assert mappings() - before < 100
        assert resident - mapped_and_resident()[1] > 0.9 * 4000 * size
        more = [array(size, 255) for _ in range(1000)]
        assert all((each.asnumpy() == 2 * at % 251).all() for at, each in enumerate(kept))
        del kept, more
        mx.cpu().empty_cache()
        assert mapped - mapped_and_resident()[0] > 0.9 * 8000 * size
    """
    run_snippet(PRELUDE + code)


@pytest.mark.parametrize("sizes", [(260 << 10,), (260 << 10, 2100 << 10)], ids=str)
def test_large_blocks_do_not_take_a_mapping_each(sizes):
    code = f"""
        before = mappings()
        kept = [array(size) for _ in range({6000 // len(sizes) ** 2}) for size in {sizes}]
        assert mappings() - before < 1000
        del kept[1::2]
        mx.cpu().empty_cache()
        assert mappings() - before < 1000
    """
    run_snippet(PRELUDE + code, environment={"MXKEEL_CPU_MEMORY_LIMIT": "8GiB"})


def test_holes_are_unmapped_when_address_space_is_short():
    code = """
        kept = [array(128 << 10) for _ in range(4000)]
        del kept[1::2]
        mx.cpu().empty_cache()
        before, limit = mappings(), mapped_and_resident()[0] + (20 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        with pytest.raises(mx.MXNetError, match="out of memory"):
            array(1 << 30)
        assert mappings() - before < 10, "a hopeless request costs no mappings"
        kept.append(array(200 << 20))
        # Under a limit, the program gets the holes too.
        del kept[1:-1:2]
        mx.cpu().empty_cache()
        mmap.mmap(-1, 100 << 20)
    """
    run_snippet(PRELUDE + code, environment={"MXKEEL_CPU_MEMORY_LIMIT": "8GiB"})
