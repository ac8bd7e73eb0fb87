"""Image files and data sets that are made without the library."""

import struct

import numpy as np

from harness import encoders, library, tiff

SAMPLES = library.TESTS / "images"
MAGIC = struct.pack("<I", 0xCED7230A)


def pixels(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype="uint8")


def png(image, size=None):
    """`size` is a height and a width for the header to claim."""
    color = {1: 0, 2: 4, 3: 2, 4: 6}[image.shape[2]]
    return encoders.png_of(image, color, 8 * image.itemsize, size=size)


def oriented(jpeg, orientation, keep_jfif=False, order="<"):
    """Puts an EXIF segment after the file's JFIF segment, or in its place."""
    exif = {"<": b"II", ">": b"MM"}[order]
    exif += struct.pack(order + "HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0)
    segment = b"\xff\xe1" + struct.pack(">H", 8 + len(exif)) + b"Exif\0\0" + exif
    return jpeg[: 20 if keep_jfif else 2] + segment + jpeg[20:]


def files():
    """A small file of each kind, by name."""
    made = {f"{channels}.png": png(pixels(5, 7, channels)) for channels in (1, 2, 3, 4)}
    made |= {"16.png": png(pixels(5, 7, 6).view(">u2")), "24.bmp": encoders.bmp(5, 7, 24)}
    made |= {"16.bmp": encoders.bmp(5, 7, 16), "runs.bmp": encoders.run_length_bmp(5, 7, 4)}
    made |= {"gamma.png": encoders.png(5, 7, 2, 16, encoders.gamma(45455))}
    made |= {"thirds.jpg": encoders.jpeg(17, 25, [(3, 2), (1, 1), (1, 1)])}
    made |= {"lzw.tif": tiff.tiff((5, 7), tiff.RGB, compression=tiff.LZW, predictor=True, rows=2)}
    made |= {"palette.tif": tiff.tiff((5, 7), tiff.PALETTE, 4, compression=tiff.PACKBITS)}
    return made | {path.name: path.read_bytes() for path in sorted(SAMPLES.iterdir())}


def records(images, labels=None):
    """A RecordIO file in which image `i` has the number `10 + i`, and `labels[i]` or `i`."""
    parts = []
    for index, image in enumerate(images):
        own = np.array(labels[index] if labels else [], "float32")
        record = struct.pack("<IfQQ", own.size, index, 10 + index, 0) + own.tobytes() + image
        parts.append(MAGIC + struct.pack("<I", len(record)) + record + bytes(-len(record) % 4))
    return b"".join(parts)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
