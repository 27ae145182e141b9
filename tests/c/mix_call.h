/* Good arguments for mix.hlpipe, which is compiled with a user context. */

#include "mix.h"

#include "check.h"

enum { WIDTH = 32, HEIGHT = 8 };

static int32_t under_data[HEIGHT][2 * WIDTH], over_data[HEIGHT][WIDTH + 8] __attribute__((aligned(32)));
static int32_t mixed_data[HEIGHT][WIDTH];
static halide_dimension_t under_shape[2], over_shape[2], mixed_shape[2];
static halide_buffer_t under, over, mixed;
static int context;

static void lay_out(halide_dimension_t *shape, int width, int step) {
    shape[0] = (halide_dimension_t){0, width, step, 0};
    shape[1] = (halide_dimension_t){0, HEIGHT, width * step, 0};
}

static void reset(void) {
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) under_data[y][2 * x] = y, mixed_data[y][x] = -1;
        for (int x = 0; x < WIDTH + 8; x++) over_data[y][x] = 100 * x;
    }
    lay_out(under_shape, WIDTH, 2), lay_out(over_shape, WIDTH + 8, 1), lay_out(mixed_shape, WIDTH, 1);
    under = integers(under_data[0], 2, under_shape);
    over = integers(over_data[0], 2, over_shape);
    mixed = integers(mixed_data[0], 2, mixed_shape);
}

static int call(int shift, float gain) { return mix(&context, &under, shift, &over, gain, &mixed); }

static void check_mix(void) {
    reset();
    CHECK(call(5, 1.5f) == 0);
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) CHECK(mixed_data[y][x] == 150 * (x + 5) - y);
}
