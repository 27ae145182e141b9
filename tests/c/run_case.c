/* `hlpipe run` and `hlpipe bench --json` for one pipeline, which is compiled ahead of time as `pipeline`.

   Files are .npy in C order. Each output needs --extent, and is laid out as a bounds query says. */

#define _DEFAULT_SOURCE
#include "pipeline.h"

#include "check.h"

#include <time.h>

enum { MOST_ARGUMENTS = 32, MOST_DIMENSIONS = 8 };

typedef struct {
    struct halide_scalar_value_t scalar;
    halide_buffer_t buffer;
    halide_dimension_t shape[MOST_DIMENSIONS], wanted[MOST_DIMENSIONS];
} Argument;

static char **words;
static Argument arguments[MOST_ARGUMENTS];
static void *addresses[MOST_ARGUMENTS];

/* The VALUE of `FLAG NAME=VALUE`, or with no flag of `NAME=VALUE`. */
static char *find(const char *flag, const char *name) {
    for (char **word = words + 1; *word; word++) {
        bool follows = flag ? !strcmp(word[-1], flag) : strncmp(word[-1], "--", 2) != 0;
        if (follows && !strncmp(*word, name, strlen(name)) && (*word)[strlen(name)] == '=') return *word + strlen(name) + 1;
    }
    return 0;
}

/* Takes a number and the comma after it. With no list, it is zero. */
static int next(char **list) {
    if (!*list) return 0;
    int number = strtol(*list, list, 10);
    *list += **list == ',';
    return number;
}

static size_t allocate(halide_buffer_t *buffer) {
    size_t span = 1;
    for (int d = 0; d < buffer->dimensions; d++) span += (size_t)(buffer->dim[d].extent - 1) * buffer->dim[d].stride;
    size_t bytes = span * buffer->type.bits / 8;
    uint8_t *memory = calloc(bytes + 64, 1);
    CHECK(memory);
    buffer->host = memory + (-(uintptr_t)memory & 63);
    return bytes;
}

static void load(halide_buffer_t *buffer, const char *path) {
    FILE *file = fopen(path, "rb");
    uint8_t start[10];
    char header[1024] = {0};
    CHECK(file && fread(start, 10, 1, file) == 1 && start[9] < 3 && fread(header, start[8] + 256 * start[9], 1, file) == 1);
    char *list = strchr(header, '(') + 1;
    for (int d = buffer->dimensions - 1; d >= 0; d--) buffer->dim[d].extent = next(&list);
    for (int d = 0, stride = 1; d < buffer->dimensions; stride *= buffer->dim[d++].extent) buffer->dim[d].stride = stride;
    size_t bytes = allocate(buffer);
    CHECK(fread(buffer->host, bytes, 1, file) == 1 && fclose(file) == 0);
}

static void write_part(FILE *file, const Argument *output, int rank, ptrdiff_t at) {
    int size = output->buffer.type.bits / 8;
    if (rank == 0) {
        CHECK(fwrite(output->buffer.host + at * size, size, 1, file) == 1);
        return;
    }
    halide_dimension_t wanted = output->wanted[rank - 1], held = output->shape[rank - 1];
    for (int i = 0; i < wanted.extent; i++) write_part(file, output, rank - 1, at + (ptrdiff_t)(wanted.min + i - held.min) * held.stride);
}

static void save(const Argument *output, const char *path) {
    struct halide_type_t type = output->buffer.type;
    char header[256];
    int length = sprintf(header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (", type.bits == 8 ? '|' : '<',
                         "iuf"[type.code], type.bits / 8);
    for (int d = output->buffer.dimensions - 1; d >= 0; d--) length += sprintf(header + length, "%d,", output->wanted[d].extent);
    FILE *file = fopen(path, "wb");
    CHECK(file && fprintf(file, "\x93NUMPY\x01%c%c%c%s)}\n", 0, length + 3, 0, header) > 0);
    write_part(file, output, output->buffer.dimensions, 0);
    CHECK(fclose(file) == 0);
}

static void *prepare(Argument *argument, const struct halide_filter_argument_t *declared) {
    char *value = find(0, declared->name);
    if (declared->kind == halide_argument_kind_input_scalar) {
        CHECK(value);
        if (declared->type.code != halide_type_float) argument->scalar.u.i64 = atoll(value);
        else if (declared->type.bits == 32) argument->scalar.u.f32 = strtof(value, 0);
        else argument->scalar.u.f64 = strtod(value, 0);
        return &argument->scalar;
    }
    argument->buffer = (halide_buffer_t){.type = declared->type, .dimensions = declared->dimensions, .dim = argument->shape};
    char *mins = find("--min", declared->name), *extents = find("--extent", declared->name);
    for (int d = 0; d < declared->dimensions; d++) {
        argument->wanted[d] = argument->shape[d] = (halide_dimension_t){next(&mins), next(&extents), 0, 0};
    }
    if (declared->kind == halide_argument_kind_input_buffer) load(&argument->buffer, value);
    return &argument->buffer;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double time_calls(int count) {
    double start = now();
    while (count--) CHECK(pipeline_argv(addresses) == 0);
    return now() - start;
}

/* As `hlpipe bench` does it. */
static double least_mean(void) {
    double start = now(), least = 1e9;
    for (int calls = 1, batches = 0; batches < 3 || now() - start < 0.5;) {
        double took = time_calls(calls);
        if (took < 1e-3) calls *= 2;
        else batches++, least = took / calls < least ? took / calls : least;
    }
    return least;
}

int main(int count, char **given) {
    const struct halide_filter_argument_t *declared = pipeline_metadata()->arguments;
    int total = pipeline_metadata()->num_arguments, first_output = total;
    CHECK(count > 1 && total <= MOST_ARGUMENTS);
    words = given;
    for (int i = 0; i < total; i++) addresses[i] = prepare(&arguments[i], &declared[i]);
    while (first_output && declared[first_output - 1].kind == halide_argument_kind_output_buffer) first_output--;

    CHECK(pipeline_argv(addresses) == 0);
    for (int i = first_output; i < total; i++) allocate(&arguments[i].buffer);
    time_calls(1);
    if (!strcmp(words[1], "bench")) printf("{\"run_s\": %g}\n", least_mean());
    for (int i = first_output; i < total; i++) save(&arguments[i], find(0, declared[i].name));
    return 0;
}
