find_package(GTest CONFIG)
find_package(rapidcheck CONFIG)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  message(FATAL_ERROR "The tests need GoogleTest and RapidCheck. Install them with\n"
    "  sudo apt-get install libgtest-dev libgmock-dev librapidcheck-dev\n")
endif()

# Optimising the tests would only slow the build, except where a test runs thousands of cases.
function(waypost_test_folder name optimization)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(waypost_test_${name} OBJECT ${sources})
  target_include_directories(waypost_test_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(waypost_test_${name}
    PUBLIC waypost_cluster waypost_manager GTest::gmock rapidcheck PRIVATE waypost_warnings)
  if(NOT WAYPOST_SANITIZE)
    target_compile_options(waypost_test_${name} PRIVATE ${optimization})
  endif()
endfunction()

waypost_test_folder(support -O1)
waypost_test_folder(simulator -O1)
waypost_test_folder(base -O0)
waypost_test_folder(storage -O0)
waypost_test_folder(policies -O0)
waypost_test_folder(runtime -O0)
add_subdirectory(../fuzz fuzz)
target_link_libraries(waypost_test_runtime PUBLIC waypost_fuzz_targets)
target_compile_definitions(waypost_test_runtime PRIVATE
  WAYPOST_CORPUS="${PROJECT_SOURCE_DIR}/tests/fuzz/corpus")

add_executable(waypost_tests main.cpp)
target_link_libraries(waypost_tests PRIVATE waypost_warnings
  waypost_test_support waypost_test_simulator waypost_test_base waypost_test_storage waypost_test_runtime)
# The policies start no thread, so ThreadSanitizer has nothing to find in them.
if(NOT WAYPOST_SANITIZE STREQUAL "thread")
  target_link_libraries(waypost_tests PRIVATE waypost_test_policies)
endif()
set_target_properties(waypost_test_policies PROPERTIES EXCLUDE_FROM_ALL ON)

# A Python test builds it. This tells clang-tidy how it compiles.
add_library(waypost_surface_client OBJECT EXCLUDE_FROM_ALL ../python/surface/client.cpp)
target_include_directories(waypost_surface_client PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_test(NAME waypost_tests COMMAND waypost_tests)
