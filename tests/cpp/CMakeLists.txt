find_package(GTest CONFIG)
find_package(rapidcheck CONFIG)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  message(FATAL_ERROR "The tests need GoogleTest and RapidCheck. Install them with\n"
    "  sudo apt-get install libgtest-dev libgmock-dev librapidcheck-dev\n")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(waypost_tests ${sources})
# Optimising the tests themselves would only slow the build.
target_compile_options(waypost_tests PRIVATE -O0)
target_link_libraries(waypost_tests PRIVATE
  waypost_run waypost_warnings GTest::gmock rapidcheck)
add_test(NAME waypost_tests COMMAND waypost_tests)
