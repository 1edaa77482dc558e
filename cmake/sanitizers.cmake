# The builds behind scripts/sanitize and scripts/fuzz.

set(fatal_errors -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
if(WAYPOST_SANITIZE STREQUAL "address")
  set(flags -O0 -fsanitize=address,undefined,float-cast-overflow ${fatal_errors})
elseif(WAYPOST_SANITIZE STREQUAL "thread")
  set(flags -O0 -fsanitize=thread)
elseif(WAYPOST_SANITIZE STREQUAL "fuzzer")
  set(flags -O1 -fsanitize=fuzzer-no-link,address,undefined ${fatal_errors})
else()
  message(FATAL_ERROR "WAYPOST_SANITIZE is address, thread or fuzzer, not '${WAYPOST_SANITIZE}'.")
endif()
set(CMAKE_CXX_FLAGS_RELEASE "")
add_compile_options(${flags} -g1 -fno-omit-frame-pointer)
add_link_options(${flags})

# Most of the time goes into instrumenting the same templates in every file, so each folder is
# compiled as one. If that finds a private name defined twice, rename one or list its file here.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_language(DEFER CALL set_source_files_properties
  src/run/poller.cpp src/run/trial_group.cpp src/store/mirror.cpp
  DIRECTORY src PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
