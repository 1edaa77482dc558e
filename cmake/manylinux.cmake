# The toolchain of the manylinux wheels: conda-forge's g++, with the headers and libraries of glibc
# 2.28. scripts/conda-environments installs it, and sets the two environment variables.

set(prefix $ENV{WAYPOST_TOOLCHAIN})
set(CMAKE_CXX_COMPILER ${prefix}/bin/$ENV{WAYPOST_ARCH}-conda-linux-gnu-g++)
if(NOT "$ENV{WAYPOST_ARCH}" STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR $ENV{WAYPOST_ARCH})
endif()
set(CMAKE_INCLUDE_PATH ${prefix}/include)

# conda's g++ would write its own directory into the module as a place to look for libraries.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=builtin.specs
  OUTPUT_VARIABLE plain_specs OUTPUT_STRIP_TRAILING_WHITESPACE)
# An old system's libstdc++ lacks what C++20 needs, so the module carries its own. libgcc stays
# shared, because a process must have only one unwinder.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-specs=${plain_specs} -static-libstdc++ -Wl,--gc-sections")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++")
