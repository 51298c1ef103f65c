#pragma once

#include <exception>
#include <string>

#include "samebit/samebit.hpp"

// What the libraries that peer.py loads have in common.
namespace samebit::bench {

inline const Device& gpu() {
  static const Device device("cuda:0");
  return device;
}

/// The text that `body` returns, or after a `!` its error. It lasts until the thread's next call.
template <class Body>
const char* text_of(const Body& body) {
  thread_local std::string text;
  try {
    text = body();
  } catch (const std::exception& error) {
    text = std::string("!") + error.what();
  }
  return text.c_str();
}

}  // namespace samebit::bench
