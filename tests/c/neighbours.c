/* Two of our libraries and another in Rust share a program. It prints the width of the vectors that were chosen. */

#include "calls_twice.h"
#include "lanes.h"

#include "check.h"

int survives_a_panic(void);

int main(void) {
    int32_t values[3], width;
    halide_buffer_t out = integers(values, 1, &(halide_dimension_t){4, 3, 1, 0}), single = integers(&width, 0, 0);
    CHECK(calls_twice(&out) == 0 && values[2] == 12);
    CHECK(survives_a_panic());
    if (lanes(&single) != 0) return 2;
    printf("%d", width);
    return 0;
}
