/* A scalar of each type arrives whole, in a register or on the stack. */

#include "every_scalar.h"

#include "check.h"

#define OUT(index, code, bits) \
    &(halide_buffer_t){.host = (uint8_t *)&got[index], .type = {halide_type_##code, bits, 1}}

int main(void) {
    struct halide_scalar_value_t got[13];
    CHECK(every_scalar(true, 0x3c00, 0x3fc0, 1.5f, -2.25, -3, -300, -70000, -(1ll << 40), 200, 60000, 4000000000u, 1ull << 63,
                       OUT(0, uint, 1), OUT(1, float, 16), OUT(2, bfloat, 16), OUT(3, float, 32), OUT(4, float, 64),
                       OUT(5, int, 8), OUT(6, int, 16), OUT(7, int, 32), OUT(8, int, 64),
                       OUT(9, uint, 8), OUT(10, uint, 16), OUT(11, uint, 32), OUT(12, uint, 64)) == 0);
    CHECK(got[0].u.b && got[1].u.u16 == 0x3c00 && got[2].u.u16 == 0x3fc0 && got[3].u.f32 == 1.5f && got[4].u.f64 == -2.25);
    CHECK(got[5].u.i8 == -3 && got[6].u.i16 == -300 && got[7].u.i32 == -70000 && got[8].u.i64 == -(1ll << 40));
    CHECK(got[9].u.u8 == 200 && got[10].u.u16 == 60000 && got[11].u.u32 == 4000000000u && got[12].u.u64 == 1ull << 63);
    return 0;
}
