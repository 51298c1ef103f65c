#include "ops/emitted.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "backends/cuda/nvrtc.hpp"
#include "base/error.hpp"
#include "compiler/emit/dialects.hpp"
#include "compiler/facts.hpp"
#include "contract/packed_panels.hpp"
#include "device/identity.hpp"
#include "device/launch_plan.hpp"

namespace samebit {
namespace {

using Json = nlohmann::ordered_json;

constexpr int plan_version = 1;

template <class Items, class Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (std::size_t index = 0; index < items.size(); ++index) array.push_back(convert(items[index], index));
  return array;
}

std::string_view name_of(ir::Type type) { return type == ir::Type::i32 ? "i32" : "f32"; }

class Description {
 public:
  explicit Description(const Verified& verified)
      : verified_(verified),
        target_(verified.target()),
        interface_(verified.program().interface),
        identity_(identity_of(verified)) {}

  [[nodiscard]] Json whole(const Emission& emission) const {
    static constexpr std::array languages{"cuda", "glsl", "msl"};
    Json json{{"version", plan_version},
              {"target", target_.name},
              {"schedule", identity_.schedule},
              {"language", emission.as_ir ? "ir" : languages.at(static_cast<std::size_t>(target_.dialect))}};
    if (const std::optional<Arithmetic> arithmetic = arithmetic_of(emission)) {
      json["contract"] = samebit::name_of(emission.contract.value_or(arithmetic->contract));
      json["operands"] = samebit::name_of(arithmetic->operands);
      json["k_pieces"] = arithmetic->k_pieces;
    }
    if (emission.weights) {
      json["weights"] = samebit::name_of(*emission.weights);
      json["weights_layout"] = panel_layout_version;
      json["int_dot"] = emission.int_dot;
    }
    json["emulated"] = target_.emulates_reals(interface_.flushes);
    json["compile_options"] = compile_options();
    json["subgroup_size"] = target_.subgroup_size != 0 ? Json(target_.subgroup_size) : Json();
    json["scalars"] = array_of(interface_.scalars, [](const ir::Scalar& scalar, std::size_t) { return of(scalar); });
    json["requirements"] = array_of(interface_.requirements, [](const auto& each, std::size_t) { return each.text; });
    json["tensors"] = tensors();
    json["kernels"] = array_of(verified_.program().kernels, [&](const auto& each, auto id) { return of(each, id); });
    json["call"] = emission.call ? call(*emission.call, nullptr) : Json();
    json["check"] = emission.check ? call(emission.check->arguments, &*emission.check) : Json();
    json["source"] = emission.as_ir ? print_ir(verified_) : emit_source(verified_);
    return json;
  }

 private:
  [[nodiscard]] std::optional<Arithmetic> arithmetic_of(const Emission& emission) const {
    if (emission.int_dot) return Arithmetic{Contract::fma_ftz};
    return interface_.reduction ? interface_.reduction->arithmetic : emission.arithmetic;
  }

  [[nodiscard]] std::vector<std::string> compile_options() const {
    if (target_.dialect == Dialect::cuda) return cuda::flags_for(target_.name);
    if (target_.dialect == Dialect::glsl) return {"-S", "comp", "--target-env", "vulkan1.2"};
    return {"-std=metal3.0", "-fno-fast-math"};
  }

  static Json of(const ir::Scalar& scalar) {
    Json json{{"name", scalar.name}, {"type", name_of(scalar.type)}};
    if (scalar.type == ir::Type::i32) json.update({{"minimum", scalar.minimum}, {"maximum", scalar.maximum}});
    return json;
  }

  /// A number, the name of a scalar, or an operator followed by its two operands.
  [[nodiscard]] Json of(const ir::Expr& extent) const {
    if (extent->fn == ir::Fn::scalar) return interface_.scalars[extent->value].name;
    if (extent.constant()) return extent->value;
    const std::vector<ir::Expr>& args = extent->args;
    if (extent->fn == ir::Fn::add) return Json::array({"+", of(args[0]), of(args[1])});
    if (extent->fn == ir::Fn::subtract) return Json::array({"-", of(args[0]), of(args[1])});
    if (extent->fn == ir::Fn::maximum) return Json::array({"max", of(args[0]), of(args[1])});
    if (extent->fn == ir::Fn::multiply) return Json::array({"*", of(args[0]), of(args[1])});
    if (extent->fn == ir::Fn::divide) return Json::array({"/", of(args[0]), of(args[1])});
    if ((extent->fn == ir::Fn::shift_left || extent->fn == ir::Fn::shift_right) && args[1].constant()) {
      return Json::array({extent->fn == ir::Fn::shift_left ? "*" : "/", of(args[0]), 1 << args[1]->value});
    }
    fail(ErrorKind::unsupported, "{} has an extent that a launch plan cannot state", identity_.schedule);
  }

