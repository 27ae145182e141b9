#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Halide's own declarations are used if they can be found, so that its headers may come later. */
#ifdef __has_include
#if __has_include("HalideRuntime.h")
#include "HalideRuntime.h"
#endif
#endif

/* Otherwise these stand in, under the same guard: a header that Halide generated has a copy too. */
#ifndef HALIDE_HALIDERUNTIME_H
#define HALIDE_HALIDERUNTIME_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum halide_type_code_t {
    halide_type_int,
    halide_type_uint,
    halide_type_float,
    halide_type_handle,
    halide_type_bfloat
} halide_type_code_t;

/* A bool is a uint of one bit. */
struct halide_type_t {
    uint8_t code, bits;
    uint16_t lanes;
#ifdef __cplusplus
    halide_type_t() : code(0), bits(0), lanes(0) {}
    halide_type_t(halide_type_code_t c, uint8_t b, uint16_t l = 1) : code(c), bits(b), lanes(l) {}
#endif
};

/* The stride is in elements. */
typedef struct halide_dimension_t {
    int32_t min, extent, stride;
    uint32_t flags;
#ifdef __cplusplus
    halide_dimension_t() : min(0), extent(0), stride(0), flags(0) {}
    halide_dimension_t(int32_t m, int32_t e, int32_t s, uint32_t f = 0)
        : min(m), extent(e), stride(s), flags(f) {}
#endif
} halide_dimension_t;

typedef enum { halide_buffer_flag_host_dirty = 1, halide_buffer_flag_device_dirty = 2 } halide_buffer_flags;

/* `host` is the element at the mins. For ordinary memory, zero all but it, `type` and the shape. */
typedef struct halide_buffer_t {
    uint64_t device;
    const struct halide_device_interface_t *device_interface;
    uint8_t *host;
    uint64_t flags;
    struct halide_type_t type;
    int32_t dimensions;
    halide_dimension_t *dim;
    void *padding;
} halide_buffer_t;

/* Keeps a buffer that has host memory on a GPU between calls. Each first takes the user context. */
struct halide_device_interface_t {
    int (*device_malloc)(void *, halide_buffer_t *, const struct halide_device_interface_t *);
    int (*device_free)(void *, halide_buffer_t *);
    int (*device_sync)(void *, halide_buffer_t *);
    void (*device_release)(void *, const struct halide_device_interface_t *);
    int (*copy_to_host)(void *, halide_buffer_t *);
    int (*copy_to_device)(void *, halide_buffer_t *, const struct halide_device_interface_t *);
};

const struct halide_device_interface_t *halide_cuda_device_interface(void);
const struct halide_device_interface_t *halide_opencl_device_interface(void);
const struct halide_device_interface_t *halide_vulkan_device_interface(void);

/* CUDA memory of your own, which starts at a multiple of 16, and a stream of your own. */
int halide_cuda_wrap_device_ptr(void *, halide_buffer_t *, uint64_t device_ptr);
int halide_cuda_detach_device_ptr(void *, halide_buffer_t *);
uintptr_t halide_cuda_get_device_ptr(void *, halide_buffer_t *);
typedef int (*halide_cuda_get_stream_t)(void *, void *cuda_context, void **stream);
halide_cuda_get_stream_t halide_set_cuda_get_stream(halide_cuda_get_stream_t);

enum halide_error_code_t {
    halide_error_code_success = 0,
    halide_error_code_generic_error = -1,
    halide_error_code_explicit_bounds_too_small = -2,
    halide_error_code_bad_type = -3,
    halide_error_code_access_out_of_bounds = -4,
    halide_error_code_buffer_allocation_too_large = -5,
    halide_error_code_buffer_extents_too_large = -6,
    halide_error_code_constraints_make_required_region_smaller = -7,
    halide_error_code_constraint_violated = -8,
    halide_error_code_param_too_small = -9,
    halide_error_code_param_too_large = -10,
    halide_error_code_out_of_memory = -11,
    halide_error_code_buffer_argument_is_null = -12,
    halide_error_code_debug_to_file_failed = -13,
    halide_error_code_device_malloc_failed = -16,
    halide_error_code_unaligned_host_ptr = -24,
    halide_error_code_bad_fold = -25,
    halide_error_code_fold_factor_too_small = -26,
    halide_error_code_requirement_failed = -27,
    halide_error_code_buffer_extents_negative = -28,
    halide_error_code_gpu_device_error = -29,
    halide_error_code_trace_failed = -30,
    halide_error_code_specialize_fail = -31,
    halide_error_code_host_is_null = -34,
    halide_error_code_bad_extern_fold = -35,
    halide_error_code_incompatible_device_interface = -42,
    halide_error_code_bad_dimensions = -43,
    halide_error_code_device_dirty_with_no_device_support = -44,
    halide_error_code_storage_bound_too_small = -45,
    halide_error_code_split_factor_not_positive = -46
};

