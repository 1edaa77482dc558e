# One library per folder. Each links only to those declared before it.
function(waypost_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(waypost_${name} STATIC ${sources})
  target_include_directories(waypost_${name} PUBLIC . ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARGN PREPEND waypost_)
  target_link_libraries(waypost_${name} PUBLIC ${ARGN} PRIVATE waypost_warnings)
endfunction()

waypost_layer(base)
waypost_layer(journal base)
waypost_layer(store base)
waypost_layer(manager store journal)
waypost_layer(search base)
waypost_layer(schedule search)
waypost_layer(control store search schedule)
waypost_layer(run journal control)
waypost_layer(cluster run)

find_package(Threads REQUIRED)
target_link_libraries(waypost_base PUBLIC Threads::Threads)
target_include_directories(waypost_base SYSTEM
  PUBLIC ${WAYPOST_FMT_INCLUDE}
  PRIVATE ${WAYPOST_JSON_INCLUDE} ${WAYPOST_XXHASH_INCLUDE})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(base/hash_avx2.cpp search/kernel_sum_avx2.cpp
    PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
# A fused multiply-add rounds differently, and a resumed search must propose the same configs.
set_property(SOURCE search/kernel_sum.cpp search/kernel_sum_avx2.cpp search/parzen.cpp
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

if(WAYPOST_TESTS OR NOT WAYPOST_PYTHON)
  add_subdirectory(api)
endif()
