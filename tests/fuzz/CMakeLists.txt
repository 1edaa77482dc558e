file(GLOB targets CONFIGURE_DEPENDS *_target.cpp *_targets.cpp)
add_library(waypost_fuzz_targets STATIC ${targets} mutate.cpp)
target_include_directories(waypost_fuzz_targets PUBLIC .)
target_link_libraries(waypost_fuzz_targets PUBLIC waypost_test_support PRIVATE waypost_warnings)
if(NOT WAYPOST_SANITIZE)
  target_compile_options(waypost_fuzz_targets PRIVATE -O0)
endif()

# Only scripts/fuzz builds this. In other builds it tells clang-tidy how its file compiles.
add_executable(waypost_fuzzer EXCLUDE_FROM_ALL libfuzzer.cpp)
target_link_libraries(waypost_fuzzer PRIVATE waypost_fuzz_targets waypost_warnings)
target_link_options(waypost_fuzzer PRIVATE -fsanitize=fuzzer)
if(WAYPOST_SANITIZE STREQUAL "fuzzer")
  # New paths through the mutator are no progress.
  set_source_files_properties(mutate.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
