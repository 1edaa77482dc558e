#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/random.h"
#include "base/text.h"
#include "waypost/error.h"

// Each target feeds any bytes to a parser and to what uses its result. It throws if it finds a bug.
namespace waypost::fuzz {

void json(std::string_view input);
void segments(std::string_view input);
void facts(std::string_view input);
void manifest(std::string_view input);
void tensors(std::string_view input);
void tensorflow(std::string_view input);
void worker(std::string_view input);
void wire(std::string_view input);
void output(std::string_view input);

struct Target {
  std::string_view name;  // Also of its folder in corpus/.
  void (*run)(std::string_view input);
};

inline constexpr auto kTargets = std::to_array<Target>({{"json", json},
                                                        {"segments", segments},
                                                        {"facts", facts},
                                                        {"manifest", manifest},
                                                        {"tensors", tensors},
                                                        {"tensorflow", tensorflow},
                                                        {"worker", worker},
                                                        {"wire", wire},
                                                        {"output", output}});

// Changes a line, or a value in a line that is JSON. Changed bytes alone seldom get past a parser.
std::string mutate(std::string_view input, Random& random);

// Ends the text of an object with its checksum, in place of any that it has.
std::string sealed(std::string_view object);

inline void expect(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("It is not so that " + promise);
}

// False if it throws our own error. Any other exception is a bug, and passes.
template <class Operation>
bool accepts(const Operation& operation) {
  try {
    operation();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace waypost::fuzz
