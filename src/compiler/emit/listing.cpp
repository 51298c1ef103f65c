#include "compiler/compiler.hpp"
#include "compiler/emit/printer.hpp"

namespace samebit {
namespace ir {
namespace {

/// The lowered program with its declarations, and with names where source code has addresses.
class Listing : public Printer {
 public:
  using Printer::Printer;

  std::string source() {
    line("kernel {} {{", identifier(kernel_.name));
    print_interface();
    print_declarations();
    print_body();
    line("}}");
    return output_;
  }

 private:
  [[nodiscard]] std::string element(int tensor, const std::vector<Expr>& coordinates) const override {
    return fmt::format("{}[{}]", tensor_name(tensor), list(coordinates));
  }
  [[nodiscard]] std::string stage_of(const SharedRef& ref) const override {
    return fmt::format("{}[{}]", region_name(ref.region), list({ref.stage}));
  }

  void print_interface() {
    for (std::size_t id = 0; id < interface_.tensors.size(); ++id) {
      const GlobalTensor& tensor = interface_.tensors[id];
      if (tensor.extents.empty()) continue;
      line("tensor {}: {}[{}], vectors of {} along axis {}", tensor_name(id), name_of(tensor.dtype),
           list(tensor.extents), tensor.vector_width(), tensor.contiguous_axis);
    }
    for (const Requirement& requirement : interface_.requirements) line("require {}", list({requirement.holds}));
  }

  void print_declarations() {
    const WorkMap& work = kernel_.work;
    line("work: {}, bands of {}, clusters of {}, {} threads, {} shared bytes", work.persistent ? "persistent" : "grid",
         work.band, work.cluster, kernel_.warps() * warp_size, kernel_.shared_bytes);
    for (std::size_t id = 0; id < kernel_.regions.size(); ++id) {
      const Region& region = kernel_.regions[id];
      line("region {} at {}: {} x {}[{}, {}], swizzle {}, padding {}", region_name(id), kernel_.region_offsets[id],
           region.stages, name_of(region.dtype), region.rows, region.cols, region.swizzle_bytes, region.padding_bytes);
    }
    for (std::size_t id = 0; id < kernel_.barriers.size(); ++id) {
      line("mbarrier {} at {}: {} stages", barrier_name(id), kernel_.barrier_offsets[id], kernel_.barriers[id].stages);
    }
    for (std::size_t id = 0; id < kernel_.tensor_maps.size(); ++id) {
      const TensorMap& map = kernel_.tensor_maps[id];
      line("map_{} of {}: {}[{}, {}], swizzle {}", id, tensor_name(map.tensor), name_of(map.format), map.rows, map.cols,
           map.swizzle_bytes);
      if (!map.walk) continue;
      for (const PixelWalk::Side& side : {map.walk->height, map.walk->width})
        line("  walks from {} in steps of {} to {} past the end", side.first, side.step, side.past_end);
    }
  }
};

}  // namespace
}  // namespace ir

std::string print_ir(const Verified& verified) {
  std::string text;
  for (const ir::Kernel& kernel : verified.program().kernels)
    text += ir::Listing(verified.program().interface, kernel).source();
  return text;
}

}  // namespace samebit
