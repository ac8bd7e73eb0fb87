//! A `libmxnet.so` that never takes its process down.
