# libwaypost: the headers in include/waypost, with the engine hidden inside.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(waypost SHARED ${sources})
target_link_libraries(waypost PRIVATE waypost_worker waypost_manager waypost_warnings)
target_include_directories(waypost INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(waypost INTERFACE cxx_std_20)
set_target_properties(waypost PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/waypost)
write_basic_package_version_file(waypostConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS waypost EXPORT waypost LIBRARY COMPONENT cpp)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/waypost TYPE INCLUDE COMPONENT cpp)
install(EXPORT waypost NAMESPACE waypost:: FILE waypostConfig.cmake DESTINATION ${package} COMPONENT cpp)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/waypostConfigVersion.cmake DESTINATION ${package} COMPONENT cpp)

# Never built here. It tells editors and clang-tidy how the examples compile.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/cpp/*.cpp)
add_library(waypost_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_include_directories(waypost_examples PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(waypost_examples PROPERTIES UNITY_BUILD OFF)
