// A program that knows only Halide. It prints what does not depend on who compiled the pipeline.

#include "mix.h"

#include "HalideBuffer.h"

#include <cstdio>

using Halide::Runtime::Buffer;

static int errors;

int main() {
    halide_set_error_handler([](void *, const char *) { errors++; });
    halide_set_num_threads(3);

    Buffer<int32_t> mixed(37, 9), over(nullptr, 0, 0);
    Buffer<int16_t> under(nullptr, 0, 0);
    mixed.set_min(4, -2);
    printf("query: %d\n", mix(under, 3, over, 1.5f, mixed));
    for (const halide_buffer_t *buffer : {under.raw_buffer(), over.raw_buffer()}) {
        for (const halide_dimension_t &d : {buffer->dim[0], buffer->dim[1]}) printf("  %d %d %d\n", d.min, d.extent, d.stride);
    }

    under.allocate(), over.allocate();
    under.for_each_element([&](int x, int y) { under(x, y) = x - y; });
    over.for_each_element([&](int x, int y) { over(x, y) = 2 * x * y; });
    printf("run: %d\n", mix(under, 3, over, 1.5f, mixed));
    long sum = 0;
    mixed.for_each_element([&](int x, int y) { sum += mixed(x, y) * (x + 3L * y); });
    printf("sum: %ld\n", sum);

    printf("outside: %d\n", mix(under, 4, over, 1.5f, mixed));
    printf("too large: %d\n", mix(under, 3, over, 5.0f, mixed));
    printf("too small: %d\n", mix(under, 3, over, 0.0f, mixed));
    printf("wrong type: %d\n", mix(Buffer<int32_t>::make_with_shape_of(under), 3, over, 1.5f, mixed));
    printf("wrong rank: %d\n", mix(under.embedded(2), 3, over, 1.5f, mixed));
    printf("null: %d\n", mix(nullptr, 3, over, 1.5f, mixed));
    Buffer<int16_t> sideways(9, 37);
    sideways.transpose(0, 1), sideways.set_min(4, -2);
    printf("wrong stride: %d\n", mix(sideways, 3, over, 1.5f, mixed));
    printf("errors: %d\n", errors);
}
