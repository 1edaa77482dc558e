find_package(GTest CONFIG)
find_package(rapidcheck CONFIG)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  message(FATAL_ERROR "The tests need GoogleTest and RapidCheck. Install them with\n"
    "  sudo apt-get install libgtest-dev libgmock-dev librapidcheck-dev\n")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(waypost_tests ${sources})
# Optimising the tests would only slow the build, except for the simulators.
target_compile_options(waypost_tests PRIVATE -O0)
set_source_files_properties(durability_test.cpp fake_checks.cpp fake_workers.cpp fake_world.cpp
  memory_filesystem.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(waypost_tests PRIVATE
  waypost_cluster waypost_manager waypost_warnings GTest::gmock rapidcheck)
add_test(NAME waypost_tests COMMAND waypost_tests)
