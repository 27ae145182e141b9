/* What the test programs share. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static inline halide_buffer_t integers(int32_t *host, int rank, halide_dimension_t *shape) {
    halide_buffer_t buffer = {.host = (uint8_t *)host, .type = {halide_type_int, 32, 1}, .dimensions = rank, .dim = shape};
    return buffer;
}
