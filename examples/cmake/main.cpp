// Blurs a step from black to white, and then makes a mistake. See docs/aot.md for how to build it.

#include "blur.h"

#include <iostream>
#include <vector>

namespace {

// A program that has Halide's headers can use Halide::Runtime::Buffer instead.
struct Picture {
    std::vector<uint8_t> pixels;
    halide_dimension_t shape[3];

    Picture(int width, int height)
        : pixels(width * height), shape{{0, width, 1}, {0, height, width}, {0, 1, width * height}} {}

    halide_buffer_t buffer() { return {0, nullptr, pixels.data(), 0, {halide_type_uint, 8}, 3, shape, nullptr}; }
};

}  // namespace

int main() {
    halide_set_error_handler([](void *, const char *message) { std::cout << message << "\n"; });

    Picture step(64, 48), blurred(64, 48);
    for (size_t i = 0; i < step.pixels.size(); i++) step.pixels[i] = i % 64 < 32 ? 0 : 255;

    halide_buffer_t input = step.buffer(), output = blurred.buffer();
    if (blur(&input, &output) != 0) return 1;
    for (int x = 28; x < 36; x++) std::cout << int{blurred.pixels[x]} << " ";
    std::cout << "\n";

    input.type = {halide_type_float, 32};
    return blur(&input, &output) == halide_error_code_bad_type ? 0 : 1;
}
