#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "contest.hpp"

// A ratio is cuBLAS's time over ours: above 1, we are faster.
namespace samebit::bench {

/// `best` names the last columns: `tuned` or `fastest`.
void print_heading(Peer peer, std::string_view best);
void print_row(const CellResult& result);
void print_sweep(const CellResult& result, std::size_t most_rows);
/// Geometric means, the worst cells, and faults.
void print_summary(const std::vector<CellResult>& results, std::string_view best);

void write_json(const std::filesystem::path& path, const Arena& arena, const std::vector<CellResult>& results);

}  // namespace samebit::bench