struct halide_scalar_value_t {
    union {
        bool b;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        float f32;
        double f64;
        void *handle;
    } u;
};

enum halide_argument_kind_t {
    halide_argument_kind_input_scalar,
    halide_argument_kind_input_buffer,
    halide_argument_kind_output_buffer
};

/* Any pointer but the name may be null. A buffer's estimates are each min and extent in turn. */
struct halide_filter_argument_t {
    const char *name;
    int32_t kind, dimensions;
    struct halide_type_t type;
    const struct halide_scalar_value_t *scalar_def, *scalar_min, *scalar_max, *scalar_estimate;
    const int64_t *const *buffer_estimates;
};

struct halide_filter_metadata_t {
    int32_t version, num_arguments;
    const struct halide_filter_argument_t *arguments;
    const char *target, *name;
};

enum halide_trace_event_code_t {
    halide_trace_load,
    halide_trace_store,
    halide_trace_begin_realization,
    halide_trace_end_realization,
    halide_trace_produce,
    halide_trace_end_produce,
    halide_trace_consume,
    halide_trace_end_consume,
    halide_trace_begin_pipeline,
    halide_trace_end_pipeline,
    halide_trace_tag
};

struct halide_trace_event_t {
    const char *func;
    void *value;
    int32_t *coordinates;
    const char *trace_tag;
    struct halide_type_t type;
    enum halide_trace_event_code_t event;
    int32_t parent_id, value_index, dimensions;
};

/* A hook can be defined by the program, or set, which gives the one before. Each first takes the
   user context. */

typedef void (*halide_error_handler_t)(void *, const char *);
void halide_error(void *, const char *);
void halide_default_error(void *, const char *);
halide_error_handler_t halide_set_error_handler(halide_error_handler_t);

typedef void (*halide_print_t)(void *, const char *);
void halide_print(void *, const char *);
void halide_default_print(void *, const char *);
halide_print_t halide_set_custom_print(halide_print_t);

typedef void *(*halide_malloc_t)(void *, size_t);
void *halide_malloc(void *, size_t);
void *halide_default_malloc(void *, size_t);
halide_malloc_t halide_set_custom_malloc(halide_malloc_t);

typedef void (*halide_free_t)(void *, void *);
void halide_free(void *, void *);
void halide_default_free(void *, void *);
halide_free_t halide_set_custom_free(halide_free_t);

typedef int (*halide_task_t)(void *, int, uint8_t *);
typedef int (*halide_do_par_for_t)(void *, halide_task_t, int, int, uint8_t *);
int halide_do_par_for(void *, halide_task_t, int, int, uint8_t *);
int halide_default_do_par_for(void *, halide_task_t, int, int, uint8_t *);
halide_do_par_for_t halide_set_custom_do_par_for(halide_do_par_for_t);

typedef int (*halide_do_task_t)(void *, halide_task_t, int, uint8_t *);
int halide_do_task(void *, halide_task_t, int, uint8_t *);
int halide_default_do_task(void *, halide_task_t, int, uint8_t *);
halide_do_task_t halide_set_custom_do_task(halide_do_task_t);

typedef int32_t (*halide_trace_t)(void *, const struct halide_trace_event_t *);
int32_t halide_trace(void *, const struct halide_trace_event_t *);
int32_t halide_default_trace(void *, const struct halide_trace_event_t *);
halide_trace_t halide_set_custom_trace(halide_trace_t);
void halide_set_trace_file(int);
int halide_shutdown_trace(void);

int halide_get_num_threads(void);
int halide_set_num_threads(int);
void halide_shutdown_thread_pool(void);

void halide_memoization_cache_set_size(int64_t);
void halide_memoization_cache_evict(void *, uint64_t);
void halide_memoization_cache_cleanup(void);

#ifdef __cplusplus
}
#endif

#endif
