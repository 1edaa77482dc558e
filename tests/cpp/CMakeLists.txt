find_package(GTest CONFIG)
find_package(rapidcheck CONFIG)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  message(FATAL_ERROR "The tests need GoogleTest and RapidCheck. Install them with\n"
    "  sudo apt-get install libgtest-dev libgmock-dev librapidcheck-dev\n")
endif()

add_subdirectory(../fuzz fuzz)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/memory_filesystem.cpp$")  # The fuzz targets bring it.
if(WAYPOST_SANITIZE STREQUAL "thread")
  # These start no thread, and take long to compile.
  list(FILTER sources EXCLUDE REGEX
    "/(control|goodput|pausing_schedulers|retention|sampler|schedule|search|tensorflow)_test.cpp$")
endif()
add_executable(waypost_tests ${sources})
if(NOT WAYPOST_SANITIZE)
  # Optimising the tests would only slow the build, except for the simulators.
  target_compile_options(waypost_tests PRIVATE -O0)
  set_source_files_properties(durability_test.cpp fake_checks.cpp fake_workers.cpp fake_world.cpp
    PROPERTIES COMPILE_OPTIONS -O1)
endif()
target_compile_definitions(waypost_tests PRIVATE
  WAYPOST_CORPUS="${PROJECT_SOURCE_DIR}/tests/fuzz/corpus")
target_link_libraries(waypost_tests PRIVATE
  waypost_fuzz_targets waypost_manager waypost_warnings GTest::gmock rapidcheck)

# A Python test builds it. This tells clang-tidy how it compiles.
add_library(waypost_surface_client OBJECT EXCLUDE_FROM_ALL ../python/surface/client.cpp)
target_include_directories(waypost_surface_client PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_test(NAME waypost_tests COMMAND waypost_tests)
