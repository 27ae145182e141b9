// Has Halide compile two pipelines, and saves the first for hlpipe.

#include "hlpipe_save.h"

using namespace Halide;

int main() {
    Var x("x"), y("y");
    ImageParam under(Int(16), 2, "under"), over(Int(32), 2, "over");
    Param<int> shift("shift");
    Param<float> gain("gain");
    shift.set_range(-2, 5), shift.set_estimate(2), shift.parameter().set_default_value(1);
    gain.set_range(0.5f, 4.0f), gain.set_estimate(2.0f);
    under.set_estimates({{0, 32}, {0, 8}}), over.set_estimates({{0, 40}, {0, 8}});

    Func scaled("scaled"), mixed("mixed");
    scaled(x, y) = cast<int>(over(x + shift, y) * gain);
    mixed(x, y) = scaled(x, y) - under(x, y);
    scaled.compute_at(mixed, y).store_in(MemoryType::Heap);
    mixed.parallel(y).vectorize(x, 8).set_estimates({{0, 32}, {0, 8}});
    hlpipe::save(mixed, {under.parameter(), shift.parameter(), over.parameter(), gain.parameter()}, "mix.hlpipe");
    mixed.compile_to({{OutputFileType::c_header, "theirs/mix.h"},
                      {OutputFileType::static_library, "theirs/mix.a"},
                      {OutputFileType::registration, "theirs/mix.registration.cpp"}},
                     {under, shift, over, gain}, "mix", get_host_target());

    Func products("products"), other("other");
    products(x, y) = x * y;
    other(x, y) = products(x, y) + products(x + 1, y);
    products.compute_root().parallel(y).vectorize(x, 16);
    other.compile_to_static_library("theirs/other", {}, "other", get_host_target());
}
