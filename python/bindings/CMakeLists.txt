find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# nanobind uses the stable ABI only for a wheel that asks for it, and only from Python 3.12.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE waypost_cluster waypost_manager waypost_warnings)
target_compile_definitions(_core PRIVATE WAYPOST_VERSION="${PROJECT_VERSION}")
# Symbols bound at load need no page copied in each forked worker.
target_link_options(_core PRIVATE LINKER:-z,now)
# Any other symbol could be bound to its namesake in the libstdc++ that torch loads.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _core LIBRARY DESTINATION waypost COMPONENT python)

include(${PROJECT_SOURCE_DIR}/cmake/plotly.cmake)
