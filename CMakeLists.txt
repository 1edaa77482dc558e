cmake_minimum_required(VERSION 3.24)
project(waypost VERSION 0.2.0 LANGUAGES CXX)

option(WAYPOST_PYTHON "Build the Python module" OFF)
option(WAYPOST_TESTS "Build the C++ tests" OFF)
option(WAYPOST_WERROR "Treat compiler warnings as errors" OFF)
# Most of a file's compile time goes into the same standard headers and templates, so each folder is
# compiled as one file. Two files of a folder therefore cannot have the same private name.
option(CMAKE_UNITY_BUILD "Compile each folder as one file" ON)
set(WAYPOST_SANITIZE "" CACHE STRING "Build with sanitizers: address, thread or fuzzer")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Waypost runs on Linux only. On Windows, use WSL 2.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A fused multiply-add rounds differently, and a search that is resumed on another kind of processor
# must replay the same decisions.
add_compile_options(-ffp-contract=off)

include(cmake/dependencies.cmake)
if(WAYPOST_SANITIZE)
  include(cmake/sanitizers.cmake)
endif()

add_library(waypost_warnings INTERFACE)
# g++ 12 reports false positives inside std::string and std::variant for the last two.
target_compile_options(waypost_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>
  $<$<BOOL:${WAYPOST_WERROR}>:-Werror>)

add_subdirectory(src)
add_subdirectory(benchmarks)
if(WAYPOST_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(WAYPOST_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