  /// A tensor without axes only keeps the place of one that is absent.
  template <class Visit>
  void for_each_tensor(const Visit& visit) const {
    for (std::size_t id = 0; id < interface_.tensors.size(); ++id) {
      if (!interface_.tensors[id].extents.empty()) visit(interface_.tensors[id], id);
    }
  }

  [[nodiscard]] Json tensors() const {
    static constexpr std::array uses{"input", "output", "workspace", "updated"};
    Json array = Json::array();
    for_each_tensor([&](const ir::GlobalTensor& tensor, std::size_t id) {
      array.push_back({{"name", tensor.name},
                       {"dtype", samebit::name_of(tensor.dtype)},
                       {"use", uses.at(static_cast<std::size_t>(tensor.use))},
                       {"extents", array_of(tensor.extents, [&](const ir::Expr& extent, auto) { return of(extent); })},
                       {"contiguous_axis", tensor.contiguous_axis >= 0 ? Json(tensor.contiguous_axis) : Json()},
                       {"alignment", tensor.vector_width() * size_of(tensor.dtype)}});
      if (target_.dialect == Dialect::msl) array.back()["buffer"] = msl_buffer_of(static_cast<int>(id));
    });
    return array;
  }

  [[nodiscard]] Json parameters(const ir::Kernel& kernel, const ir::ParameterLayout& layout) const {
    Json fields = array_of(kernel.tensor_maps, [&](const ir::TensorMap& map, std::size_t index) -> Json {
      const ir::GlobalTensor& tensor = interface_.tensors[map.tensor];
      const auto axes = ir::map_axes(map, tensor);
      Json field{{"offset", index * ir::ParameterLayout::map_bytes},
                 {"type", "tensor_map"},
                 {"tensor", tensor.name},
                 {"format", samebit::name_of(map.format)},
                 {"axes", std::vector(axes.begin(), axes.begin() + std::ssize(tensor.extents))},
                 {"box", {map.cols, map.rows}},
                 {"swizzle_bytes", map.swizzle_bytes}};
      if (!map.walk) return field;
      const auto [height, width] = *map.walk;
      field["type"] = "im2col_map";
      field["lower_corner"] = {width.first, height.first};
      field["upper_corner"] = {width.past_end, height.past_end};
      field["element_strides"] = {1, width.step, height.step, 1};
      return field;
    });
    const auto add = [&](std::size_t offset, std::string_view type, std::string_view holds, const Json& whose) {
      fields.push_back({{"offset", offset}, {"type", type}, {"holds", holds}});
      fields.back().update(whose);
    };
    for_each_tensor([&](const ir::GlobalTensor& tensor, std::size_t id) {
      const bool is_msl = target_.dialect == Dialect::msl;
      add(layout.tensors[id], "i64", is_msl ? "buffer_offset" : "address", {{"tensor", tensor.name}});
      for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis)
        add(layout.tensors[id] + 8 * (1 + axis), "i64", "stride", {{"tensor", tensor.name}, {"axis", axis}});
    });
    for (std::size_t id = 0; id < interface_.scalars.size(); ++id) {
      const ir::Scalar& scalar = interface_.scalars[id];
      add(layout.scalars + 4 * id, name_of(scalar.type), "scalar", {{"scalar", scalar.name}});
    }
    Json json{{"bytes", layout.bytes}};
    if (target_.dialect == Dialect::msl) json["buffer"] = msl_parameters_buffer;
    if (target_.dialect == Dialect::glsl) {
      json.update({{"set", 0}, {"binding", 0}, {"push_constants", Json::array({"first_block", "blocks"})}});
    }
    json["fields"] = std::move(fields);
    return json;
  }

  [[nodiscard]] Json regions(const ir::Kernel& kernel) const {
    return array_of(kernel.regions, [&](const ir::Region& region, std::size_t id) -> Json {
      // GLSL has an array for each region, and the driver places them.
      return {{"name", region.name},
              {"offset", target_.dialect == Dialect::glsl ? Json() : Json(kernel.region_offsets[id])},
              {"bytes", region.stages * region.stage_bytes()},
              {"stages", region.stages},
              {"dtype", samebit::name_of(region.dtype)},
              {"rows", region.rows},
              {"cols", region.cols},
              {"padding_bytes", region.padding_bytes},
              {"swizzle_bytes", region.swizzle_bytes}};
    });
  }

