/* Blurs a step from black to white. See docs/aot.md for how to build it. */

#include "blur.h"

#include <stdio.h>

enum { WIDTH = 64, HEIGHT = 48, CHANNELS = 3 };

static uint8_t step[CHANNELS][HEIGHT][WIDTH], blurred[CHANNELS][HEIGHT][WIDTH];

int main(void) {
    for (int c = 0; c < CHANNELS; c++)
        for (int y = 0; y < HEIGHT; y++)
            for (int x = WIDTH / 2; x < WIDTH; x++) step[c][y][x] = 255;

    halide_dimension_t shape[] = {{0, WIDTH, 1, 0}, {0, HEIGHT, WIDTH, 0}, {0, CHANNELS, WIDTH * HEIGHT, 0}};
    halide_buffer_t input = {.host = &step[0][0][0], .type = {halide_type_uint, 8, 1}, .dimensions = 3, .dim = shape};
    halide_buffer_t output = input;
    output.host = &blurred[0][0][0];

    if (blur(&input, &output) != 0) return 1;

    for (int x = WIDTH / 2 - 4; x < WIDTH / 2 + 4; x++) printf("%d ", blurred[0][0][x]);
    printf("\n");
    return 0;
}
