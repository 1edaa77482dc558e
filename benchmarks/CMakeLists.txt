foreach(name asha_simulation cluster_simulation curve_simulation elastic_simulation)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${name} PRIVATE waypost_cluster waypost_warnings)
endforeach()
