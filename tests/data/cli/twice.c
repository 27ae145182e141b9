// The extern stage of calls_twice.hlpipe: out(x) = 2 * x.
#include <stdint.h>

// The start of halide_buffer_t.
struct buffer {
    uint64_t device;
    void *device_interface;
    int32_t *host;
    uint64_t flags;
    int32_t type, rank;
    struct { int32_t min, extent, stride, flags; } *dim;
};

int twice(struct buffer *out) {
    for (int i = 0; out->host && i < out->dim->extent; i++) {
        out->host[i * out->dim->stride] = 2 * (out->dim->min + i);
    }
    return 0;
}
