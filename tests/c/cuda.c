/* Runs `twice` on the fake driver, with memory and a stream of its own, and prints the driver's work. */

#include "twice.h"
#include <assert.h>
#include <stdio.h>

const char *fake_cuda_work(void);

static int own_stream(void *user_context, void *cuda_context, void **stream) {
    *stream = (void *)0x77;
    return 0;
}

int main(void) {
    _Alignas(16) int32_t on_device[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}}, on_host[2][4] = {{0}};
    halide_dimension_t shape[] = {{0, 2, 1, 0}, {0, 2, 2, 0}};
    halide_buffer_t a = {0, NULL, (uint8_t *)on_host[0], 0, {halide_type_int, 32, 1}, 2, shape, NULL}, b = a;
    b.host = (uint8_t *)on_host[1];
    assert(halide_cuda_wrap_device_ptr(NULL, &a, (uintptr_t)on_device[0]) == 0);
    assert(halide_cuda_wrap_device_ptr(NULL, &b, (uintptr_t)on_device[1]) == 0);
    assert(halide_cuda_get_device_ptr(NULL, &b) == (uintptr_t)on_device[1]);
    halide_set_cuda_get_stream(own_stream);
    assert(twice(&a, &b) == 0 && b.flags == halide_buffer_flag_device_dirty);
    printf("%p %p\n%s", (void *)on_device[0], (void *)on_device[1], fake_cuda_work());

    a.flags = halide_buffer_flag_device_dirty;
    assert(a.device_interface->copy_to_host(NULL, &a) == 0 && on_host[0][3] == 4);
    return halide_cuda_detach_device_ptr(NULL, &a) || halide_cuda_detach_device_ptr(NULL, &b) || a.device;
}
