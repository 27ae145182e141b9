/* The hooks are called with the user context. With DEFINED they replace ours, and otherwise they are set. */

#include "memoized.h"
#include "mix_call.h"
#include "traced.h"

#ifdef DEFINED
#define HOOK(name) halide_##name
#else
#define HOOK(name) my_##name
#endif

static int errors, allocations, frees, loops, stores, total, is_memory_full;
static char printed[100];

void HOOK(error)(void *given, const char *text) { errors += given == &context && *text; }

void HOOK(print)(void *given, const char *text) { CHECK(given == &context), strcat(printed, text); }

void *HOOK(malloc)(void *given, size_t bytes) {
    CHECK(given == &context);
    if (is_memory_full) return 0;
    __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
    return halide_default_malloc(given, bytes);
}

void HOOK(free)(void *given, void *block) {
    CHECK(given == &context);
    __atomic_add_fetch(&frees, 1, __ATOMIC_RELAXED);
    halide_default_free(given, block);
}

int HOOK(do_par_for)(void *given, halide_task_t task, int min, int size, uint8_t *closure) {
    CHECK(given == &context && size == 3);
    loops++;
    return halide_default_do_par_for(given, task, min, size, closure);
}

int32_t HOOK(trace)(void *given, const struct halide_trace_event_t *event) {
    CHECK(given == &context);
    if (event->event == halide_trace_store) {
        CHECK(!strcmp(event->func, "f") && event->parent_id == 100 + halide_trace_produce);
        CHECK(event->dimensions == 1 && *(int32_t *)event->value == 3 * event->coordinates[0]);
        stores++, total += *(int32_t *)event->value;
        halide_default_trace(given, event);
    }
    return 100 + event->event;
}

int main(void) {
#ifndef DEFINED
    check_mix(); /* Memory that this keeps must not hide a later allocator. */
    halide_set_error_handler(my_error), halide_set_custom_print(my_print);
    halide_set_custom_malloc(my_malloc), halide_set_custom_free(my_free);
    halide_set_custom_do_par_for(my_do_par_for), halide_set_custom_trace(my_trace);
#endif
    halide_set_num_threads(5);
    CHECK(halide_set_num_threads(3) == 5 && halide_get_num_threads() == 3);
    check_mix();
    CHECK(loops == 1 && allocations > 0 && frees == allocations && errors == 0);

    is_memory_full = 1;
    CHECK(call(0, 1) == halide_error_code_out_of_memory && errors == 1);
    is_memory_full = 0;
    halide_shutdown_thread_pool();
    check_mix();

    int32_t values[2];
    halide_buffer_t out = integers(values, 1, &(halide_dimension_t){1, 2, 1, 0});
    CHECK(traced(&context, &out) == 0 && stores == 2 && total == 9);
    CHECK(!strcmp(printed, "Store f.0(1) = 3\nStore f.0(2) = 6\n"));

    *printed = 0;
    CHECK(memoized(&context, 7, &out) == 0 && memoized(&context, 7, &out) == 0 && values[1] == 72);
    halide_memoization_cache_cleanup();
    CHECK(memoized(&context, 7, &out) == 0 && !strcmp(printed, "7\n7\n") && frees == allocations);
    return 0;
}
