foreach(name asha_simulation elastic_simulation)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${name} PRIVATE waypost_control waypost_warnings)
endforeach()
