cmake_minimum_required(VERSION 3.24)
project(descent LANGUAGES CXX)

find_package(waypost 0.1 REQUIRED)
foreach(name descent plain_loop)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE waypost::waypost)
endforeach()
