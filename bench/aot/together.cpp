// Goes with client.cpp, and calls three more libraries before it starts.

#include "blur.h"
#include "other.h"

#include "HalideBuffer.h"

#include <cassert>

extern "C" int survives_a_panic();

[[maybe_unused]] static const bool has_run = [] {
    Halide::Runtime::Buffer<int32_t> products(50, 20);
    assert(other(products) == 0 && products(7, 19) == 15 * 19);
    Halide::Runtime::Buffer<uint8_t> grey(70, 70, 3), blurred(70, 70, 3);
    assert(blur(grey.fill(99), blurred) == 0 && blurred.all_equal(99));
    assert(survives_a_panic());
    return true;
}();
