#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/schedule.hpp"

namespace samebit::ir {

Expr declare(Interface& interface, Scalar scalar);
/// Returns the tensor's id.
int declare(Interface& interface, GlobalTensor tensor);

/// One element of a tensor, as f32 unless it is an integer. Coordinates past the end are clamped.
Expr element_of(const Interface& interface, int tensor, std::vector<Expr> coordinates);

/// What a Map's expression can use.
struct Element {
  Expr row = builtin(Fn::row);
  Expr col = builtin(Fn::col);

  /// This element of the Map's operand `index`.
  Expr operator[](int index) const { return {Fn::operand, Type::f32, index}; }
};

class ThreadCode;

/// Writes a KernelSchedule in the order in which it runs. It checks nothing: that is the verifier's job.
class KernelBuilder {
 public:
  using Body = std::function<void()>;

  explicit KernelBuilder(std::string name) { kernel_.name = std::move(name); }

  KernelSchedule& kernel() { return kernel_; }

  /// Adds an axis to the work map, and returns the current tile's first coordinate on it.
  Expr tile_axis(std::string name, const Expr& extent, int tile);
  /// Takes the warps after those of the roles before it.
  std::string role(const std::string& name, int warps, int registers = 0);
  SharedTile region(const Region& region, bool transposed = false);
  Ring ring(const std::string& name, const std::vector<SharedTile>& tiles, const std::string& producer,
            const std::string& consumer, int prefetch = 1);
  FragmentTile fragment(const std::string& name, DType dtype, LayoutKind kind, const Tiling& tiling, int depth = 0);

  void loop(std::string name, const Expr& count, const std::function<void(const Expr&)>& body, bool unrolled = false);
  void when(
      const Expr& condition, const Body& body, const Body& otherwise = [] {});
  Expr define(std::string name, const Expr& value);
  /// `prefetches` is for the block's first tile, and runs while earlier launches may still be running.
  void start_early(const Body& prefetches = [] {});
  void as_role(const std::string& role, const Body& body);
  /// As the ring's producer: acquire, `body`, release.
  void produce(const Ring& ring, const Body& body);
  /// As the ring's consumer: acquire, `body`, release.
  void consume(const Ring& ring, const Body& body);
  void map(const FragmentTile& to, std::vector<FragmentTile> operands,
           const std::function<Expr(const Element&)>& value);
  void fill(const FragmentTile& to, float value) { add(Map{to, {}, real(value)}); }

  void per_thread(const Interface& interface, const std::function<void(ThreadCode&)>& body, bool ends_fill = false);

  template <class Kind>
  void add(Kind statement) {
    current_.push_back({std::move(statement)});
  }

  int new_variable(std::string name);
  KernelSchedule finish();

 private:
  Statements collect(const Body& body);
  void hold(const Ring& ring, End end, const Body& body);

  KernelSchedule kernel_;
  Statements current_;
};

}  // namespace samebit::ir
