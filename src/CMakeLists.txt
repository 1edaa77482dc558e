include(${PROJECT_SOURCE_DIR}/cmake/layers.cmake)

# One library per folder, followed by the earlier folders that it may use.
waypost_layer(base)
waypost_layer(numeric base)
waypost_layer(fs base)
waypost_layer(os fs)
waypost_layer(journal os)
waypost_layer(store os)
waypost_layer(tensorflow fs)
waypost_layer(retention store numeric)
waypost_layer(manager retention journal)
waypost_layer(search numeric)
waypost_layer(schedule search)
waypost_layer(elastic numeric)
waypost_layer(state retention schedule)
waypost_layer(analysis state)
waypost_layer(control state elastic)
waypost_layer(experiment control journal)
waypost_layer(views experiment analysis manager)
waypost_layer(worker store search)
waypost_layer(agent worker experiment)
waypost_layer(driver agent views)
waypost_layer(cluster driver)

# No layer knows of TensorFlow. The programs that save checkpoints pass its staging hook in, and
# they all link the manager.
target_link_libraries(waypost_manager INTERFACE waypost_tensorflow)

find_package(Threads REQUIRED)
target_link_libraries(waypost_base PUBLIC Threads::Threads)
target_include_directories(waypost_base SYSTEM
  PUBLIC ${WAYPOST_FMT_INCLUDE}
  PRIVATE ${WAYPOST_JSON_INCLUDE} ${WAYPOST_XXHASH_INCLUDE})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(base/hash_avx2.cpp search/kernel_sum_avx2.cpp
    PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
target_include_directories(waypost_numeric SYSTEM PRIVATE ${WAYPOST_EIGEN_INCLUDE})
# Eigen would otherwise split a product by the size of the processor's caches, which changes how its
# sums round.
target_compile_definitions(waypost_numeric PRIVATE EIGEN_MPL2_ONLY EIGEN_NO_CPUID)
# Eigen is a hundred times slower without inlining, even for a test.
set_property(SOURCE numeric/gaussian_process.cpp APPEND PROPERTY COMPILE_OPTIONS -O2)

if(WAYPOST_TESTS OR NOT WAYPOST_PYTHON)
  add_subdirectory(api)
endif()
