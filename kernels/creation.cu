// Arrays whose elements follow from their positions.
#include "elements.cuh"

// Element `last`, if there is one, is exactly `stop`. Nothing is fused, so that values round as on the CPU.
KERNEL range_float64(Elements output, int64 size, int64 repeat, double start, double step, int64 last, double stop) {
    FOR_EACH_ELEMENT(at, size) {
        output.set(at, at == last ? stop : __dadd_rn(start, __dmul_rn(double(at / repeat), step)));
    }
}

KERNEL range_int64(Elements output, int64 size, int64 repeat, int64 start, int64 step) {
    FOR_EACH_ELEMENT(at, size) output.set(at, plus(start, times(at / repeat, step)));
}

KERNEL eye(Elements output, int64 size, int64 columns, int64 diagonal) {
    FOR_EACH_ELEMENT(at, size) output.set(at, float(at % columns - at / columns == diagonal));
}
