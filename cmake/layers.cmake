# waypost_layer(NAME USED...) makes the folder src/NAME a library that may use the layers USED, and
# whatever those may use. Building the target waypost_layers fails if a layer uses anything else.

add_custom_target(waypost_layers)

function(waypost_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(waypost_${name} STATIC ${sources})
  target_include_directories(waypost_${name} PUBLIC . ${PROJECT_SOURCE_DIR}/include)
  set(allowed ${name})
  foreach(used IN LISTS ARGN)
    get_target_property(inherited waypost_${used} ALLOWED_FOLDERS)
    list(APPEND allowed ${inherited})
    target_link_libraries(waypost_${name} PUBLIC waypost_${used})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(waypost_${name} PROPERTIES ALLOWED_FOLDERS "${allowed}")
  target_link_libraries(waypost_${name} PRIVATE waypost_warnings)

  # A program links all the layers, and so hides a call to a later one. Linked alone, a layer cannot.
  add_library(waypost_${name}_alone MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:waypost_${name}>)
  target_link_libraries(waypost_${name}_alone PRIVATE waypost_${name})
  target_link_options(waypost_${name}_alone PRIVATE LINKER:--no-undefined)

  # The linker cannot see a use of inline code, so the includes are checked too.
  list(JOIN allowed "|" folders)
  add_custom_target(waypost_${name}_includes
    COMMAND ${CMAKE_COMMAND} -DLAYER=${CMAKE_CURRENT_SOURCE_DIR}/${name} -DALLOWED=${folders}
      -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake
    VERBATIM)
  add_dependencies(waypost_layers waypost_${name}_alone waypost_${name}_includes)
endfunction()
