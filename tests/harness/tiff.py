"""TIFF files of every layout, with random pixels."""

import struct

import numpy as np

from harness.encoders import packed, random

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
NONE, LZW, PACKBITS = 1, 5, 32773
FRACTIONS = 318, 529, 532


def pack_bits(data):
    """Runs of two, an idle code and literals."""
    pairs = [data[at : at + 2] for at in range(0, len(data), 2)]
    return b"".join(
        b"\x80\xff" + pair[:1] if pair[1:] == pair[:1] else bytes([len(pair) - 1]) + pair
        for pair in pairs
    )


def lzw(data):
    """The table is cleared before its codes need a tenth bit."""
    codes = []
    for start in range(0, len(data), 200):
        table, word = {bytes([byte]): byte for byte in range(256)}, b""
        codes.append(256)
        for byte in data[start : start + 200]:
            if word + bytes([byte]) not in table:
                codes.append(table[word])
                table[word + bytes([byte])], word = len(table) + 2, b""
            word += bytes([byte])
        codes.append(table[word])
    return np.packbits(np.array([*codes, 257])[:, None] >> np.arange(9)[::-1] & 1).tobytes()


def container(tags, chunks, order="<", big=False):
    """`tags` has lists of numbers, and None for a tag to leave out. The directory comes first."""
    count, word = ("Q", "Q") if big else ("H", "I")
    size = struct.calcsize(word)
    offsets, lengths = (324, 325) if 322 in tags else (273, 279)
    tags = {lengths: [len(chunk) for chunk in chunks]} | tags
    tags[offsets] = [0] * len(chunks)
    tags = {tag: values for tag, values in sorted(tags.items()) if values is not None}

    def directory():
        head = {"<": b"II", ">": b"MM"}[order]
        head += (
            struct.pack(order + "3HQ", 43, 8, 0, 16) if big else struct.pack(order + "HI", 42, 8)
        )
        head += struct.pack(order + count, len(tags))
        start, rest = len(head) + len(tags) * (4 + 2 * size) + size, b""
        for tag, values in tags.items():
            is_long = tag in (offsets, *FRACTIONS) or max(values) >= 2**16
            body = struct.pack(f"{order}{len(values)}{'HI'[is_long]}", *values)
            kind, length = (5, len(values) // 2) if tag in FRACTIONS else (3 + is_long, len(values))
            if len(body) > size:
                body, rest = struct.pack(order + word, start + len(rest)), rest + body
            head += struct.pack(order + "HH" + word, tag, kind, length) + body.ljust(size, b"\0")
        return head + bytes(size) + rest

    tags[offsets] = np.cumsum([len(directory()), *map(len, chunks[:-1])]).tolist()
    return directory() + b"".join(chunks)


def tiff(
    size,
    colors,
    bits=8,
    extra=(),
    *,
    compression=NONE,
    predictor=False,
    rows=None,
    tile=None,
    planar=False,
    reversed_bits=False,
    order="<",
    big=False,
    tags=None,
):
    """`extra` has the meaning of each sample after the colours."""
    (height, width), count = size, {RGB: 3, YCBCR: 3, LAB: 3, CMYK: 4}.get(colors, 1) + len(extra)
    down, across = tile or (rows or height, width)
    samples = random(width, 2**bits, height + down, width + across, count)
    samples[1:2] = samples[1:2, :1]
    chunks = []
    for plane in np.split(samples, count if planar else 1, axis=2):
        for top in range(0, height, down):
            for left in range(0, width, across):
                part = plane[top : top + down if tile else min(top + down, height)]
                part = part[:, left : left + across]
                part = np.diff(part, axis=1, prepend=0) % 2**bits if predictor else part
                lines = packed(part.reshape(len(part), -1), bits, order)
                chunk = b"".join(map(pack_bits, lines) if compression == PACKBITS else lines)
                chunks.append(lzw(chunk) if compression == LZW else chunk)
    if reversed_bits:
        chunks = [
            chunk.translate(bytes(int(f"{x:08b}"[::-1], 2) for x in range(256))) for chunk in chunks
        ]
    own = {256: [width], 257: [height], 258: [bits] * count, 259: [compression], 262: [colors]}
    own |= {266: [1 + reversed_bits], 277: [count], 284: [1 + planar], 338: list(extra) or None}
    own |= {322: [across], 323: [down]} if tile else {278: rows and [rows]}
    own |= {317: [2] if predictor else None, 530: [1, 1] if colors == YCBCR else None}
    own |= {320: random(1, 2**16, 3 << bits).tolist() if colors == PALETTE else None}
    return container(own | (tags or {}), chunks, order, big)


def subsampled(size, across, down, tags=None):
    """YCbCr, in units of `across` by `down` lumas and their two chromas."""
    units = -(-size[0] // down) * -(-size[1] // across)
    data = random(size[1], 256, units, across * down + 2).astype("u1").tobytes()
    own = {256: [size[1]], 257: [size[0]], 258: [8] * 3, 262: [YCBCR], 277: [3]}
    return container(own | {530: [across, down]} | (tags or {}), [data])
