#pragma once
#include <cstdlib>
#define KNOB(name, d)                        \
  ([] {                                      \
    const char* v = std::getenv("K_" #name); \
    return v ? std::atof(v) : double(d);     \
  }())
