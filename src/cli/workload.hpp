#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/op.hpp"
#include "cli/text.hpp"
#include "io/shapes_file.hpp"
#include "ops/context.hpp"

namespace samebit::cli {

/// One shape of a workload.
struct Item {
  /// The part of a model that it is, if `--set` applies to that.
  enum class Settable : std::uint8_t { no, packed_layer, attention, resnet };

  std::string layers;      ///< Empty for a lone problem.
  std::int64_t count = 1;  ///< Calls in one pass through the model.
  std::shared_ptr<const Spec> spec;
  std::shared_ptr<const Job> job;  ///< Once the item is in a workload.
  std::size_t line = 0;            ///< In a shapes file.
  Settable settable = Settable::no;
};

/// That of the contract, or `int-dot`.
std::string_view contract_name(const Arithmetic& arithmetic);

/// What `tune`, `check` and `bench` work on: the options' WORKLOAD on one device.
struct Workload {
  Workload(const Options& options, Context& device);

  /// A line that names the workload, the device and the contracts.
  [[nodiscard]] std::string title() const;
  /// `verb 3/25 1x576x576`, for the meter.
  [[nodiscard]] std::string task(std::string_view verb, std::size_t item, std::size_t position,
                                 std::size_t total) const;

  Context& context;
  std::string name;
  std::vector<Item> items;
};

/// The columns of a shapes file: the keys of matmul's, attention's and convolution's PROBLEMs.
std::span<const ShapeColumn> problem_keys();

/// The items of a shapes file, with no device. Rows that repeat a name and a problem are merged.
std::vector<Item> items_of(const Shapes& shapes, const std::string& file, const std::string& contract);

/// A table whose rows each begin with an item's shape, and with the settings that not all items share.
class ItemTable {
 public:
  explicit ItemTable(Table::Row headings) : headings_(std::move(headings)) {}
  void add(const Item& item, Table::Row cells) { rows_.emplace_back(item, std::move(cells)); }
  [[nodiscard]] std::string text() const;

 private:
  Table::Row headings_;
  std::vector<std::pair<Item, Table::Row>> rows_;
};

}  // namespace samebit::cli
