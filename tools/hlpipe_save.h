// Saves a Halide pipeline together with what its file does not keep. Copy this into your project.
//
//     hlpipe::save(Halide::Pipeline(blur), {image.parameter(), radius.parameter()}, "blur.hlpipe");

#ifndef HLPIPE_SAVE_H
#define HLPIPE_SAVE_H

#include "Halide.h"

#include <fstream>
#include <iomanip>
#include <sstream>
#include <stdexcept>

namespace hlpipe {
namespace detail {

inline std::string constant(const Halide::Parameter &parameter, const Halide::Expr &expr) {
    using namespace Halide::Internal;
    if (!expr.defined()) return "null";
    const Halide::Expr folded = simplify(expr);
    if (const auto *value = folded.as<IntImm>()) return std::to_string(value->value);
    if (const auto *value = folded.as<UIntImm>()) return std::to_string(value->value);
    std::ostringstream text;
    text.imbue(std::locale::classic());
    if (const auto *value = folded.as<FloatImm>()) {
        text << '"' << std::setprecision(17) << value->value << '"';
        return text.str();
    }
    text << parameter.name() << " is constrained by " << expr << ", which is not a constant; use add_requirement for that";
    throw std::invalid_argument(text.str());
}

inline void describe(std::ostream &json, const Halide::Parameter &p) {
    json << "{\"name\": " << std::quoted(p.name());
    if (!p.is_buffer()) {
        json << ", \"min\": " << constant(p, p.min_value()) << ", \"max\": " << constant(p, p.max_value())
             << ", \"default\": " << constant(p, p.default_value()) << ", \"estimate\": " << constant(p, p.estimate()) << "}";
        return;
    }
    std::string min, extent, stride, estimate, dense;
    for (int d = 0; d < p.dimensions(); d++) {
        const std::string comma = d ? ", " : "";
        min += comma + constant(p, p.min_constraint(d));
        extent += comma + constant(p, p.extent_constraint(d));
        stride += comma + constant(p, p.stride_constraint(d));
        dense += d ? ", null" : "1";
        estimate += comma + "[" + constant(p, p.min_constraint_estimate(d)) + ", " + constant(p, p.extent_constraint_estimate(d)) + "]";
    }
    json << ", \"min\": [" << min << "], \"extent\": [" << extent << "], \"alignment\": " << std::to_string(p.host_alignment());
    if (stride != dense) json << ", \"stride\": [" << stride << "]";
    if (estimate.find("null") == std::string::npos) json << ", \"estimate\": [" << estimate << "]";
    json << "}";
}

}  // namespace detail

// Writes `path` and `path`.json. The inputs are in the order that `compile_to` would be given.
inline void save(const Halide::Pipeline &pipeline, const std::vector<Halide::Parameter> &inputs, const std::string &path) {
    std::ostringstream json;
    for (const Halide::Parameter &input : inputs) {
        json << (&input == inputs.data() ? "\n  " : ",\n  ");
        detail::describe(json, input);
    }
    Halide::serialize_pipeline(pipeline, path);
    std::ofstream file(path + ".json");
    if (!(file << "{\"inputs\": [" << json.str() << "\n]}\n" << std::flush)) throw std::runtime_error("cannot write " + path + ".json");
}

}  // namespace hlpipe

#endif
