/* Each wrong argument gives its code and a message, and the pipeline still works afterwards. */

#include "mix_call.h"

#include <math.h>

static char message[200];

static void keep(void *given, const char *text) {
    (void)given;
    snprintf(message, sizeof message, "%s", text);
}

#define REFUSED(call, code, text)                                        \
    do {                                                                 \
        int result = (call);                                             \
        fprintf(stderr, "%d %s\n", result, message);                     \
        CHECK(result == halide_error_code_##code && !strcmp(message, text)); \
        check_mix();                                                     \
    } while (0)

static void mistakes(void) {
    check_mix();
    CHECK(call(6, 1) == halide_error_code_param_too_large); /* The default handler returns. */
    CHECK(halide_set_error_handler(keep) == halide_default_error);

    REFUSED(call(6, 1), param_too_large, "shift must be at most 5, but is 6");
    REFUSED((over_shape[0].min = -2, call(-3, 1)), param_too_small, "shift must be at least -2, but is -3");
    REFUSED(call(0, 0.25f), param_too_small, "gain must be at least 0.500000, but is 0.250000");
    REFUSED(call(0, NAN), param_too_small, "gain must be at least 0.500000, but is nan");
    REFUSED(call(-1, 1), access_out_of_bounds, "buffer over must cover -1..=30 in dimension 0, but covers 0..=39");
    REFUSED(mix(0, &under, 0, 0, 1, &mixed), buffer_argument_is_null, "buffer over is a null pointer");
    REFUSED(mix_argv(0), buffer_argument_is_null, "the arguments are a null pointer");
    REFUSED(mix_argv((void *[6]){0}), buffer_argument_is_null, "scalar __user_context is a null pointer");
    REFUSED((over.type.bits = 16, call(0, 1)), bad_type, "buffer over must hold i32, but holds i16");
    REFUSED((over.type.code = 99, call(0, 1)), bad_type, "buffer over must hold i32, but holds an unknown type");
    REFUSED((over.dimensions = 1, call(0, 1)), bad_dimensions, "buffer over must have 2 dimensions, but has 1");
    REFUSED((over.dim = 0, call(0, 1)), bad_dimensions, "buffer over has a null pointer for its dimensions");
    REFUSED((over.host += 4, call(0, 1)), unaligned_host_ptr, "buffer over must be aligned to 32 bytes");
    REFUSED((over.host = 0, over.device = 1, call(0, 1)), host_is_null, "buffer over has no host memory");
    REFUSED((over.flags = halide_buffer_flag_device_dirty, call(0, 1)), device_dirty_with_no_device_support,
            "buffer over is dirty on a device; copy it to the host first");
    REFUSED((over_shape[0].stride = 2, call(0, 1)), constraint_violated,
            "buffer over must have stride 1 in dimension 0, but has 2");
    REFUSED((under_shape[0].stride = 1, call(0, 1)), constraint_violated,
            "buffer under must have stride 2 in dimension 0, but has 1");
    REFUSED((mixed_shape[1].extent = -1, call(0, 1)), buffer_extents_negative,
            "buffer mixed has a negative extent in dimension 1");
}

static void bounds_query(void) {
    reset();
    over.host = under.host = 0;
    mixed_shape[1].min = 10;
    CHECK(call(3, 1) == 0 && mixed_data[0][0] == -1);
    CHECK(over_shape[0].min == 3 && over_shape[0].extent == WIDTH && over_shape[1].stride == WIDTH);
    CHECK(under_shape[1].min == 10 && under_shape[0].stride == 2);
}

static void metadata(void) {
    const struct halide_filter_metadata_t *all = mix_metadata();
    const struct halide_filter_argument_t *a = all->arguments;
    const char *names[] = {"__user_context", "under", "shift", "over", "gain", "mixed"};
    const int kinds[] = {0, 1, 0, 1, 0, 2};
    CHECK(all->version == 1 && all->num_arguments == 6 && !strcmp(all->name, "mix") && strstr(all->target, "-64-"));
    for (int i = 0; i < 6; i++) CHECK(!strcmp(a[i].name, names[i]) && a[i].kind == kinds[i]);
    CHECK(a[1].dimensions == 2 && a[1].type.bits == 32 && !a[1].buffer_estimates);
    CHECK(a[2].scalar_min->u.i32 == -2 && a[2].scalar_def->u.i32 == 1 && !a[2].scalar_estimate);
    CHECK(a[4].scalar_max->u.f32 == 4 && a[4].scalar_estimate->u.f32 == 2 && !a[4].scalar_def);
    CHECK(*a[3].buffer_estimates[1] == 40 && *a[5].buffer_estimates[3] == 8);
}

int main(void) {
    mistakes();
    bounds_query();
    metadata();
    return 0;
}
