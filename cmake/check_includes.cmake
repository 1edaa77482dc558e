# Fails if a file under LAYER includes a header from a folder that is not among ALLOWED ("a|b").

file(GLOB_RECURSE files ${LAYER}/*.h ${LAYER}/*.cpp)
foreach(file IN LISTS files)
  file(STRINGS ${file} includes REGEX "^#include \"")
  list(FILTER includes EXCLUDE REGEX "\"(waypost|${ALLOWED})/")
  if(includes)
    message(SEND_ERROR "${file} uses a layer that src/CMakeLists.txt does not allow it: ${includes}")
  endif()
endforeach()
