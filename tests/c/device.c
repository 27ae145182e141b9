/* Runs `twice` on ordinary buffers, and then on buffers that stay on the device of INTERFACE. */

#include "twice.h"
#include <assert.h>
#include <stdio.h>

static halide_dimension_t shape[] = {{0, 3, 1, 0}, {0, 2, 3, 0}};

static halide_buffer_t wrap(int32_t *elements) {
    halide_buffer_t buffer = {0, NULL, (uint8_t *)elements, 0, {halide_type_int, 32, 1}, 2, shape, NULL};
    return buffer;
}

int main(void) {
    int32_t first[6] = {0, 1, 2, 3, 4, 5}, second[6] = {0};
    halide_buffer_t a = wrap(first), b = wrap(second);
    const struct halide_device_interface_t *device = INTERFACE();
    assert(twice(&a, &b) == 0);
    printf("%d\n", second[5]);

    assert(device->device_malloc(NULL, &a, device) == 0 && device->device_malloc(NULL, &b, device) == 0);
    assert(twice(&b, &a) == 0 && twice(&a, &b) == 0);
    printf("%d %s\n", second[5], b.flags == halide_buffer_flag_device_dirty ? "dirty" : "clean");
    assert(device->copy_to_host(NULL, &a) == 0 && device->copy_to_host(NULL, &b) == 0);
    printf("%d %d\n", first[5], second[5]);

    first[5] = 7;
    a.flags |= halide_buffer_flag_host_dirty;
    assert(twice(&a, &b) == 0 && device->copy_to_host(NULL, &b) == 0);
    printf("%d\n", second[5]);
    return device->device_free(NULL, &a) || device->device_free(NULL, &b);
}
