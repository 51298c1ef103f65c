#include "cli/trace_text.hpp"

#include <fmt/core.h>

#include "cli/text.hpp"
#include "tune/report.hpp"

namespace samebit::cli {
namespace {

/// One line, whatever a trace has put into it.
template <class... Args>
std::string line(fmt::format_string<Args...> format, Args&&... args) {
  return printable(fmt::format(format, std::forward<Args>(args)...)) + '\n';
}

std::string place_of(const CallDifference& found) {
  if (found.first_call == found.second_call) return fmt::format("call {}", found.first_call.value_or(0));
  std::string place = found.first_call ? fmt::format("call {} of the first", *found.first_call) : "";
  if (found.second_call)
    place += fmt::format("{}call {} of the second", place.empty() ? "" : " and ", *found.second_call);
  return place;
}

std::string_view verdict_on(Cause cause) {
  switch (cause) {
    case Cause::missing:
      return "only one run has it";
    case Cause::call:
      return "the op or its shapes differ";
    case Cause::inputs:
      return "the inputs differ";
    case Cause::contract:
      return "the inputs agree, and the contract differs";
    case Cause::outputs:
      return "the inputs and the contract agree, and the outputs do not, which is a fault of samebit or the hardware";
    case Cause::schedule:
      break;
  }
  return "only the schedule differs";
}

std::string difference_text(std::string_view opening, const CallDifference& found) {
  std::string text = line("{} {}: {}.", opening, place_of(found), verdict_on(found.differences.front().cause));
  text += line("  {}", found.call);
  for (const Difference& difference : found.differences)
    text += line("  {}: {}", name_of(difference.cause), difference.detail);
  return text;
}

}  // namespace

std::string diff_text(const DiffReport& report) {
  std::string text;
  if (report.parting) {
    text = difference_text("The runs part at", *report.parting);
  } else if (report.hashed_calls == report.calls) {
    text = line("The runs have the same bits, in {}.", counted(report.calls, "call"));
  } else {
    text = line("The runs make the same {}.", counted(report.calls, "call"));
  }
  if (report.harmless)
    text += difference_text(report.parting ? "Before that, at" : "They first vary at", *report.harmless);
  if (report.hashed_calls < report.calls) {
    text += line("Bits were not compared in {}, for which a trace has no hashes.",
                 counted(report.calls - report.hashed_calls, "call"));
  }
  return text;
}

std::string replay_text(const ReplayReport& report, const std::string& device) {
  if (!report.mismatch) {
    const bool in_full = report.compared_elements == report.elements;
    return line("{} gives the recorded bits: {}, and {}{}.", device, counted(report.replayed, "call"),
                in_full ? "" : fmt::format("{} of ", report.compared_elements),
                counted(report.elements, "output element"));
  }
  const ReplayMismatch& mismatch = *report.mismatch;
  const TracedSetting* contract = mismatch.call.find_setting("contract");
  std::string text = line("Bits differ at call {}, which ran on {} under contract {}.", mismatch.call.index,
                          mismatch.call.device, contract == nullptr ? "none" : contract->value);
  text += line("  {}", mismatch.call.text());
  if (mismatch.element) text += line("  {}", mismatch.element->text("in the trace", "on " + device));
  for (const std::string& name : mismatch.altered)
    text += line("  {} does not have its recorded hash: the file has changed since it was written", name);
  return text;
}

std::string call_text(const TracedCall& call) {
  std::string settings;
  for (const TracedSetting& setting : call.settings) {
    if (setting.role != TracedSetting::Role::request) settings += fmt::format(" {}={}", setting.name, setting.text());
  }
  std::string text =
      line("call {} on {}{}: {}{}", call.index, call.device, call.captured ? ", captured" : "", call.text(), settings);
  for (const TracedRoute& route : call.routes) {
    text += line("  {}, identity {:.12}, route {:.12}", route.schedule->name, hex(route.schedule->digest),
                 hex(route.portable));
  }
  std::string hashes;
  for (const TracedTensor& tensor : call.tensors) {
    if (tensor.contents) hashes += fmt::format(" {}={:.12}", tensor.name, hex(*tensor.contents));
  }
  if (!hashes.empty()) text += line("  sha256{}", hashes);
  return text;
}

}  // namespace samebit::cli
