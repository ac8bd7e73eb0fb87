"""Image files and data sets that are made without the library."""

import struct
import zlib

import numpy as np

from harness import library

SAMPLES = library.TESTS / "images"
MAGIC = struct.pack("<I", 0xCED7230A)


def pixels(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype="uint8")


def png(image, size=None):
    """`size` is a height and a width for the header to claim."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    (height, width), color = size or image.shape[:2], {1: 0, 2: 4, 3: 2, 4: 6}[image.shape[2]]
    header = struct.pack(">2I5B", width, height, 8 * image.itemsize, color, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def bmp(image):
    rows = b"".join(row[:, ::-1].tobytes() + bytes(-row.size % 4) for row in image[::-1])
    header = struct.pack("<4I2i2H", 54 + len(rows), 0, 54, 40, *image.shape[1::-1], 1, 24)
    return b"BM" + header + bytes(24) + rows


def oriented(jpeg, orientation, keep_jfif=False, order="<"):
    """Puts an EXIF segment after the file's JFIF segment, or in its place."""
    tiff = {"<": b"II", ">": b"MM"}[order]
    tiff += struct.pack(order + "HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0)
    segment = b"\xff\xe1" + struct.pack(">H", 8 + len(tiff)) + b"Exif\0\0" + tiff
    return jpeg[: 20 if keep_jfif else 2] + segment + jpeg[20:]


def files():
    """A small file of each kind, by name."""
    made = {f"{channels}.png": png(pixels(5, 7, channels)) for channels in (1, 2, 3, 4)}
    made |= {"16.png": png(pixels(5, 7, 6).view(">u2")), "24.bmp": bmp(pixels(5, 7))}
    return made | {path.name: path.read_bytes() for path in sorted(SAMPLES.iterdir())}


def records(images, label_width=0):
    """The contents of a RecordIO file in which image `i` has the number `10 + i`."""
    parts = []
    for index, image in enumerate(images):
        labels = np.arange(index, index + label_width, dtype="float32").tobytes()
        record = struct.pack("<IfQQ", label_width, index, 10 + index, 0) + labels + image
        parts.append(MAGIC + struct.pack("<I", len(record)) + record + bytes(-len(record) % 4))
    return b"".join(parts)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
