"""BMP, PNG and JPEG files of every layout, with random pixels."""

import itertools
import struct
import zlib

import numpy as np


def random(seed, high, *shape):
    return np.random.default_rng(seed).integers(0, high, shape)


def packed(samples, bits, order):
    """The bytes of each row."""
    if bits >= 8:
        wide = samples.astype(order + "u4")[..., None].view("u1")
        kept = wide[..., : bits // 8] if order == "<" else wide[..., 4 - bits // 8 :]
        return [row.tobytes() for row in kept]
    return [np.packbits(row[:, None] >> np.arange(bits)[::-1] & 1).tobytes() for row in samples]


def bmp_file(size, bits, data, *, header=40, compression=0, colors=None, masks=(), gap=0):
    """A negative height puts the top row first."""
    (height, width), count = size, colors or (2**bits if bits <= 8 else 0)
    palette = random(1, 256, count, 3 if header == 12 else 4).astype("u1").tobytes()
    if header == 12:
        info = struct.pack("<I4H", 12, width, height, 1, bits)
    else:
        fields = header, width, height, 1, bits, compression, len(data), 0, 0, colors or 0, 0
        info = struct.pack(f"<I2i2H6I{len(masks)}I", *fields, *masks).ljust(header, b"\0")
    start = 14 + len(info) + len(palette) + gap
    return (
        b"BM" + struct.pack("<3I", start + len(data), 0, start) + info + palette + bytes(gap) + data
    )


def bmp_of(samples, bits, top_down=False, **layout):
    rows = packed(samples if top_down else samples[::-1], bits, "<")
    height, width = samples.shape
    data = b"".join(row + b"\xaa" * (-len(row) % 4) for row in rows)
    return bmp_file((-height if top_down else height, width), bits, data, **layout)


def bmp(height, width, bits, **layout):
    return bmp_of(random(width, 2**bits, height, width), bits, **layout)


def run_length_bmp(height, width, bits):
    """Runs, literal pixels, and rows that end early."""
    chance, data = np.random.default_rng(width), b""
    for row in range(height):
        left = width - (row % 3 == 1 and width > 1)
        while left:
            count = int(chance.integers(1, min(left, 9) + 1))
            if count > 2 and chance.random() < 0.5:
                literal = chance.bytes((count * bits + 7) // 8)
                data += bytes([0, count]) + literal + bytes(len(literal) % 2)
            else:
                data += bytes([count]) + chance.bytes(1)
            left -= count
        data += b"\0\0"
    return bmp_file((height, width), bits, data + b"\0\1", compression={8: 1, 4: 2}[bits])


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def gamma(value):
    return chunk(b"gAMA", struct.pack(">I", value))


# The first row and column of each pass, and the steps between them.
ADAM7 = (
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
)


def png_of(samples, color, bits, chunks=b"", interlaced=False, size=None):
    """`size` is a height and a width for the header to claim."""
    height, width = size or samples.shape[:2]
    parts = [samples[y::down, x::right] for y, x, down, right in ADAM7] if interlaced else [samples]
    rows = [packed(part.reshape(len(part), -1), bits, ">") for part in parts if part.size]
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">2I5B", width, height, bits, color, 0, 0, interlaced))
        + chunks
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in itertools.chain(*rows))))
        + chunk(b"IEND", b"")
    )


def png(height, width, color, bits, chunks=b"", interlaced=False, transparent=False, colors=None):
    samples = random(width, 2**bits, height, width, {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color])
    # Grey and dark pixels take other paths.
    samples[-1] = samples[-1, :, :1]
    samples[height // 2] >>= bits // 2
    if color == 3:
        chunks += chunk(b"PLTE", random(1, 256, colors or 2**bits, 3).astype("u1").tobytes())
    if transparent:
        chunks += chunk(b"tRNS", b"\x40" if color == 3 else samples[0, 0].astype(">u2").tobytes())
    return png_of(samples, color, bits, chunks, interlaced)


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def jpeg(height, width, sampling, adobe=None):
    """A baseline file. `sampling` has each component's factors, across and down."""
    chance, (across, down) = np.random.default_rng(width), np.max(sampling, axis=0)
    units = -(-height // (8 * down)) * -(-width // (8 * across))
    blocks = [index for index, (h, v) in enumerate(sampling) for _ in range(h * v)] * units
    if len(sampling) == 1:
        blocks = [0] * (-(-height // 8) * -(-width // 8))

    def coded(value):
        """Both tables give the number of a value's bits as four bits, and 0 ends a block."""
        size = abs(value).bit_length()
        return f"{size:04b}" + (
            f"{value if value > 0 else value + 2**size - 1:0{size}b}" if size else ""
        )

    bits, last = "", [0] * len(sampling)
    for index in blocks:
        mean, *waves = (chance.integers(1, 12, 10) * chance.choice([-1, 1], 10)).tolist()
        bits += "".join(map(coded, [3 * mean - last[index], *waves, 0]))
        last[index] = 3 * mean
    data = np.packbits([bit == "1" for bit in bits + "1" * (-len(bits) % 8)]).tobytes()
    table = bytes([0, 0, 0, 12] + [0] * 12 + [*range(12)])
    frame = b"".join(bytes([index + 1, h << 4 | v, 0]) for index, (h, v) in enumerate(sampling))
    scan = b"".join(bytes([index + 1, 0]) for index in range(len(sampling)))
    return (
        b"\xff\xd8"
        + (b"" if adobe is None else segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([adobe])))
        + segment(0xDB, bytes([0] + [8] * 64))
        + segment(0xC0, struct.pack(">BHHB", 8, height, width, len(sampling)) + frame)
        + segment(0xC4, b"\x00" + table)
        + segment(0xC4, b"\x10" + table)
        + segment(0xDA, bytes([len(sampling)]) + scan + bytes([0, 63, 0]))
        + data.replace(b"\xff", b"\xff\0")
        + b"\xff\xd9"
    )