  [[nodiscard]] Json of(const ir::Kernel& kernel, std::size_t index) const {
    const LaunchPlan plan(verified_, static_cast<int>(index));
    const KernelIdentity& identity = identity_.kernels[index];
    const std::optional<ir::StepBarriers> step = ir::barriers_per_k_step(kernel);
    const bool is_glsl = target_.dialect == Dialect::glsl;
    const auto mbarrier = [&](const ir::Mbarrier& barrier, std::size_t id) -> Json {
      return {{"name", barrier.name}, {"offset", kernel.barrier_offsets[id]}, {"stages", barrier.stages}};
    };
    const auto grid_axis = [&](const ir::WorkAxis& axis, std::size_t id) -> Json {
      return {{"extent", of(axis.extent)}, {"tile", kernel.work.span(id)}};
    };
    return {{"entry", is_glsl ? "main" : plan.entry()},
            {"defines", is_glsl ? Json{{"SAMEBIT_KERNEL", index}} : Json::object()},
            {"instruction", identity["instruction"]},
            {"threads", plan.threads()},
            {"stages", std::stoi(std::string(identity["stages"]))},
            {"barriers_per_k_step", step ? Json(step->block + step->warp) : Json()},
            {"warp_barriers_per_k_step", step ? Json(step->warp) : Json()},
            {"mbarrier_waits_per_k_step", step ? Json(step->mbarrier_waits) : Json()},
            {"shared_bytes", round_up(plan.shared_bytes(), target_.dialect == Dialect::msl ? 16 : 1)},
            {"regions", regions(kernel)},
            {"mbarriers", array_of(kernel.barriers, mbarrier)},
            {"grid", array_of(kernel.work.axes, grid_axis)},
            {"cluster", plan.cluster_size()},
            {"persistent", kernel.work.persistent},
            {"parameters", parameters(kernel, plan.layout())}};
  }

  /// `offset` is how far the first element lies from the start of the `bytes` that the tensor spans.
  static Json placed(const ir::GlobalTensor& tensor, const TensorArgument& argument, const std::int32_t* scalars) {
    const auto shape = [&](const ir::Expr& extent, std::size_t) { return ir::evaluate(extent, scalars); };
    std::uint64_t below = 0, span = 1;
    bool is_empty = false, overflows = false;
    for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis) {
      const int extent = shape(tensor.extents[axis], axis);
      std::uint64_t reach = 0;
      is_empty |= extent == 0;
      overflows |= __builtin_mul_overflow(std::max(extent - 1, 0), std::abs(argument.strides[axis]), &reach) ||
                   __builtin_add_overflow(span, reach, &span);
      if (argument.strides[axis] < 0) below += reach;
    }
    overflows |= __builtin_mul_overflow(span, size_of(tensor.dtype), &span);
    return {{"shape", array_of(tensor.extents, shape)},
            {"strides", array_of(tensor.extents, [&](const auto&, auto axis) { return argument.strides[axis]; })},
            {"offset", is_empty ? 0 : below * size_of(tensor.dtype)},
            {"bytes", overflows ? Json() : Json(is_empty ? 0 : span)}};
  }

  [[nodiscard]] Json call(const Arguments& arguments, const DeviceCheck* check) const {
    Json json{{"scalars", Json::object()}, {"tensors", Json::object()}, {"workspace_bytes", 0}};
    for (std::size_t id = 0; id < interface_.scalars.size(); ++id) {
      const std::int32_t word = arguments.scalars[id];
      const ir::Scalar& scalar = interface_.scalars[id];
      json["scalars"][scalar.name] = scalar.type == ir::Type::i32 ? Json(word) : Json(std::bit_cast<float>(word));
    }
    for_each_tensor([&](const ir::GlobalTensor& tensor, std::size_t id) {
      Json place = placed(tensor, arguments.tensors[id], arguments.scalars.data());
      if (tensor.use == ir::Use::scratch) {
        json["workspace_bytes"] = place["bytes"];
      } else if (check != nullptr) {
        place["hex"] = fmt::format("{:02x}", fmt::join(check->contents.at(id), ""));
      }
      json["tensors"][tensor.name] = std::move(place);
    });
    json["blocks"] = array_of(verified_.program().kernels, [&](const ir::Kernel& kernel, std::size_t) {
      const auto blocks = std::int64_t{ir::count_tiles(kernel.work, arguments.scalars.data())} * kernel.work.cluster;
      return blocks > ir::max_tiles ? Json() : Json(blocks);
    });
    return json;
  }

  const Verified& verified_;
  const Target& target_;
  const ir::Interface& interface_;
  const Identity identity_;
};

}  // namespace

std::string emitted_json(const Verified& verified, const Emission& emission) {
  return Description(verified).whole(emission).dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace samebit
